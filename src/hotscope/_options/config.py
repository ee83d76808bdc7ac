"""A library's options, as a class."""

from __future__ import annotations

import abc
import builtins
import os
import sys
from types import CellType, FunctionType, MappingProxyType

from .._core import core
from .._core.shared import exported, stored
from .._core.shared.options import options_of, require_settable, unknown_option_error
from .._variables import UNSET, Var, check_capacity, check_owner, plan_declaration

# A library pays for this module at import, so it loads neither `typing` nor `dataclasses`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import FrameType
    from typing import Any, Literal, TypeVar, overload

    from .._keys.keys import ContextKey

    T = TypeVar("T")

_RESERVED = "as_dict", "key", "reset", "scope", "set_defaults", "update", "variables"


@stored
class _Option:
    def __init__(
        self,
        default: Any,
        env: str | None = None,
        convert: Callable[[Any], Any] | None = None,
        validate: Callable[[Any], object] | None = None,
        key: Callable[[Any], object] | None = None,
        help: str = "",
    ) -> None:
        self.default, self.env, self.convert = default, env, convert
        self.validate, self.key, self.help = validate, key, help


if TYPE_CHECKING:

    @overload
    def option(
        default: T,
        *,
        env: str | None = None,
        convert: None = None,
        validate: Callable[[T], object] | None = None,
        key: Callable[[T], object] | None = None,
        help: str = "",
    ) -> T: ...
    @overload
    def option(
        default: Any,
        *,
        env: str | None = None,
        convert: Callable[[Any], T],
        validate: Callable[[T], object] | None = None,
        key: Callable[[T], object] | None = None,
        help: str = "",
    ) -> T: ...


@exported
def option(
    default: Any,
    *,
    env: str | None = None,
    convert: Callable[[Any], Any] | None = None,
    validate: Callable[[Any], object] | None = None,
    key: Callable[[Any], object] | None = None,
    help: str = "",
) -> Any:
    """Declare an option of a `Config` that needs more than a default.

        class Options(hotscope.Config, name="mylib"):
            threads: int = hotscope.option(1, env="MYLIB_THREADS", help="Size of the pool")

    Args:
        default: The option's default value.
        env: The name of an environment variable that overrides `default`. It is read once, when the
            class is declared. Its text is passed to `convert` if there is one, and otherwise parsed
            as the annotated type.
        convert: Called with each new value, before `validate`. Its result is stored instead. It
            must accept its own results and return them unchanged.
        validate: Called with each new value, including the default. It rejects a value by raising.
        key: A function of the value. Caches compare its result instead of the value itself.
        help: A one-line description, shown by `help()` and `describe()`.

    Raises:
        TypeError: `env` is not a non-empty string, or `help` is not a string.
    """
    if env is not None and not (isinstance(env, str) and env):
        raise TypeError(f"env must be the name of an environment variable, not {env!r}")
    if not isinstance(help, str):
        raise TypeError(f"help must be a str, not {help!r}")
    return _Option(default, env, convert, validate, key, help)


def _declaring_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back is not None and (
        frame.f_code.co_name in ("__init_subclass__", "__new__")
        or frame.f_globals.get("__name__") in ("types", "abc")
    ):
        frame = frame.f_back
    return frame


class _KeywordsInADict(type):
    """Before Python 3.11, `ABCMeta` cannot pass on a class keyword that is called `name`."""

    def __new__(mcls, *definition: Any, keywords: dict[str, Any]) -> Any:
        return super().__new__(mcls, *definition, **keywords)


@stored
class _ConfigType(abc.ABCMeta, _KeywordsInADict):
    """Keeps a plain value from taking an option's place. Its base lets a Config be an ABC too."""

    if not TYPE_CHECKING:

        def __new__(mcls, name: str, bases: Any, body: Any, /, **keywords: Any) -> Any:
            # With no class statement, `type` would take this module for the class's own.
            body = {"__module__": _declaring_frame().f_globals.get("__name__"), **body}
            return super().__new__(mcls, name, bases, body, keywords=keywords)

        def __setattr__(cls, name: str, value: object) -> None:
            if not isinstance(value, property):  # as cloudpickle puts back
                cls._refuse_option(name)
            super().__setattr__(name, value)

        def __delattr__(cls, name: str) -> None:
            cls._refuse_option(name)
            super().__delattr__(name)

    def _refuse_option(cls, name: str) -> None:
        if name in getattr(vars(cls).get("__options__"), "variables", ()):
            raise AttributeError(
                f"cannot change the option {name!r} on the class {cls.__qualname__}; assign it on "
                f"an instance, or call set_defaults({name}=...) on one"
            )


class _WithDict(core.ConfigBase, metaclass=_ConfigType):
    pass


