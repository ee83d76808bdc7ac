"""Cache keys."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from hotscope._backend import core
from hotscope._equality import compares_as_tuple
from hotscope._variables import UNSET, Var


class ContextKey(core.Key):
    """The values that some variables had. Hashable, and equal to keys of the same values."""

    __slots__ = ()
    __module__ = "hotscope"

    def __new__(cls) -> ContextKey:
        raise TypeError("a ContextKey comes from KeyBuilder.key()")

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable. One that had no value gives `UNSET`."""
        return tuple((s.name, value) for s, value in zip(self._sources, self._values, strict=True))

    def diff(self, old: ContextKey) -> dict[str, tuple[Any, Any]]:
        """Map the name of each variable that differs to its value in `old` and in this key."""
        if not isinstance(old, ContextKey):
            raise TypeError(f"a ContextKey can be compared with another, not with {old!r}")
        before, after = old._by_name(), self._by_name()
        changes = {}
        for name in after | before:
            old_value, a = before.get(name, (UNSET, UNSET))
            new_value, b = after.get(name, (UNSET, UNSET))
            if not (a is b or (core.hash_value(a) == core.hash_value(b) and core.same(a, b))):
                changes[name] = old_value, new_value
        return changes

    def _by_name(self) -> dict[str, tuple[Any, Any]]:
        pairs = zip(self.items(), self._tokens, strict=True)
        return {name: (value, token) for (name, value), token in pairs}

    def __repr__(self) -> str:
        return f"<ContextKey {dict(self.items())!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ContextKey means nothing in another process; pickle its items()")


class KeyBuilder(core.KeyBuilderBase):
    """Makes `ContextKey`s from the values of `variables`."""

    __slots__ = ("__weakref__", "_lock")
    __module__ = "hotscope"

    def __init__(self, *variables: Var[Any]) -> None:
        self._lock = threading.RLock()
        self._selection = _strict_selection(variables)

    def add(self, variable: Var[Any]) -> None:
        """Include `variable` in later keys, if it is not in them yet."""
        with self._lock:
            self._selection = _strict_selection((*self._selection.sources, variable))

    def __repr__(self) -> str:
        return f"<KeyBuilder of {[variable.name for variable in self._selection.sources]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyBuilder, self._selection.sources

    if TYPE_CHECKING:

        def key(self) -> ContextKey: ...


core.own_methods(KeyBuilder, "key")


def _strict_selection(variables: Iterable[Var[Any]]) -> core.Selection:
    for variable in variables:
        if not isinstance(variable, core.Variable):
            raise TypeError(f"a key is made from variables, not from {variable!r}")
    unique = tuple(dict.fromkeys(variables))
    return core.Selection(unique, unique, ContextKey, _refuse_unhashable)


def _refuse_unhashable(variable: Var[Any], token: object, error: Exception) -> NoReturn:
    if not isinstance(error, TypeError):
        raise error
    raise TypeError(
        f"the value of {variable.name!r} cannot be part of a key ({error}); "
        "declare the variable with key= to say what to compare"
    ) from error


class _ByIdentity:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.value is other.value


def _use_identity(source: object, token: Any, error: Exception | None = None) -> object:
    if compares_as_tuple(token):
        return _ByIdentity(type(token)), *(_use_identity(source, item) for item in token)
    try:
        core.hash_value(token)
    except Exception:
        return _ByIdentity(token)
    return token


_selections: weakref.WeakValueDictionary[tuple[Any, ...], core.Selection]
_selections = weakref.WeakValueDictionary()


def selection_of(sources: Iterable[Any]) -> core.Selection:
    """Return the selection that caches share for what a call read. Any value works in it."""
    ordered = tuple(sorted(sources, key=lambda source: source.name))
    selection = _selections.get(ordered)
    if selection is None:
        groups = [(s,) if isinstance(s, core.Variable) else s.variables for s in ordered]
        watched = None if None in groups else tuple({v for group in groups for v in group})
        selection = core.Selection(ordered, watched, ContextKey, _use_identity)
        selection = _selections.setdefault(ordered, selection)
    return selection


def key_of_reads(reads: dict[Any, Any]) -> tuple[core.Selection, ContextKey]:
    selection = selection_of(reads)
    return selection, selection.key_of(tuple(map(reads.get, selection.sources)))
