"""The promises to users: their programs keep working, and what they stored keeps opening.

A line may be added to data/public_api.txt, or gain an optional parameter. None may go.
"""

import enum
import importlib
import inspect
import pickle
import pkgutil
import re
import sys

import pytest
from support import ROOT, run, run_python, tasks

import hotscope

DATA = ROOT / "tests" / "data"
MODULES = ["", ".saving", ".tracing", ".concurrent", ".external", ".distributed", ".preemption"]
MODULES += [".integrations.jax", ".integrations.tensorflow", ".integrations.torch"]
MADE_BY_HOTSCOPE = {"ContextKey", "Isolation", "Scope", "ScopeError", "Snapshot"}


def signature(function):
    def plain(parameter):
        is_literal = isinstance(parameter.default, (int, tuple, str, type(None)))
        default = parameter.default if is_literal or parameter.default is parameter.empty else ...
        return parameter.replace(default=default, annotation=parameter.empty)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(p) for p in parameters if p.name != "self"]))


def members(cls):
    """Its public attributes, but for those that it has from the standard library."""
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("hotscope")]
    names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
    return sorted(n for n in names if n[0] != "_" and not any(n in vars(b) for b in foreign))


def describe(path, thing):
    if not callable(thing):
        return [path]
    if not isinstance(thing, type):
        return [path + signature(thing)]
    if issubclass(thing, enum.Enum):
        return [path, *(f"{path}.{member.name}" for member in thing)]
    is_ours_to_call = thing.__name__ not in MADE_BY_HOTSCOPE | {"ThreadPoolExecutor"}
    lines = [path + signature(thing) if is_ours_to_call else path]
    for name in members(thing):
        lines += describe(f"{path}.{name}", getattr(thing, name, None))
    return lines


def public_api():
    lines = []
    for module in (importlib.import_module(f"hotscope{suffix}") for suffix in MODULES):
        for name in sorted(module.__all__):
            lines += describe(f"{module.__name__}.{name}", getattr(module, name))
    return lines


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert public_api() == (DATA / "public_api.txt").read_text().splitlines()


def test_the_reference_has_every_public_name_under_its_owner():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    paths = [line.partition("(")[0] for line in public_api()]
    names = {re.sub(r"^(hotscope|\.[a-z]+(?=\.))+\.", "", path) for path in paths}
    names = {re.sub(r"^(Flag|Stack)\.(?!push|top)", "Var.", name) for name in names}
    assert [n for n in names if not re.search(rf"`{re.escape(n)}[(`]|# {n}$", text, re.M)] == []


@pytest.mark.packaging
def test_the_reference_is_up_to_date():
    generated = run(sys.executable, ROOT / "tools" / "reference.py").stdout
    assert generated == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run `make docs`"


def test_every_public_function_and_class_has_a_docstring():
    for module in (importlib.import_module(f"hotscope{suffix}") for suffix in MODULES):
        things = [thing for name in module.__all__ if callable(thing := getattr(module, name))]
        assert [thing for thing in things if not thing.__doc__] == []


def test_a_stored_pickle_of_format_1_opens():
    snapshot, variable, stand_in, task = pickle.loads((DATA / "format_1.pickle").read_bytes())
    assert snapshot.run(tasks.read) == task() == tasks.CARRIED
    assert snapshot.run(hotscope.get_save_options) == hotscope.SaveOptions()
    assert snapshot.run(hotscope.is_saving_non_distributed) is True
    assert variable is tasks.dtype
    assert (stand_in.name, stand_in.get(), snapshot.run(stand_in.get)) == ("stored.gone", 1, 2)


def test_every_public_object_names_a_public_home():
    for module in (importlib.import_module(f"hotscope{suffix}") for suffix in MODULES):
        things = [thing for name in module.__all__ if callable(thing := getattr(module, name))]
        assert [thing for thing in things if "._" in thing.__module__] == []
        assert pickle.loads(pickle.dumps(things)) == things


def test_stored_pickles_find_the_modules_that_have_moved():
    named, info, decorators = pickle.loads((DATA / "format_1_names.pickle").read_bytes())
    assert named == {path: pkgutil.resolve_name(path) for path in named}
    assert (info, info.maxsize) == ((0, 0, 128, 0), 128)
    cached = [decorate(tasks.dtype.get) for decorate in decorators]
    assert [(f(), f.cache_info().maxsize) for f in cached] == [("float32", 3), ("float32", 5)]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds the bytecode of 3.11")
def test_a_stored_cloudpickled_function_runs_in_a_new_process():
    stored = DATA / "format_1_function.cpython-311.pickle"
    code = f"import pickle; print(*pickle.load(open({str(stored)!r}, 'rb'))())"
    assert run_python(code, env={"PYTHONPATH": str(ROOT / "tests")}).stdout == "float16\n"


@pytest.mark.packaging
def test_users_types_are_kept(tmp_path):
    result = run(
        sys.executable, "-m", "mypy", "--cache-dir", tmp_path, DATA / "users_types.py", cwd=ROOT
    )
    assert "Success" in result.stdout
