"""Reading variables, and making scopes from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import Any, Generic, TypeVar, overload

from hotscope import _common
from hotscope._common import UNSET, resolve, upward

from .scopes import Scope, computed_scope
from .store import Binding, Defaults, all_threads, current_thread, is_recording, local

T = TypeVar("T")
D = TypeVar("D")
V = TypeVar("V", bound="Variable[Any]")

_NO_FALLBACK: Any = object()


class Variable(Generic[T]):
    """The base of `Var`, which supplies `_check`."""

    __slots__ = ("_binds_recordings", "_checked", "_default", "_key", "_name", "_propagate")

    _name: str
    _propagate: bool
    _default: Any
    _binds_recordings: bool
    # Whether every value must go through `_check`.
    _checked: bool
    _key: Callable[[Any], object] | None
    _check: Callable[[Any], Any]

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        # Subclasses name their parameters in strings, so as not to import `typing`.
        return GenericAlias(cls, item)

    @classmethod
    def _allocate(cls: type[V], name: str, propagate: bool) -> V:
        variable = object.__new__(cls)
        variable._name = str(name)
        variable._propagate = propagate
        variable._binds_recordings = variable._checked = False
        variable._key = None
        return variable

    def _activate(self) -> None:
        """Give the variable a place in the store, for good."""
        self._default = UNSET

    def _get_default(self) -> Any:
        return self._default

    def _swap_default(self, value: Any) -> Any:
        previous, self._default = self._default, value
        Defaults.version = object()
        for thread in all_threads():
            thread.values.pop(self, None)
        current_thread().forget_memos((self,))
        return previous

    @property
    def name(self) -> str:
        return self._name

    @property
    def propagate(self) -> bool:
        return self._propagate

    @property
    def value(self) -> T:
        """The value in force on this thread."""
        return self.get()

    @overload
    def get(self, /) -> T: ...
    @overload
    def get(self, fallback: D, /) -> T | D: ...
    def get(self, fallback: Any = _NO_FALLBACK, /) -> Any:
        """Return the value in force on this thread; if there is none, `fallback` or LookupError."""
        try:
            return local.values[self]
        except (AttributeError, KeyError):
            pass
        return _get_slowly(self, fallback)

    def scope(self, value: T) -> Scope:
        """Return a scope, or decorator, that binds this variable to `value`."""
        if self._checked or value is UNSET:
            value = self._check(value)
        return computed_scope(None, None, ((self, value, False),))


class FlagVariable(Variable[bool]):
    __slots__ = ()

    def scope(self, value: bool = True) -> Scope:
        """Return a scope, or decorator, that binds this flag to `value`."""
        if self._checked or not isinstance(value, bool):
            value = self._check(value)
        return computed_scope(None, None, ((self, value, False),))


class StackVariable(Variable[tuple[T, ...]]):
    __slots__ = ()

    def scope(self, value: Iterable[T]) -> Scope:
        """Return a scope, or decorator, that replaces this stack with the items of `value`."""
        return computed_scope(None, None, ((self, self._check(value), False),))

    def push(self, item: T) -> Scope:
        """Return a scope, or decorator, that puts `item` on top of this stack."""
        if self._checked:
            self._check((item,))
        return computed_scope(None, None, ((self, item, True),))

    @overload
    def top(self, /) -> T: ...
    @overload
    def top(self, fallback: D, /) -> T | D: ...
    def top(self, fallback: Any = _NO_FALLBACK, /) -> Any:
        """Return the newest item; if there is none, `fallback` or LookupError."""
        thread = current_thread()
        binding = thread.slots.get(self)
        if binding and binding.pushed and not thread.top.recorded:
            return binding.value
        if items := self.get():
            return items[-1]
        if fallback is _NO_FALLBACK:
            raise _common.empty_stack_error(self.name)
        return fallback


def read(variable: Variable[Any], report: bool = True) -> Any:
    """Return the value in force, which may be UNSET, and tell any recordings."""
    thread = current_thread()
    top, default = thread.top, variable._default
    binding = thread.slots.get(variable)
    value = default if binding is None else resolve(binding, default)
    if top.recorded:
        if report and is_recording():
            upward.report_read(variable, binding, default)
    elif value is not UNSET and not thread.changing and thread.top is top:
        thread.values[variable] = value
        if variable._default is not default:
            thread.values.pop(variable, None)
    return value


def _get_slowly(variable: Variable[Any], fallback: Any) -> Any:
    value = read(variable)
    if value is not UNSET:
        return value
    if fallback is _NO_FALLBACK:
        raise _common.unset_error(variable.name)
    return fallback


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


def binding_of(variable: Variable[Any], /) -> Binding | None:
    """Return the newest binding of `variable` on this thread, and tell nobody."""
    return current_thread().slots.get(variable)


def own_methods(cls: type, *names: str) -> None:
    """Make calls of inherited methods as fast on `cls` as on its base. Here they already are."""


def _internal_variable(name: str, propagate: bool) -> Variable[Any]:
    variable: Variable[Any] = Variable._allocate(name, propagate)
    variable._activate()
    variable._binds_recordings = True
    return variable


# These bind the recordings that listen to reads, one in each chain.
RECORDING = _internal_variable("<recording>", True)
LOCAL_RECORDING = _internal_variable("<local recording>", False)
