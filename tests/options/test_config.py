import abc
import copy
import dataclasses
import enum
import pickle
import sys
import threading
import types
import typing  # noqa: F401, which a string annotation names
from typing import Annotated, ClassVar, Final, Literal, Optional
from unittest import mock

import pytest
from support import native_only, on_new_thread, run_python, unique_name

import hotscope
import hotscope.concurrent
from hotscope import Config, option, trace_cache


@pytest.fixture(autouse=True)
def boundary():
    """Keeps what a test sets from the tests after it."""
    with hotscope.snapshot().scope():
        yield


def declare(name=None, propagate=True, /, **options):
    """Each keyword is an option: (annotation, default)."""
    body = {attribute: given[1] for attribute, given in options.items() if len(given) > 1}
    body["__annotations__"] = {attribute: given[0] for attribute, given in options.items()}
    keywords = {"name": name or unique_name("config"), "propagate": propagate}
    return types.new_class("Options", (Config,), keywords, lambda names: names.update(body))()


@pytest.fixture
def options():
    class Options(Config, name=unique_name("config")):
        verbose: bool = False
        dtype: Literal["float32", "float16"] = "float32"
        memory: int = option(1024, convert=int, validate=lambda x: 1 / x, help="MiB to use")
        version: ClassVar[int] = 2

        def describe(self):
            return f"{self.dtype} in {self.memory} MiB"

    return Options()


DEFAULTS = {"verbose": False, "dtype": "float32", "memory": 1024}


def test_each_annotated_attribute_is_a_variable_of_the_classs_module(options):
    assert list(options.variables) == list(options.as_dict()) == list(DEFAULTS)
    dtype = options.variables["dtype"]
    assert dtype.name.endswith(".dtype") and hotscope.lookup(dtype.name) is dtype
    assert (options.version, options.describe()) == (2, "float32 in 1024 MiB")
    assert type(options).memory.__doc__ == "MiB to use"
    assert repr(options).endswith("Options(verbose=False, dtype='float32', memory=1024)")
    with pytest.raises(TypeError):
        options.variables["dtype"] = None
    with pytest.raises(ValueError, match=f"{__name__} declared it first"):
        eval("hotscope.Var(name)", {"hotscope": hotscope, "name": dtype.name, "__name__": "other"})


def test_assigning_sets_and_deleting_resets_in_every_view(options):
    view = type(options)()
    options.dtype = "float16"
    assert (view.dtype, on_new_thread(getattr, view, "dtype")) == ("float16", "float32")
    view.update(verbose=True, memory="1")
    assert options.as_dict() == {"verbose": True, "dtype": "float16", "memory": 1}
    del view.dtype
    assert (options.dtype, options.verbose) == ("float32", True)
    options.reset()
    assert options.as_dict() == DEFAULTS


def test_as_dict_gives_a_new_dict_each_time(options):
    options.as_dict().clear()
    assert options.as_dict() == DEFAULTS


def test_a_scope_is_a_boundary_for_all_its_options_and_for_nothing_else(options, var):
    others = declare(x=(int, 0))
    with options.scope(verbose=True):
        options.dtype, others.x = "float16", 1
        var.set(1)
        with options.scope():
            options.update(dtype="float32", verbose=False)
            options.reset()
            assert (options.dtype, options.verbose) == ("float16", True)
            options.memory = 1
        assert options.memory == 1024
    assert (options.as_dict(), others.x, var.get()) == (DEFAULTS, 1, 1)


def test_update_sets_each_option_at_its_own_boundary(options):
    with options.variables["dtype"].scope("float32"):
        with options.variables["memory"].scope(1):
            options.update(memory=2, verbose=True, dtype="float16")
        assert options.as_dict() == {"verbose": True, "dtype": "float16", "memory": 1024}
    assert options.as_dict() == {**DEFAULTS, "verbose": True}


def test_set_defaults_reaches_all_threads_and_returns_the_previous_ones(options):
    previous = options.set_defaults(memory="2", verbose=True)
    assert previous == {"memory": 1024, "verbose": False}
    assert on_new_thread(options.as_dict) == {**DEFAULTS, "memory": 2, "verbose": True}
    options.set_defaults(**previous)
    assert (options.as_dict(), pickle.loads(pickle.dumps(hotscope.snapshot())).items()) == (
        DEFAULTS,
        (),
    )


