"""`trace_cache(weak=True)`: a handle stands for the first argument, and removes its entries."""

from __future__ import annotations

import _weakref

from .. import core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Handle(_weakref.ref):  # type: ignore[type-arg]
    """Unlike a plain weak reference, it compares by identity."""

    __slots__ = ("address", "entries", "table")
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__

    address: int
    entries: dict[int, core.CacheEntry]
    table: Handles


class Handles:
    """Those of one cache. A core looks in `by_address`, and asks `handle_of` if that fails."""

    def __init__(self, cache: core.Cache) -> None:
        self.by_address: dict[int, Handle] = {}
        self._cache = cache
        self._by_entry: dict[int, Handle] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._cache,)

    def handle_of(self, arguments: tuple[Any, ...]) -> Handle:
        try:
            handle = Handle(arguments[0], _drop)
        except (IndexError, TypeError):
            problem = (
                f"a {type(arguments[0]).__name__} takes no weak reference" if arguments else ""
            )
            raise TypeError(
                f"{self._cache.name} is cached with weak=True, so it holds its first positional "
                f"argument weakly, but {problem or 'there is none'}"
            ) from None
        handle.address, handle.entries, handle.table = id(arguments[0]), {}, self
        if self.by_address.setdefault(handle.address, handle)() is not arguments[0]:
            self.by_address[handle.address] = handle  # An interrupt kept the old one from going.
        return self.by_address[handle.address]

    def note_stored(self, handle: Handle, entry: core.CacheEntry, displaced: Any) -> None:
        handle.entries[id(entry)], self._by_entry[id(entry)] = entry, handle
        for gone in displaced:
            if (its := self._by_entry.pop(id(gone), None)) is not None:
                its.entries.pop(id(gone), None)

    def clear(self) -> None:
        self._by_entry = {}
        for handle in list(self.by_address.values()):
            handle.entries = {}


def _drop(handle: Handle) -> None:
    table, entries, handle.entries = handle.table, handle.entries, {}
    if table.by_address.get(handle.address) is handle:
        del table.by_address[handle.address]
    for address, entry in entries.items():
        table._by_entry.pop(address, None)
        table._cache.remove(entry)


def is_held_weakly(thing: object) -> bool:
    """Return whether some cache has a handle on `thing`."""
    return any(type(reference) is Handle for reference in _weakref.getweakrefs(thing))
