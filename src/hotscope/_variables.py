"""Declaring variables, and the checks on what they are bound to."""

import _thread
import os
import sys

from ._core import core, shared
from ._core.shared import IS_DEBUGGING, PACKAGE, PICKLING, check_format, exported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Literal, NoReturn, TypeVar

    from ._core.shared import Unset
    from ._core.shared.types import Steps

    T = TypeVar("T")
    V = TypeVar("V", bound="Var[Any]")
    Bindings = Mapping[Any, Any]
    Owner = Literal["thread", "context"] | None
    Check = Callable[[Any], object] | None

MAX_VARIABLES = 65_536
_PICKLE_FORMAT = 3
# A variable's pickle includes its default only up to this size, since it is sent with every task
# that refers to the variable and the receiver seldom needs it.
_MAX_DEFAULT_BYTES = 4096
_MAIN = ("__main__", "__mp_main__")
# The threads that are pickling a default, which may refer to its own variable.
_pickling_default: "set[int]" = set()
# How often any default has changed.
default_changes = [0]
UNSET = core.UNSET
Scope = core.Scope
ScopeError = core.ScopeError


@exported
class Var(core.Variable["T"]):
    """A variable with a process-wide default, which a scope overrides for one thread or request.

        dtype = hotscope.Var("mylib.dtype", default="float32")
        with dtype.scope("float16"):
            assert dtype.get() == "float16"

    A request is an async task, a greenlet other than the main one, or a call of
    `contextvars.Context.run`. Variables are never freed, so declare them at module level. If a
    module declares the same name again, as on a reload, it gets the same variable.

    Args:
        name: Identifies the variable in the whole process, so prefix it with your package's name.
        default: The value when no scope binds the variable. Without a default, reading an unbound
            variable raises `LookupError`.
        validate: Called with each new value, including the default. It rejects a value by raising.
        key: A function of the value. Caches compare its result instead of the value itself. For
            example, `key=id` compares by identity.
        propagate: Whether `snapshot` and `propagate` carry the value to other threads and
            processes. `False` implies `owner="thread"`.
        owner: Who sees a scope's value. With `None`, a scope opened in a request belongs to that
            request, and any other scope to the thread. With `"thread"`, all requests on a thread
            share its scopes. With `"context"`, the variable behaves like a `ContextVar`.
        set_globally: If true, `set` outside any scope of the variable changes the default for all
            threads, and `reset` there restores the declared default.

    Raises:
        ValueError: `name` is empty, was declared by another module, or was declared with a
            different class, `propagate` or `owner`. Also if `owner` is not one of the values above,
            or is `"context"` together with `propagate=False`.
        TypeError: An argument has the wrong type.
        RuntimeError: The process already has 65,536 variables.
    """

    __slots__ = (
        "_bound_by",
        "_convert",
        "_declared_default",
        "_declared_key",
        "_default_followers",
        "_default_place",
        "_default_set_in",
        "_env",
        "_help",
        "_is_stand_in",
        "_leak_detector",
        "_module",
        "_pickled_default",
        "_validate",
    )

    _kind = "Var"
    _bound_by: str | None
    # Only the options of a `Config` can have a converter.
    _convert: "Callable[[Any], Any] | None"
    _declared_default: object
    _declared_key: "Callable[[Any], object] | None"
    # Each gives a context manager, which surrounds a change of the default.
    _default_followers: "tuple[Callable[[], Any], ...]"
    # The id of the process that last called `set_default`.
    _default_set_in: int | None
    # Under HOTSCOPE_DEBUG, a number that stands for the file and line of that call.
    _default_place: int
    # The environment variable that gave an option its declared default.
    _env: str | None
    _help: str
    # Made by unpickling, in a process that has no declaration yet.
    _is_stand_in: bool
    # Set once JAX follows the variable: the class that notices if another request runs while a
    # request has a scope of it open.
    _leak_detector: "Any"
    _module: str
    # What a stand-in's default was loaded from.
    _pickled_default: bytes | None
    _validate: "Callable[[Any], object] | None"

    def __new__(
        cls,
        name: str,
        default: "T | Unset" = UNSET,
        *,
        validate: "Callable[[T], object] | None" = None,
        key: "Callable[[T], object] | None" = None,
        propagate: bool = True,
        owner: "Owner" = None,
        set_globally: bool = False,
    ) -> "Var[T]":
        module = _calling_module()
        return plan_declaration(
            cls, module, name, default, validate, key, propagate, owner, set_globally=set_globally
        )()

    def set_default(self, value: "T | Unset") -> "T | Unset":
        """Change the default for all threads, and return the previous default.

        Values given by a scope or by `set` still take precedence. Pass `UNSET` to remove the
        default, which a `Flag` or `Stack` does not allow. `UNSET` is returned if there was no
        default. If `validate` rejects the value, its error propagates and nothing changes.
        """
        self._refuse_if_reserved()
        previous: T | Unset = self._put_default(self._accept_default(value))
        return previous

    @staticmethod
    def _assign(values: "dict[Any, Any]") -> None:
        """Set each variable to its checked value, or reset it if that is UNSET. All or none."""
        defaults = {
            variable: variable._declared_default if value is UNSET else value
            for variable, value in values.items()
            if variable._sets_globally and not _has_boundary(variable)
        }
        for variable, value in defaults.items():
            if variable._needs_key:
                core.require_key(variable, value, False)
        core.assign_all({v: value for v, value in values.items() if v not in defaults})
        for variable, value in defaults.items():
            reason = f"the call set or reset {variable.name} for the whole process"
            shared.recordings.mark_all_uncacheable(core.audience(), reason)
            variable._put_default(value)

    def _accept_default(self, value: object) -> object:
        value = self._accept(value, self._validate, self._convert)
        if self._needs_key:
            core.require_key(self, value, False)
        return value

    def _put_default(self, value: object) -> "Any":
        self._default_set_in, core.defaults_set[self] = os.getpid(), None
        self._default_place = shared.places.place_of_caller() if IS_DEBUGGING else 0
        return self._replace_default(value)

    def _replace_default(self, value: object) -> "Any":
        previous = self._swap_default_for(self._default_followers, value)
        default_changes[0] += 1
        notify_inner_caches()
        return previous

    def _swap_default_for(self, followers: "tuple[Any, ...]", value: object) -> "Any":
        if not followers:
            return self._swap_default(value)
        with followers[0]():
            return self._swap_default_for(followers[1:], value)

    def _accept(self, value: "Any", validate: "Check", convert: "Check" = None) -> "Any":
        """Return `value` as it is stored, or raise."""
        if convert is not None and value is not UNSET:
            value = self._run_check(convert, value)
        if validate is not None and value is not UNSET:
            self._run_check(validate, value)
        return value

    def _key_function(self, key: "Callable[[Any], object]") -> "Callable[[Any], object]":
        return key

    def _run_check(self, check: "Callable[[Any], object]", value: object) -> object:
        try:
            return check(value)
        except Exception as error:
            self._note_refusal(error)
            raise

    def _note_refusal(self, error: Exception) -> None:
        if sys.version_info >= (3, 11):
            error.add_note(f"while validating a value for {self.name!r}")

    def _check(self, value: "Any") -> "Any":
        """Convert and validate `value`. The core calls this when a scope's value needs checking."""
        self._refuse_if_reserved()
        if value is UNSET or (value := self._accept(value, self._validate, self._convert)) is UNSET:
            raise ValueError(
                f"a scope or set() cannot bind {self.name!r} to UNSET, which stands for no value"
            )
        return value

    def _refuse_if_reserved(self) -> None:
        if self._bound_by is not None:
            raise TypeError(f"{self.name!r} is read-only: only {self._bound_by} can change it")

    def __reduce__(self) -> "tuple[Any, ...]":
        __import__(PICKLING)
        identity = self.name, self._module, self._kind, self.propagate
        return load_variable, (_PICKLE_FORMAT, *identity, _pickled_default(self), self.owner)

    def _depend(self) -> None:
        """Count as read, for `depends_on`, with the default that a plain thread would see."""
        self._read()
        self._default_source._read()

    def __bool__(self) -> bool:
        raise TypeError(f"the variable {self.name!r} has no truth value; read it with .get()")

    if not TYPE_CHECKING:

        def __enter__(self, *exc_info: object) -> "NoReturn":
            usage = {"Flag": "scope()", "Stack": "push(item)"}.get(self._kind, "scope(value)")
            raise TypeError(
                f"the variable {self.name!r} is not a context manager; write `with "
                f"variable.{usage}:`"
            )

        __exit__ = __enter__

    def __repr__(self) -> str:
        return f"<{self._kind} {self.name!r}>"