@pytest.mark.parametrize("method", ["update", "scope", "set_defaults"])
@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        ({"dtype": "int8"}, ValueError, "dtype' takes 'float32' or 'float16', not 'int8'"),
        ({"memory": 0}, ZeroDivisionError, "division"),
        ({"memory": "much"}, ValueError, "much"),
        ({"dtyp": "float16"}, TypeError, "no option 'dtyp'; the nearest is 'dtype'"),
        ({"version": 3}, TypeError, "no option 'version'"),
    ],
)
def test_a_bad_value_or_name_changes_nothing(options, method, bad, error, words):
    with pytest.raises(error, match=words):
        getattr(options, method)(verbose=True, **bad)
    assert options.as_dict() == DEFAULTS


def test_an_unknown_attribute_offers_the_nearest_option(options):
    for misuse in (getattr, delattr, lambda *target: setattr(*target, True)):
        with pytest.raises(AttributeError, match="no option 'verbos'; the nearest is 'verbose'"):
            misuse(options, "verbos")


@pytest.mark.parametrize(
    ("annotation", "allowed", "refused"),
    [
        (Literal[1, "a"], [1, "a"], [True, 1.0, None, [1]]),
        (Literal[1] | None, [1, None], [2]),
        (Optional[Literal[1]], [1, None], [2]),  # noqa: UP045
        (Annotated[Literal[1], "note"], [1], [2]),
        (Final[Literal[1]], [1], [2]),
        (Optional["Literal[1]"], [1, None], [2]),
        ("'Literal[1]'", [1], [2]),
        (Optional["OnlyForTypeCheckers"], [2], []),  # noqa: F821
        ("Literal[1, 2]", [1, 2], [3]),
        ("typing.Literal[1] | None", [1, None], [3]),
        (Literal[1] | str, [1, 2, None], []),
        (int, [1, "not enforced"], []),
        ("OnlyForTypeCheckers", [1, None], []),
        ("OnlyForTypeCheckers[Literal[1]]", [2], []),
        ("Literal[1] | OnlyForTypeCheckers", [2], []),
    ],
)
def test_only_a_literal_limits_the_values(annotation, allowed, refused):
    options = declare(x=(annotation, 1))
    for value in allowed:
        options.x = value
        assert options.x is value
    for value in refused:
        with pytest.raises(ValueError, match=r"\.x' takes"):
            options.x = value


def test_string_annotations_see_local_names_and_class_variables():
    Size = Literal["small", "large"]

    class Options(Config, name=unique_name("config")):
        size: "Size" = "small"
        count: "ClassVar[int]" = 0
        helper: "ClassVar[OnlyForTypeCheckers]" = None  # noqa: F821

    assert list(Options().variables) == ["size"]
    with pytest.raises(ValueError, match="'small' or 'large'"):
        Options().size = "huge"


def test_a_nested_string_means_what_it_does_where_the_class_is_declared():
    for size in ("small", "large"):
        Size = Literal[size]

        class Options(Config, name=unique_name("config")):
            size: Optional["Size"] = None

        with pytest.raises(ValueError, match=f"takes '{size}' or None"):
            Options().size = "huge"


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        *[(bool, text, True) for text in ("1", "true", "YES", " On ")],
        *[(bool, text, False) for text in ("0", "False", "no", "OFF\r\n")],
        (int, " -12 ", -12),
        (float, "1e-3", 0.001),
        ("float", "2", 2.0),
        (str, " two words ", "two words"),
        (str, "None", "None"),
        (Literal["fast", 2], "2", 2),
        (Literal["fast", 2], "FAST", "fast"),
        (Literal["a", "A"], "A", "A"),
        (Literal["auto", True, False], "on", True),
        (Mode, "EXACT", Mode.EXACT),
        (Mode | None, "fast", Mode.FAST),
        *[(kind | None, "none", None) for kind in (bool, int, str, Mode, Literal[2])],
        (int | None, "3", 3),
        (int, "  ", "default"),
    ],
)
def test_the_environment_gives_the_default(monkeypatch, annotation, text, value):
    monkeypatch.setenv("TESTS_OPTION", text)
    is_limited = "Literal" in repr(annotation)
    default = value if is_limited else "default"
    options = declare(x=(annotation, option(default, env="TESTS_OPTION")))
    monkeypatch.setenv("TESTS_OPTION", "read only once")
    assert (type(options.x), on_new_thread(getattr, options, "x")) == (type(value), value)


