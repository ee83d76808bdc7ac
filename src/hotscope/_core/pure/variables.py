"""Reading variables, and making scopes from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, final, overload

from .. import shared
from ..shared import UNSET, resolve
from .audiences import audience, is_recording, report
from .chain import StoredVariable
from .frames import Contexts, binding_in, current_frame
from .listeners import tell
from .reads import ReadOfBoth, VariableRead
from .scopes import Scope, computed_scope
from .sets import assign_all
from .store import all_threads, current_thread, local, note_shared_change

T = TypeVar("T")
D = TypeVar("D")
V = TypeVar("V", bound="Variable[Any]")

_NO_FALLBACK: Any = object()


@shared.stored
class Variable(StoredVariable, Generic[T]):
    """The base of `Var`, which supplies `_check` and `_assign`."""

    __slots__ = ("_checked", "_default_source", "_is_ours", "_key", "_name", "_sole_check")

    _is_polled = False
    _name: str
    _default_source: DefaultOf
    # Whether every value must go through `_check`.
    _checked: bool
    # A validator, if calling it is all that `_check` does with a value of the right kind.
    _sole_check: Callable[[Any], object] | None
    # hotscope declared it, and only scopes may change it.
    _is_ours: bool
    _key: Callable[[Any], object] | None
    _check: Callable[[Any], Any]
    _assign: Callable[[dict[Any, Any]], None]

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        # Subclasses name their parameters in strings, so as not to import `typing`.
        return GenericAlias(cls, item)

    @classmethod
    def _allocate(cls: type[V], name: str, propagate: bool) -> V:
        variable = object.__new__(cls)
        variable._name = str(name)
        variable._propagate = propagate
        variable._checked = variable._is_ours = variable._needs_key = variable._sets_globally = (
            False
        )
        variable._is_context_owned = variable._may_be_in_context = False
        variable._is_unowned = variable._is_kept_on_thread = False
        variable._key = variable._group = None
        return variable

    def _activate(self) -> None:
        """Give the variable a place in the store, for good."""
        self._default = UNSET
        self._default_source = DefaultOf(self)

    def _get_default(self) -> Any:
        return self._default

    def _swap_default(self, value: Any) -> Any:
        previous, self._default = self._default, value
        self._forget_reads()
        return previous

    def _forget_reads(self) -> None:
        note_shared_change()
        for thread in all_threads():
            thread.values.pop(self, None)
        current_thread().forget_memos((self,))

    def _set_owner(self, owner: str | None) -> None:
        if owner == "context" and not self._may_be_in_context:
            self._look_in_contexts()
        self._is_context_owned, self._is_unowned = owner == "context", owner is None

    def _look_in_contexts(self) -> None:
        """Have each read look in the context first, for good."""
        Contexts.in_use = self._may_be_in_context = True
        # A cache that saw another thread read the default did not see what its context binds.
        self._default_source.is_outdated, self._default_source = True, DefaultOf(self)
        self._forget_reads()

    @property
    def owner(self) -> Literal["thread", "context"] | None:
        """The variable's owner: "thread", "context" or None. See the `owner` argument of `Var`."""
        return None if self._is_unowned else "context" if self._is_context_owned else "thread"

    @property
    def _watched(self) -> tuple[Variable[Any], ...]:
        return (self,)

    def _peek(self) -> Any:
        return read(self, report=False)

    def _read(self) -> Any:
        return read(self)

    @property
    def name(self) -> str:
        return self._name

    @property
    def propagate(self) -> bool:
        return self._propagate

    @property
    def value(self) -> T:
        """The current value, as `get()` returns it."""
        return Variable.get(self)

    @overload
    def get(self, /) -> T: ...
    @overload
    def get(self, fallback: D, /) -> T | D: ...
    def get(self, fallback: Any = _NO_FALLBACK, /) -> Any:
        """Return the current value.

        If no scope binds the variable and it has no default, return `fallback`, or raise
        `LookupError` if no fallback was given.
        """
        try:
            return local.values[self]
        except (AttributeError, KeyError):
            pass
        return _get_slowly(self, fallback)

    def scope(self, value: T) -> Scope:
        """Return a context manager, also usable as a decorator, that binds the variable to `value`.

        Raises `ValueError` if `value` is `UNSET`, and whatever `validate` raises.
        """
        if self._checked or value is UNSET:
            value = self._check(value)
        return computed_scope(None, None, ((self, value, False),))

    def set(self, value: T) -> None:
        """Change the current value without opening a scope.

        The change lasts until the innermost *boundary* ends. A boundary is a scope of this variable
        or of its `Config`, an entered snapshot, or an isolated generator, task or greenlet. Outside
        any boundary, the change lasts as long as the current thread or request; or, if the variable
        was declared with `set_globally=True`, it changes the default.

        Raises:
            ScopeError: Outside any boundary, a variable with no `owner` was set in an async task
                other than the loop's main task, or a variable that JAX follows was set in any other
                request. Use `scope` or `set_default` there.
            Exception: Whatever `scope(value)` would raise. Nothing changes then.
        """
        if self._is_ours:
            raise shared.not_settable_error(self.name)
        (self._assign if self._sets_globally else assign_all)({self: self._check(value)})

    def reset(self) -> None:
        """Undo the calls of `set` made since the innermost boundary began. See `set`."""
        if self._is_ours:
            raise shared.not_settable_error(self.name)
        (self._assign if self._sets_globally else assign_all)({self: UNSET})