@exported
class Flag(core.FlagVariable, Var[bool]):
    """A `Var` whose value is `True` or `False`.

    Read it with `if flag:`, and turn it on for a block with `with flag.scope():`. Giving it any
    other value raises `TypeError`. The arguments and their errors are those of `Var`.
    """

    __slots__ = ()

    _kind = "Flag"

    def __new__(
        cls,
        name: str,
        default: bool = False,
        *,
        validate: "Callable[[bool], object] | None" = None,
        key: "Callable[[bool], object] | None" = None,
        propagate: bool = True,
        owner: "Owner" = None,
        set_globally: bool = False,
    ) -> "Flag":
        module = _calling_module()
        return plan_declaration(
            cls, module, name, default, validate, key, propagate, owner, set_globally=set_globally
        )()

    def _accept(self, value: "Any", validate: "Check", convert: "Check" = None) -> "Any":
        if value is not True and value is not False:
            raise TypeError(f"the flag {self.name!r} takes True or False, not {value!r}")
        return super()._accept(value, validate)


@exported
class Stack(core.StackVariable["T"], Var["tuple[T, ...]"]):
    """A `Var` that holds a stack of items. Its value is a tuple, oldest item first.

    `with stack.push(item):` adds an item for one block. The arguments and their errors are those of
    `Var`, except that `validate` and `key` are called with each item, not with the tuple.
    """

    __slots__ = ()

    _kind = "Stack"

    def __new__(
        cls,
        name: str,
        default: "Iterable[T]" = (),
        *,
        validate: "Callable[[T], object] | None" = None,
        key: "Callable[[T], object] | None" = None,
        propagate: bool = True,
        owner: "Owner" = None,
        set_globally: bool = False,
    ) -> "Stack[T]":
        module = _calling_module()
        return plan_declaration(
            cls, module, name, default, validate, key, propagate, owner, set_globally=set_globally
        )()

    def _accept(self, value: "Any", validate: "Check", convert: "Check" = None) -> "Any":
        if isinstance(value, (str, bytes)) or not hasattr(value, "__iter__"):
            raise TypeError(f"the stack {self.name!r} takes a sequence of items, not {value!r}")
        items = tuple(value)
        if any(item is UNSET for item in items):
            raise ValueError(
                f"the stack {self.name!r} cannot hold UNSET, which stands for no value; use None"
            )
        if validate is not None:
            for item in items:
                self._run_check(validate, item)
        return items

    def _key_function(self, key: "Callable[[Any], object]") -> "Callable[[Any], object]":
        return lambda items: tuple(map(key, items))