@pytest.mark.parametrize(
    ("annotation", "spec", "text", "words"),
    [
        (bool, {}, "maybe", "1, true, yes, on"),
        (int, {}, "1.5", "an integer"),
        (int, {}, "none", "an integer"),
        (float, {}, "1,5", "such as 0.5"),
        (Mode, {}, "1", "FAST, EXACT"),
        (Literal[1, "ab", "Ab"], {}, "AB", "1, ab, Ab"),
        (int, {"validate": lambda x: 1 / x}, "0", "division"),
        (int, {"convert": int}, "ten", "ten"),
    ],
)
def test_bad_text_names_its_environment_variable_and_declares_nothing(
    monkeypatch, annotation, spec, text, words
):
    monkeypatch.setenv("TESTS_OPTION", text)
    name = unique_name("config")
    with pytest.raises(ValueError, match=f"TESTS_OPTION='{text}'.*{name}.x.*{words}"):
        declare(name, first=(int, 0), x=(annotation, option(1, env="TESTS_OPTION", **spec)))
    with pytest.raises(LookupError):
        hotscope.lookup(f"{name}.first")


def test_convert_gets_the_environments_text_and_snapshots_bypass_it(monkeypatch):
    def split(value):
        given.append(value)
        return tuple(value.split(",")) if isinstance(value, str) else value

    given = []
    monkeypatch.setenv("TESTS_OPTION", " a,b ")
    options = declare(x=(tuple, option((), env="TESTS_OPTION", convert=split)))
    assert options.x == ("a", "b")
    taken = options.variables["x"].scope("c,d")(hotscope.snapshot)()
    given.clear()
    assert (taken.run(getattr, options, "x"), given) == (("c", "d"), [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *[({name: (int, 0)}, f"'{name}' cannot be an option") for name in ("scope", "variables")],
        ({"x": (list, option([], env="TESTS_OPTION"))}, "x' has env=.*pass convert="),
        ({"x": ("Literal[Missing.A]", 0)}, "cannot evaluate.*Import the names"),
        ({"x": ("Optional[Literal[Missing.A]]", 0)}, "cannot evaluate"),
        ({"x": (Optional["Literal[Missing.A]"], 0)}, "cannot evaluate"),  # noqa: F821
        ({"x": ("Optional['Literal[Missing.A]']", 0)}, "cannot evaluate"),
        ({"x": (int, dataclasses.field(default=0))}, r"field\(\); use hotscope\.option"),
        ({"x": (int, property())}, "is a property, so it must not be annotated"),
        ({"x": (int, option(0, convert=1))}, "convert of .*x' must be callable"),
        ({"x": (Literal[0], option(0, validate=1))}, "validate of .*x' must be callable"),
    ],
)
def test_a_bad_declaration_says_what_to_do(options, words):
    with pytest.raises(TypeError, match=words):
        declare(**options)


def test_a_literal_is_enforced_once_the_names_in_it_are_imported():
    code = """
        import hotscope, typing
        if typing.TYPE_CHECKING or {}:
            from http import HTTPStatus
        class Options(hotscope.Config, name="options"):
            status: "typing.Literal[HTTPStatus.OK] | None" = None
        Options().status = HTTPStatus.OK
        Options().status = HTTPStatus.GONE
    """
    without, imported = (run_python(code.format(x), check=False).stderr for x in (False, True))
    assert "Import the names that it uses at run time" in without
    assert "or None, not <HTTPStatus.GONE" in imported


def test_misuse_of_the_class_is_refused(options):
    with pytest.raises(TypeError, match="has options, so it cannot be subclassed"):
        type("Derived", (type(options),), {})
    with pytest.raises(TypeError, match='name="mylib"'):
        type("Nameless", (Config,), {"__annotations__": {"x": int}, "x": 0})
    with pytest.raises(TypeError, match=r"Bare\.x needs an annotation"):
        type("Bare", (Config,), {"x": option(0)}, name="tests.bare")
    with pytest.raises(TypeError, match="has no options"):
        Config()
    with pytest.raises(TypeError, match="not in its base Mixin"):
        type("Mixed", (type("Mixin", (), {"x": option(0)}), Config), {}, name="tests.mixed")
    with pytest.raises(TypeError, match="must not be a dataclass"):
        dataclasses.dataclass(type(declare(x=(int, 0))))()
    with pytest.raises(TypeError, match="pass an instance"):
        hotscope.KeyBuilder(type(options))
    with pytest.raises(TypeError):
        options.scope({"verbose": True})