@exported
class Config(_WithDict):
    """Base class for a library's options. Each annotated attribute becomes a `Var`.

        class Options(hotscope.Config, name="mylib"):
            verbose: bool = False

        options = Options()
        with options.scope(verbose=True):
            assert options.verbose

    Instances hold no values of their own: all of them share the class's variables. Reading an
    attribute calls `Var.get`, assigning it calls `Var.set`, and deleting it calls `Var.reset`. Use
    `option()` to add validation or an environment variable.

    Class arguments:
        name: The prefix of the variables' names, which are `<name>.<option>`.
        propagate: Passed to each `Var`. Whether snapshots carry the options.
        owner: Passed to each `Var`. Whether scopes belong to a thread, a request or a context.
        set_globally: Passed to each `Var`. Whether an assignment outside any scope changes the
            default for all threads.

    Raises:
        ValueError: A default is not among its `Literal`'s values, an environment variable holds an
            invalid value, or another module has declared one of the variables.
        TypeError: `name` is missing, an option has the name of one of the members below, or a base
            class already has options.
    """

    __slots__ = ()

    def __init_subclass__(
        cls,
        *,
        name: str | None = None,
        propagate: bool = True,
        owner: Literal["thread", "context"] | None = None,
        set_globally: bool = False,
        **others: Any,
    ) -> None:
        for base in cls.__mro__[1:]:
            if "__options__" in vars(base):
                raise TypeError(f"{base.__qualname__} has options, so it cannot be subclassed")
            if any(isinstance(value, _Option) for value in vars(base).values()):
                raise TypeError(
                    "option() must be used in the Config subclass itself, not in its base "
                    f"{base.__name__}"
                )
        frame = _declaring_frame()
        if cls.__module__ in ("types", "abc"):  # as `types.new_class` leaves it
            cls.__module__ = frame.f_globals.get("__name__", "__main__")
        annotations = _annotations_of(cls, frame.f_locals)
        for attribute, value in vars(cls).items():
            if isinstance(value, _Option) and attribute not in annotations:
                raise TypeError(f"the option {cls.__qualname__}.{attribute} needs an annotation")
        super().__init_subclass__(**others)
        if annotations or name is not None:
            _declare(
                cls, name, annotations, propagate=propagate, owner=owner, set_globally=set_globally
            )

    def __init__(self) -> None:
        options_of(type(self))

    def update(self, /, **values: Any) -> None:
        """Set several options, as `Var.set` does. If any value is rejected, none is set.

        Raises `TypeError` for an unknown option, and whatever `validate` raises.
        """
        named = _by_variable(self, values)
        Var._assign({variable: variable._check(value) for variable, value in named.items()})

    def reset(self) -> None:
        """Reset every option, as `Var.reset` does."""
        Var._assign(dict.fromkeys(options_of(type(self)).variables.values(), UNSET))

    def set_defaults(self, /, **values: Any) -> dict[str, Any]:
        """Change these options' defaults for all threads, and return a dict of the old defaults.

        Raises `TypeError` for an unknown option, and whatever `validate` raises. No default changes
        then.
        """
        named = _by_variable(self, values).items()
        accepted = [(v, v._accept_default(value)) for v, value in named]
        previous = [variable._put_default(value) for variable, value in accepted]
        return dict(zip(values, previous, strict=True))

    def key(self) -> ContextKey:
        """Return a `ContextKey` of all the options' current values, for use as a cache key."""
        cls: Any = type(self)
        if (builder := getattr(cls, "__key_builder__", None)) is None:
            from .._keys.builders import KeyBuilder

            builder = cls.__key_builder__ = KeyBuilder(self)
        key: ContextKey = builder.key()
        return key

    @property
    def variables(self) -> Mapping[str, Var[Any]]:
        """A read-only mapping from each option's name to its `Var`."""
        return MappingProxyType(options_of(type(self)).variables)

    # Hidden from type checkers, so that they refuse an attribute that is no option.
    if not TYPE_CHECKING:

        @property
        def __dict__(self) -> dict[str, Any]:
            """`mock.patch.object` puts back a value that it finds here, and else uses `del`."""
            own = vars(_WithDict)["__dict__"].__get__(self)
            for name, variable in self.variables.items():
                if variable._sets_globally:
                    own[name] = variable._peek()
                    if own[name] is UNSET:
                        del own[name]
            return own

        __setattr__ = core.ConfigBase.__set_attribute__

        def __delattr__(self, name: str) -> None:
            require_settable(self, name)
            super().__delattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        import copyreg

        # Not by calling the class, to which cloudpickle may not have given its options yet.
        return copyreg.__newobj__, (type(self),)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__qualname__}({values})"


def _by_variable(config: Config, values: dict[str, Any]) -> dict[Var[Any], Any]:
    variables = options_of(type(config)).variables
    for name in values:
        if name not in variables:
            raise unknown_option_error(type(config), name, TypeError)
    return {variables[name]: value for name, value in values.items()}


