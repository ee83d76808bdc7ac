"""The hit path of a trace cache. `hotscope._cache` fills these structures and empties them.

Their dicts have only ints and strs as keys, and tuples as buckets. So changing one runs none of
the user's code, and a lookup that does run some is not disturbed by a change.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any, final

from .keys import Key, Selection
from .store import is_recording
from .values import hash_value, same


@final
class CacheEntry:
    """A result, the key that it holds under, and the functions that each hit calls."""

    def __init__(
        self, selection: Selection, key: Key, result: Any, effects: tuple[Callable[[], object], ...]
    ) -> None:
        self.selection = selection
        self.key = key
        self.result = result
        self.effects = effects
        self.last_used = 0
        self.evicted = False


Tables = tuple[tuple[Selection, dict[int, tuple[CacheEntry, ...]]], ...]


@final
class Variants:
    """The entries for one set of arguments: for each selection, by the hash of their keys."""

    def __init__(self, values: tuple[Any, ...], names: tuple[str, ...]) -> None:
        self.values = values
        self.names = names
        self.tables: Tables = ()
        self.recent: CacheEntry | None = None


def _match(variants: Variants) -> CacheEntry | None:
    recent = variants.recent
    if recent is not None and recent.key == recent.selection.peek():
        return recent
    for selection, buckets in variants.tables:
        key = selection.peek()
        for entry in buckets.get(hash(key), ()):
            if entry.key == key:
                if not entry.evicted:
                    variants.recent = entry
                return entry
    return None


@final
class CacheTable:
    """The variants of one function, by the slot of their arguments."""

    def __init__(self) -> None:
        self.slots: dict[int | str, tuple[Variants, ...]] = {}
        self.hits = 0
        self.clock = 0

    def variants(
        self, slot: int | str, values: tuple[Any, ...], names: tuple[str, ...], /
    ) -> Variants | None:
        for variants in self.slots.get(slot, ()):
            if variants.names == names and same(variants.values, values):
                return variants
        return None

    def hit(
        self, slot: int | str, values: tuple[Any, ...], names: tuple[str, ...], /
    ) -> CacheEntry | None:
        """Return the entry that holds now, if any, with its reads and effects replayed."""
        variants = self.variants(slot, values, names)
        entry = None if variants is None else _match(variants)
        if entry is None or (is_recording() and entry.key != entry.selection.read()):
            return None
        self.hits += 1
        entry.last_used = self.clock = self.clock + 1
        for effect in entry.effects:
            effect()
        return entry


@final
class CachedFunction:
    """Looks a call up in `table`, or passes it to `miss(slot, values, names)`.

    `values` has all the arguments, and `names` the keywords of the last of them.
    """

    __slots__ = ("__dict__", "__weakref__", "_miss", "_table")

    def __init__(self, table: CacheTable, miss: Callable[[Any, Any, Any], Any]) -> None:
        self._table = table
        self._miss = miss

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values, names = (*args, *kwargs.values()), tuple(kwargs)
        is_own_slot = len(values) == 1 and type(values[0]) in (int, str)
        slot = values[0] if is_own_slot else hash_value(values)
        entry = self._table.hit(slot, values, names)
        return self._miss(slot, values, names) if entry is None else entry.result

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        name: str = self.__dict__["__qualname__"]
        return name