def test_only_seven_names_are_refused_as_options():
    assert len([name for name in {*dir(Config)} - {*dir(abc.ABC)} if name[:2] != "__"]) == 7
    names = ["self", "cls", "name", "get", "set", "items", "_private", "options", "float"]
    options = declare(**dict.fromkeys(names, ("float", 0)))
    options.update(**dict.fromkeys(names, 1))
    with options.scope(self=2):
        assert options.as_dict() == {**dict.fromkeys(names, 1), "self": 2}
        assert (options.self, options._private) == (2, 1)


def test_a_base_without_options_can_share_methods():
    class Base(Config):
        def total(self):
            return sum(self.as_dict().values())

    class Options(Base, name=unique_name("config")):
        x: int = 1
        y: int = 2

    assert Options().total() == 3


def test_an_option_without_a_default_has_no_value_until_it_is_given_one():
    options = declare(x=(int,))
    with pytest.raises(LookupError, match="no default"):
        _ = options.x
    assert options.as_dict() == {"x": hotscope.UNSET}
    assert options.scope(x=1)(options.as_dict)() == {"x": 1}


def test_declaring_a_class_again_keeps_its_variables_and_boundaries():
    name = unique_name("config")
    old = declare(name, x=(int, 0), y=(int, 0))
    new = declare(name, y=(int, 1), x=(int, 2))
    with old.scope():
        new.x = 3
        assert (old.x, old.y) == (3, 1)
    assert new.x == 2


def test_propagate_false_keeps_every_option_on_its_thread():
    options = declare(None, False, x=(int, 0))
    with options.scope(x=1):
        assert on_new_thread(hotscope.propagate(options.as_dict)) == {"x": 0}


def test_patching_an_option_drops_an_earlier_set_and_a_scope_does_not(options):
    options.memory = 1
    with options.scope(memory=2):
        assert options.memory == 2
    assert options.memory == 1
    with mock.patch.object(options, "memory", 2):
        assert options.memory == 2
    assert options.memory == 1024


def test_a_cache_depends_on_the_options_that_it_read(options):
    one, every = trace_cache(lambda: options.dtype), trace_cache(options.as_dict)
    around = trace_cache(lambda: (options.as_dict(), options.as_dict())[1])
    for values in [{}, {"verbose": True}, {"dtype": "float16"}, {}]:
        with options.scope(**values):
            assert (one(), every(), around()) == (options.dtype, *[{**DEFAULTS, **values}] * 2)
    assert [f.cache_info().misses for f in (one, every, around)] == [2, 3, 3]


def test_a_config_stands_for_its_variables(options, var):
    keys, grown = hotscope.KeyBuilder(options), hotscope.KeyBuilder()
    grown.add(options)
    cached = trace_cache(depends_on=[options, var])(hotscope.untracked()(options.as_dict))
    before = options.key()
    for memory in (1, 2):
        options.memory = memory
        assert options.key() == keys.key() == grown.key() != before
        assert cached()["memory"] == memory


def test_a_key_function_says_what_is_compared():
    options = declare(x=(list, option([], key=len)))
    assert options.scope(x=[1])(options.key)() == options.scope(x=[2])(options.key)()


class Importable(Config, name="tests.importable"):
    size: int = 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_one_more_view_and_a_copied_scope_is_still_a_boundary(duplicate):
    options = duplicate(Importable())
    with duplicate(options.scope()):
        options.size = 1
        assert Importable().size == 1
    assert options.size == 0


def test_a_scripts_options_reach_joblibs_workers():
    result = run_python("""
        import hotscope, joblib

        class Options(hotscope.Config, name="main"):
            verbose: bool = False
            dtype: str = "float32"
            memory: int = 1024

        options = Options()

        @options.scope(verbose=True)
        def task():
            with options.scope():
                options.memory = 1
            return options.dtype, options.as_dict()

        options.dtype = "float16"
        print(*joblib.Parallel(2)([joblib.delayed(hotscope.propagate(task, only=[options]))()]))
    """)
    assert eval(result.stdout) == ("float16", {"verbose": True, "dtype": "float16", "memory": 1024})


def test_threads_that_update_together_each_see_their_own(options):
    barrier = threading.Barrier(2, timeout=30)

    def work(memory):
        options.update(memory=memory)
        barrier.wait()
        return options.memory

    with hotscope.concurrent.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [1, 2])) == [1, 2]


def test_a_property_raises_its_own_attribute_error():
    class Options(Config, name=unique_name("config")):
        x: int = 0
        broken = property(lambda self: self.x.missing)

    with pytest.raises(AttributeError, match="'int' object has no attribute 'missing'"):
        _ = Options().broken