def _annotations_of(cls: type, local_names: Mapping[str, Any]) -> dict[str, Any]:
    written = _annotations_as_written(cls)
    if all(type(annotation) is type for annotation in written.values()):
        return dict(written)
    from .annotations import kinds_of

    return kinds_of(cls, written, local_names)


def _annotations_as_written(cls: Any) -> Mapping[str, Any]:
    if sys.version_info < (3, 14) or (annotate := cls.__annotate__) is None:
        written: Mapping[str, Any] = vars(cls).get("__annotations__", {})
        return written
    # It runs late, when an option such as `float` may have hidden the type that it names.
    visible = {
        name: value
        for name, value in vars(cls).items()
        if not (hasattr(builtins, name) or name in annotate.__globals__)
        or isinstance(value, type)
        or hasattr(value, "__args__")
    }
    cells = dict(zip(annotate.__code__.co_freevars, annotate.__closure__ or (), strict=True))
    if "__classdict__" in cells:
        cells["__classdict__"] = CellType(visible)
        closure = tuple(cells.values())
        annotate = FunctionType(annotate.__code__, annotate.__globals__, closure=closure)
    try:
        written = annotate(1)
    except Exception:
        import annotationlib

        written = annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return written


def _declare(cls: type, name: object, annotations: dict[str, Any], **arguments: Any) -> None:
    """Check every option first, so that a bad one leaves none declared."""
    if type(name) is not str or not name:
        raise TypeError(
            f"{cls.__qualname__} needs a name for its variables, as in "
            f'`class {cls.__name__}(hotscope.Config, name="mylib")`, not {name!r}'
        )
    check_owner(name, arguments["owner"], arguments["propagate"])
    plans, specs = {}, {}
    for attribute, kind in annotations.items():
        if attribute in _RESERVED:
            raise TypeError(
                f"{attribute!r} cannot be an option of {name!r}, because Config has an attribute "
                "of that name; rename the option"
            )
        if type(attribute) is not str:
            raise TypeError(
                f"the name of an option of {name!r} must be a plain str, not {attribute!r}"
            )
        given = vars(cls).get(attribute, UNSET)
        if isinstance(given, property):
            raise TypeError(f"{name}.{attribute} is a property, so it must not be annotated")
        if isinstance(given, getattr(sys.modules.get("dataclasses"), "Field", ())):
            raise TypeError(
                f"{name}.{attribute} uses dataclasses.field(); use hotscope.option() instead"
            )
        spec = given if isinstance(given, _Option) else _Option(given)
        plans[attribute] = _plan(cls.__module__, f"{name}.{attribute}", kind, spec, arguments)
        specs[attribute] = spec
    check_capacity(name, sum(f"{name}.{attribute}" not in core.registry for attribute in plans))

    variables = {attribute: declare() for attribute, declare in plans.items()}
    for attribute, variable in variables.items():
        spec = specs[attribute]
        variable._help, variable._env = spec.help, spec.env if _text_for(spec) else None
        setattr(cls, attribute, _property_of(variable, spec.help))
    cls.__options__ = core.Options(name, variables)  # type: ignore[attr-defined]


def _plan(
    module: str, name: str, kind: Any, spec: _Option, arguments: dict[str, Any]
) -> Callable[[], Var[Any]]:
    validate = spec.validate
    if type(kind) is not type:
        from .annotations import choices_of

        choices = choices_of(name, kind)
        if choices is not None and (validate is None or callable(validate)):
            validate = _limited_to(choices, name, validate)

    def plan(default: object) -> Callable[[], Var[Any]]:
        return plan_declaration(
            Var, module, name, default, validate, spec.key, convert=spec.convert, **arguments
        )

    declare = plan(spec.default)
    if spec.env is None:
        return declare
    from .annotations import parser_of

    parse = parser_of(name, kind) if spec.convert is None else str
    if not (text := _text_for(spec)):
        return declare
    try:
        return plan(parse(text))
    except Exception as error:
        raise ValueError(
            f"the environment variable {spec.env}={text!r} is not a valid value for {name!r}: "
            f"{error}"
        ) from error


def _text_for(spec: _Option) -> str:
    return "" if spec.env is None else os.environ.get(spec.env, "").strip()


def _limited_to(
    choices: tuple[Any, ...], name: str, validate: Callable[[Any], object] | None
) -> Callable[[Any], None]:
    def check(value: object) -> None:
        for choice in choices:
            if type(value) is type(choice) and value == choice:
                break
        else:
            raise ValueError(f"{name!r} takes {' or '.join(map(repr, choices))}, not {value!r}")
        if validate is not None:
            validate(value)

    return check


def _property_of(variable: Var[Any], help: str) -> property:
    def set_value(config: Config, value: object) -> None:
        if value is option_property:  # which @dataclass has taken for the default
            raise TypeError(f"{type(config).__qualname__} is a Config, and must not be a dataclass")
        variable.set(value)

    option_property = property(
        lambda _: variable.get(), set_value, lambda _: variable.reset(), help
    )
    return option_property