@shared.stored
class FlagVariable(Variable[bool]):
    __slots__ = ()

    def __bool__(self) -> bool:
        return Variable.get(self)

    def scope(self, value: bool = True) -> Scope:
        """Return a context manager, also usable as a decorator, that binds the flag to `value`."""
        if self._checked or not isinstance(value, bool):
            value = self._check(value)
        return computed_scope(None, None, ((self, value, False),))


@shared.stored
class StackVariable(Variable[tuple[T, ...]]):
    __slots__ = ()

    def scope(self, value: Iterable[T]) -> Scope:
        """Return a scope in which the stack holds only the items of the sequence `value`."""
        return computed_scope(None, None, ((self, self._check(value), False),))

    if TYPE_CHECKING:

        def set(self, value: Iterable[T]) -> None: ...

    def push(self, item: T) -> Scope:
        """Return a context manager, also usable as a decorator, that pushes `item` on the stack."""
        if self._checked or item is UNSET:
            self._check((item,))
        return computed_scope(None, None, ((self, item, True),))

    @overload
    def top(self, /) -> T: ...
    @overload
    def top(self, fallback: D, /) -> T | D: ...
    def top(self, fallback: Any = _NO_FALLBACK, /) -> Any:
        """Return the most recently pushed item.

        If the stack is empty, return `fallback`, or raise `LookupError` if no fallback was given.
        """
        thread = current_thread()
        is_recorded: object
        if self._may_be_in_context:
            frame = current_frame()
            binding, is_recorded, level = (
                binding_in(frame.head, self),
                frame._audience,
                frame._level,
            )
        else:
            tracking = thread.top.tracking
            binding, is_recorded, level = thread.slots.get(self), tracking.recorded, tracking.level
        if binding and binding.pushed and (not is_recorded or binding.level >= level):
            return binding.value
        if items := Variable.get(self):
            return items[-1]
        if fallback is _NO_FALLBACK:
            raise shared.empty_stack_error(self.name)
        return fallback


@final
class DefaultOf:
    """A variable's default, as a source."""

    _is_polled = is_outdated = False

    def __init__(self, variable: Variable[Any]) -> None:
        self.variable = variable

    @property
    def name(self) -> str:
        return f"the default of {self.variable.name}"

    @property
    def _key(self) -> Callable[[Any], object] | None:
        return self.variable._key

    @property
    def _watched(self) -> tuple[Variable[Any], ...]:
        return (self.variable,) if self.variable._may_be_in_context else ()

    def _peek(self) -> Any:
        return object() if self.is_outdated else self.variable._default

    def _read(self) -> Any:
        default = self._peek()
        report(self, default)
        return default


def read(variable: Variable[Any], report: bool = True) -> Any:
    """Return the value in force, which may be UNSET, and tell any recordings."""
    if variable._may_be_in_context:
        return _read_in_context(variable, report)
    thread = current_thread()
    top, default = thread.top, variable._default
    binding = thread.slots.get(variable)
    value = default if binding is None else resolve(binding, default)
    if top.tracking.recorded:
        if report:
            tell(audience(), VariableRead(variable, binding, default))
    elif value is not UNSET and not thread.changing and thread.top is top:
        thread.values[variable] = value
        has_changed = variable._default is not default or variable._may_be_in_context
        if has_changed or thread.has_dropped_scopes:
            thread.values.pop(variable, None)
    return value


def _read_in_context(variable: Variable[Any], report: bool) -> Any:
    binding, default = binding_in(current_frame().head, variable), variable._default
    on_thread = current_thread().slots.get(variable)
    if report and is_recording():
        if variable._is_context_owned and not on_thread:
            tell(audience(), VariableRead(variable, binding, default))
        else:
            tell(audience(), ReadOfBoth(variable, binding, on_thread, default))
    return resolve(binding, resolve(on_thread, default))


def _get_slowly(variable: Variable[Any], fallback: Any) -> Any:
    value = read(variable)
    if value is not UNSET:
        return value
    if fallback is _NO_FALLBACK:
        raise shared.unset_error(variable.name)
    return fallback


def scope_of_dict(bindings: dict[Any, Any], /) -> Scope:
    """Return a scope that binds each variable to its value, once that is checked."""
    steps = []
    for variable, value in bindings.copy().items():
        if not isinstance(variable, Variable):
            raise shared.not_a_variable_error(variable)
        steps.append((variable, variable._check(value), False))
    return computed_scope(None, None, tuple(steps))


def reader(variable: Variable[T], module: str, name: str, doc: str) -> Callable[[], T]:
    """Return `variable.get` as a function of `module` with its own name and doc."""

    def function() -> Any:
        try:
            return local.values[variable]
        except (AttributeError, KeyError):
            pass
        return _get_slowly(variable, _NO_FALLBACK)

    return named(function, module, name, doc)


def named(function: Callable[[], T], module: str, name: str, doc: str) -> Callable[[], T]:
    function.__module__ = module
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def own_methods(cls: type, *names: str) -> None:
    """Make calls of inherited methods as fast on `cls` as on its base. Here they already are."""