def test_a_later_option_does_not_hide_the_type_of_an_earlier_one(monkeypatch):
    monkeypatch.setenv("TESTS_OPTION", "3")

    class Options(Config, name=unique_name("config")):
        count: int = option(0, env="TESTS_OPTION")
        int: bool = False

    assert Options().count == 3


def test_a_scope_takes_what_as_dict_gave_for_an_option_with_no_default():
    class Options(hotscope.Config, name=unique_name()):
        a: int = hotscope.option(hotscope.UNSET, validate=abs)
        b: int = 1

    options = Options()
    saved = options.as_dict()
    with options.scope(a=2, b=3), options.scope(**saved):
        assert options.as_dict() == saved
        with pytest.raises(LookupError):
            _ = options.a


@pytest.mark.parametrize("text", "yYtTnNfF")
def test_one_letter_is_a_bool(text, monkeypatch):
    monkeypatch.setenv("TESTS_LETTER", text)

    class Options(hotscope.Config, name=unique_name()):
        a: bool = hotscope.option(None, env="TESTS_LETTER")

    assert Options().a is (text.lower() in "yt")


ALIASES = """
type A = Literal["a", "b"]
type Opt[T] = T | None

class Options(hotscope.Config, name="options"):
    nested: Literal[A, "c"] = "a"
    generic: Opt[Literal["a", "b", "c"]] = None
"""
IN_THE_BODY = """
class Options(hotscope.Config, name="options"):
    M: TypeAlias = Literal["a", "b", "c"]
    mode: M = "a"
    max: Annotated[Literal["a", "b", "c"], lambda: 0] = "a"
    if False:
        never: int = 0
"""


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
@pytest.mark.parametrize(
    ("body", "names"), [(ALIASES, "nested generic"), (IN_THE_BODY, "mode max")]
)
def test_annotations_mean_what_they_do_to_a_type_checker(future, body, names):
    if body is ALIASES and sys.version_info < (3, 12):
        pytest.skip("needs the type statement")
    code = f"""{future}
from typing import Annotated, Literal, TypeAlias
import hotscope
{body}
for name, variable in Options().variables.items():
    variable.set("a"), variable.set("c")
    try:
        variable.set("d")
    except ValueError:
        print(name)
print(len(Options().variables))
"""
    assert run_python(code).stdout.split() == [*names.split(), "2"]


def test_object_setattr_still_reaches_an_instances_dict():
    class Options(hotscope.Config, name=unique_name()):
        x: int = 0

    object.__setattr__(options := Options(), "_note", 1)
    assert options._note == 1


@native_only
def test_plain_options_and_a_cache_load_nothing_for_annotations_or_weak_references():
    code = """
        import sys, hotscope
        class Options(hotscope.Config, name="lib"):
            x: int = 0
        hotscope.trace_cache(lambda: Options().x)()
        unused = "_options.annotations", "_core.shared.weak"
        print([name for name in unused if f"hotscope.{name}" in sys.modules])
    """

    assert run_python(code).stdout == "[]\n"


@native_only
def test_declaring_options_and_a_cache_loads_no_slow_module():
    code = """
        import sys, hotscope
        class Options(hotscope.Config, name="lib"):
            x: "int | None" = hotscope.option(None, env="X")
        hotscope.trace_cache(lambda: Options().x)()
        print(sorted({"ast", "dataclasses", "enum", "inspect", "re", "typing"} & set(sys.modules)))
    """
    path = {"PYTHONPATH": hotscope.__path__[0] + "/.."}

    assert run_python(code, "-S", env=path).stdout == "[]\n"


def test_an_option_is_changed_on_an_instance_and_never_on_the_class():
    class Options(hotscope.Config, abc.ABC, name=unique_name()):
        x: int = 0

    for change in (lambda: setattr(Options, "x", 1), lambda: delattr(Options, "x")):
        with pytest.raises(AttributeError, match="assign it on an instance, or call set_defaults"):
            change()
    Options.helper, (options := Options()).x = "any other name", 1
    with options.scope(x=2):
        assert (options.x, Options.x.fget(options), options.helper) == (2, 2, "any other name")
    assert options.x == 1


def test_a_metaclass_of_ones_own_derives_from_that_of_config():
    class Registering(type(Config)):
        def __new__(mcls, *definition, **keywords):
            registered.append(super().__new__(mcls, *definition, **keywords))
            return registered[-1]

    registered = []

    class Options(Config, metaclass=Registering, name=unique_name()):
        x: int = 0

    with Options().scope(x=1):
        assert (registered, Options().x) == ([Options], 1)