core.own_methods(Var, "value", "get", "scope", "set")
core.own_methods(Flag, "value", "get", "scope", "set")
core.own_methods(Stack, "value", "get", "scope", "set", "push", "top")


def _has_boundary(variable: "Var[Any]") -> bool:
    return core.has_boundary_on_thread(variable) or bool(
        core.top_frame().depth
        and variable.owner != "thread"
        and shared.context_edits.has_boundary_in_context(variable)
    )


def _calling_module() -> str:
    frame = sys._getframe(1).f_back
    return str(frame.f_globals.get("__name__", "__main__")) if frame else "__main__"


def plan_declaration(
    cls: "type[V]",
    module: str,
    name: str,
    default: object,
    validate: "Callable[[Any], object] | None",
    key: "Callable[[Any], object] | None",
    propagate: bool,
    owner: str | None,
    *,
    set_globally: bool = False,
    stand_in: bool = False,
    convert: "Check" = None,
) -> "Callable[[], V]":
    """Raise for a bad declaration, or return the function that makes it. Nothing changes yet."""
    check_name(name)
    for role, function in (("validate", validate), ("key", key), ("convert", convert)):
        if function is not None and not callable(function):
            raise TypeError(f"{role} of {name!r} must be callable or None, not {function!r}")
    for role, choice in (("propagate", propagate), ("set_globally", set_globally)):
        if not isinstance(choice, bool):
            raise TypeError(f"{role} of {name!r} must be True or False, not {choice!r}")
    check_owner(name, owner, propagate)
    if owner is None and (not propagate or module.startswith(f"{PACKAGE}.")):
        owner = "thread"

    def may_configure(declared: "V") -> bool:
        if declared._kind == "External":
            raise ValueError(
                f"cannot declare {name!r}: {declared._module} has already declared an External of "
                "that name"
            )
        if stand_in and not declared._is_stand_in:
            return False
        may_redeclare = declared._module == module or declared._is_stand_in
        if not may_redeclare or (declared._kind, declared.propagate) != (cls._kind, propagate):
            raise ValueError(
                f"cannot declare {name!r} as a {cls._kind} with propagate={propagate} in {module}: "
                f"{declared._module} declared it first, as a {declared._kind} with "
                f"propagate={declared.propagate}"
            )
        is_followed = declared._is_kept_on_thread and owner == "context"
        if declared.owner != owner and (not declared._is_stand_in or is_followed):
            reason = "JAX follows it" if declared._is_stand_in else "it was declared"
            raise ValueError(
                f"cannot declare {name!r} with owner={owner!r}: {reason} with "
                f"owner={declared.owner!r}"
            )
        return True

    def configure(variable: "V") -> None:
        variable._module = module
        variable._is_ours = module.startswith(f"{PACKAGE}.")
        variable._is_stand_in, variable._sets_globally = stand_in, set_globally
        variable._declared_default = stored_default
        variable._default_set_in = variable._pickled_default = variable._env = None
        variable._default_place, variable._help = 0, ""
        variable._validate, variable._convert = validate, convert
        if key is not variable._declared_key:
            variable._declared_key = key
            variable._key = None if key is None else variable._key_function(key)
        variable._checked = any(x is not None for x in (validate, convert, variable._bound_by))
        variable._sole_check = validate if convert is None and not variable._bound_by else None
        variable._set_owner(owner)
        variable._replace_default(stored_default)

    def declare() -> "V":
        if set_globally:
            _ = shared.recordings  # A finalizer may set it at shutdown, when imports fail.
        if owner == "context":
            shared.context_edits.prepare_contexts()
        if name not in core.registry:
            fresh._activate()
            configure(fresh)
        # Of threads that race to declare one name, all but one end up redeclaring it.
        variable: V = core.registry.setdefault(name, fresh)
        if variable is not fresh and may_configure(variable):
            configure(variable)
        return variable

    if name in core.registry:
        may_configure(core.registry[name])
    else:
        check_capacity(name, 1)
    fresh = cls._allocate(name, propagate)
    fresh._bound_by = fresh._declared_key = None
    fresh._default_followers = ()
    stored_default = fresh._accept(default, validate, convert)
    return declare


