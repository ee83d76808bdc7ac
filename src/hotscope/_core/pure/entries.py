"""What a cache holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from .keys import Key, Selection, key_in_force
from .values import hash_value, same


class Call:
    """A call's arguments. `names` has the keywords of the last of `values`."""

    __slots__ = ("hash", "names", "values")

    def __init__(self, values: tuple[Any, ...], names: tuple[str, ...]) -> None:
        self.values = values
        self.names = names
        self.hash = hash_value(values[0] if len(values) == 1 else values)

    def matches(self, other: Call) -> bool:
        return self.names == other.names and same(self.values, other.values)


NO_ARGUMENTS = Call((), ())


@final
class CacheEntry:
    """A result, the key that it holds under, and the functions that each hit calls."""

    selection: Selection
    key: Key
    result: Any
    effects: tuple[Callable[[], object], ...]
    _call = NO_ARGUMENTS
    # From its first hit on, if plain arguments and the very same values are all that one needs:
    # the types of the former, and each variable with the latter.
    _types: tuple[type, ...] | None = None
    _bindings: tuple[tuple[Any, Any], ...] = ()
    # What the eviction policy keeps in it.
    _usage = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a CacheEntry comes from new_entry()")


def new_entry(
    selection: Selection, key: Key, result: Any, effects: tuple[Callable[[], object], ...], /
) -> CacheEntry:
    """Return an entry for a call without arguments."""
    entry = object.__new__(CacheEntry)
    entry.selection, entry.key, entry.result, entry.effects = selection, key, result, effects
    return entry


def holds(entry: CacheEntry, call: Call) -> bool:
    return entry._call.matches(call) and entry.key == key_in_force(entry.selection)