def notify_inner_caches() -> None:
    """For a change that the store does not see, such as one to a default or an external."""
    if core.is_observed():
        shared.hooks.announce_trace_state()


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a variable's name must be a str, not {name!r}")
    if not name:
        raise ValueError("a variable's name must not be empty")


def check_owner(name: str, owner: object, propagate: bool) -> None:
    if owner not in ("thread", "context", None):
        error = ValueError if isinstance(owner, str) else TypeError
        raise error(f"owner of {name!r} must be 'thread', 'context' or None, not {owner!r}")
    if owner == "context" and not propagate:
        raise ValueError(
            f"{name!r} cannot have both owner='context' and propagate=False, because a value in a "
            "contextvars context goes wherever that context is copied. Remove one of the two"
        )


def check_capacity(name: str, count: int) -> None:
    if len(core.registry) + count > MAX_VARIABLES:
        raise RuntimeError(
            f"cannot declare {name!r}: a process holds at most {MAX_VARIABLES:,} variables. "
            "They are never freed, so declare them once, at module level"
        )


def with_options(things: "Iterable[Any]") -> "tuple[Any, ...]":
    """Return `things`, with each `Config` replaced by its variables."""
    found: list[Any] = []
    for thing in things:
        if isinstance(thing, type) and issubclass(thing, core.ConfigBase):
            raise TypeError(f"pass an instance of {thing.__qualname__}, and not the class")
        is_config = isinstance(thing, core.ConfigBase)
        found += thing.variables.values() if is_config else (thing,)
    return tuple(found)


def reserve(variable: "V", bound_by: str) -> "V":
    """Make `variable` read-only for all but `core.computed_scope`."""
    variable._bound_by = bound_by
    variable._checked, variable._sole_check = True, None
    return variable


@exported
def lookup(name: str) -> "Var[Any]":
    """Return the variable or `External` called `name`. Raises `LookupError` if there is none."""
    variable: Var[Any] | None = core.registry.get(name)
    if variable is None:
        raise LookupError(
            f"no variable is named {name!r}; is the module that declares it imported?"
        )
    return variable


@exported
def scope(bindings: "Bindings | Callable[[], Bindings]", /) -> core.Scope:
    """Return a scope that binds several variables at once.

        with hotscope.scope({training: True, dtype: "float16"}):
            ...

    `bindings` maps variables to values. It may instead be a function that returns such a mapping,
    which is called each time the scope is entered. If that function raises, or a variable rejects
    its value, no variable is bound.

    Raises:
        TypeError: `bindings` is not a mapping, or one of its keys is not a variable.
        Exception: Whatever a variable's `validate` function raises.
    """
    if type(bindings) is dict:
        return core.scope_of_dict(bindings)
    if callable(bindings):
        return core.computed_scope(None, _steps_from_call, bindings)
    return core.scope_of_dict(_as_dict(bindings))


def _steps_from_call(function: "Callable[[], Bindings]") -> "Steps":
    steps: Steps = core.scope_of_dict(_as_dict(function()))._recipe[2]
    return steps


def _as_dict(bindings: "Bindings") -> "dict[Any, Any]":
    if not hasattr(bindings, "items"):
        raise TypeError(f"scope() needs a mapping from variables to values, not {bindings!r}")
    return dict(bindings.items())


def _pickled_default(variable: "Var[Any]") -> bytes | None:
    import pickle

    if (thread := _thread.get_ident()) in _pickling_default:
        return None
    try:
        _pickling_default.add(thread)
        data = pickle.dumps(variable._declared_default, protocol=4)
    except Exception:
        return None
    finally:
        _pickling_default.discard(thread)
    return data if len(data) <= _MAX_DEFAULT_BYTES or variable._module in _MAIN else None


def load_variable(version: int, *payload: "Any") -> "Var[Any]":
    import contextlib
    import pickle

    check_format("variable", version, _PICKLE_FORMAT)
    name, module, kind, propagate, pickled_default = payload[:5]
    owner = None if version == 1 else payload[5]
    variable: Var[Any] | None = find_declared(name, module)
    if variable is not None and variable._kind == "External":
        raise pickle.UnpicklingError(f"{name!r} was pickled as a {kind}, but is an External here")
    if variable is None or _is_outdated_stand_in(variable, pickled_default):
        default = UNSET
        with contextlib.suppress(Exception):
            default = pickle.loads(pickled_default)
        if default is UNSET and kind == "Stack":
            raise pickle.UnpicklingError(
                f"cannot unpickle the stack {name!r}: this process has not declared it, and the "
                "pickle does not hold a usable default. Declare the stack before unpickling"
            )
        cls: type[Var[Any]] = {"Flag": Flag, "Stack": Stack}.get(kind, Var)
        variable = plan_declaration(
            cls, module, name, default, None, None, propagate, owner, stand_in=True
        )()
        variable._pickled_default = pickled_default
    if (variable._kind, variable.propagate) != (kind, propagate):
        raise pickle.UnpicklingError(
            f"{name!r} was pickled as a {kind} with propagate={propagate}, but here "
            f"{variable._module} declares it as a {variable._kind} with "
            f"propagate={variable.propagate}"
        )
    return variable


def find_declared(name: str, module: str) -> "Any":
    """Return what has that name once `module` is imported, where it can be; or None."""
    if name not in core.registry and module not in _MAIN:
        try:
            __import__(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    return core.registry.get(name)


def _is_outdated_stand_in(variable: "Var[Any]", pickled_default: bytes | None) -> bool:
    """A stand-in follows its original, which a notebook may have declared again."""
    is_untouched = variable._is_stand_in and variable._default_set_in is None
    return is_untouched and variable._pickled_default != pickled_default


# As `@stored`, but `_pickling` is imported only once a variable or a scope is pickled.
load_variable.__module__ = _steps_from_call.__module__ = PICKLING
