"""What `trace_cache` and `specialize` share: misses, storing, eviction and explanations."""

from __future__ import annotations

import functools
import heapq
import itertools
import logging
import os
import reprlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from hotscope._backend import core
from hotscope._carry.decorators import runs_in_steps
from hotscope._reads.recordings import Effect, Recording, default_of
from hotscope._variables import UNSET, Var

from .flights import Flight
from .keys import KeyBuilder, key_of_reads

_logger = logging.getLogger("hotscope")
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120

# One lock for all caches leaves no order to get wrong. Of the user's code, only what the
# garbage collector finalizes can run under it.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)

Dependency: TypeAlias = "Var[Any] | KeyBuilder"


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int | None
    currsize: int


class Call(NamedTuple):
    """A call's arguments. `names` has the keywords of the last of `values`."""

    slot: int | str
    values: tuple[Any, ...]
    names: tuple[str, ...]


class Settings(NamedTuple):
    maxsize: int | None
    depends_on: tuple[Dependency, ...]


def checked_settings(maxsize: int | None, depends_on: Iterable[Dependency]) -> Settings:
    if maxsize is not None and (not isinstance(maxsize, int) or isinstance(maxsize, bool)):
        raise TypeError(f"maxsize must be an int or None, not {maxsize!r}")
    if maxsize is not None and maxsize < 0:
        raise ValueError(f"maxsize must not be negative, not {maxsize}")
    if not isinstance(depends_on, Iterable):
        raise TypeError(f"depends_on must be a list, not {depends_on!r}")
    dependencies = tuple(depends_on)
    for dependency in dependencies:
        if not isinstance(dependency, (core.Variable, core.KeyBuilderBase)):
            raise TypeError(f"depends_on takes variables and KeyBuilders, not {dependency!r}")
    return Settings(maxsize, dependencies)


def new_entry(
    result: object, recording: Recording, earlier_effects: Iterable[Effect] = ()
) -> core.CacheEntry:
    effects = tuple(dict.fromkeys((*earlier_effects, *recording.effects.copy())))
    selection, key = key_of_reads(recording.reads.copy())
    return core.CacheEntry(selection, key, result, effects)


class Cache:
    """Owns a `core.CacheTable`, and keeps its most recently used entries."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.table = core.CacheTable()
        self._name = name
        self._settings = settings
        self._is_storing = False
        self._misses = 0
        self._last_reason: str | None = None
        self._flights: dict[int | str, Flight] = {}
        self._homes: dict[core.CacheEntry, tuple[int | str, core.Variants]] = {}
        # A hit only stamps its entry. Eviction finds stale stamps here, and corrects them.
        self._by_age: list[tuple[int, int, core.CacheEntry]] = []
        self._tiebreak = itertools.count()

    def cache_info(self) -> CacheInfo:
        """Return the hits, misses, maxsize and current size. The size counts every variant."""
        return CacheInfo(self.table.hits, self._misses, self._settings.maxsize, len(self._homes))

    def cache_clear(self) -> None:
        """Drop every entry, and reset the statistics."""
        with _lock:
            released = [self.remove(entry) for entry in list(self._homes)], self._by_age
            self._by_age = []
            self.table.hits = self._misses = 0
            self._last_reason = None
        del released

    def explain(self) -> str | None:
        """Return why the last miss happened, or `None` if there was none."""
        return self._last_reason

    def expose_on(self, wrapper: Any, function: Callable[..., Any]) -> Any:
        """Make `wrapper` look like `function`, and give it the methods above."""
        functools.update_wrapper(wrapper, function, updated=())
        for name in ("cache_info", "cache_clear", "explain"):
            setattr(wrapper, name, getattr(self, name))
        return wrapper

    def read_dependencies(self) -> None:
        for dependency in self._settings.depends_on:
            if isinstance(dependency, core.KeyBuilderBase):
                variables = dependency._selection.sources
            else:
                variables = (dependency,)
            for variable in variables:
                variable.get(UNSET)
                default_of(variable).read()  # what a plain thread would have seen

    def claim(self, call: Call, flight: Flight) -> core.CacheEntry | None:
        """Return an entry that another thread has just made, or count a miss.

        Either way, `release` must follow, once or more.
        """
        while True:
            other = self._flights.setdefault(call.slot, flight)
            landed = other is not flight and flight.wait_for(other)
            if (entry := self.table.hit(*call)) is not None:
                return entry
            if not landed:
                break
        reason = self._reason_for_miss(call)
        with _lock:
            self._misses += 1
            self._last_reason = reason
        _logger.debug("%s: %s", self._name, reason)
        return None

    def release(self, call: Call, flight: Flight) -> None:
        if self._flights.get(call.slot) is flight:
            del self._flights[call.slot]
        flight.land()

    def _reason_for_miss(self, call: Call) -> str:
        variants = self.table.variants(*call)
        entry = None if variants is None else variants.recent or _any_entry(variants)
        if entry is None:
            return "no entry for these arguments"
        changes = entry.selection.peek().diff(entry.key)
        lines = (f"{name}: {_describe(a)} -> {_describe(b)}" for name, (a, b) in changes.items())
        return ", ".join(lines) or "a value no longer compares equal to itself"

    def store(self, call: Call, entry: core.CacheEntry) -> None:
        """Add `entry`, in place of one with the same arguments and key."""
        # Comparing runs the user's code, so it comes before the lock. If the table changes
        # meanwhile we compare again, though not for ever: the comparison may be the cause.
        for _ in range(3):
            neighbours = self.table.slots.get(call.slot)
            variants = self.table.variants(*call) or core.Variants(call.values, call.names)
            bucket = dict(variants.tables).get(entry.selection, {}).get(hash(entry.key), ())
            twins = [twin for twin in bucket if twin.key == entry.key]
            with _lock:
                if self.table.slots.get(call.slot) is not neighbours:
                    continue
                if self._is_storing:
                    return  # A finalizer has interrupted another store.
                try:
                    self._is_storing = True
                    released = [*map(self.remove, twins), self._add(call.slot, variants, entry)]
                finally:
                    self._is_storing = False
            del released
            return

    def _add(self, slot: int | str, variants: core.Variants, entry: core.CacheEntry) -> object:
        """Like `remove`, this returns what left the cache, for release after the lock."""
        _link(self.table.slots, slot, variants)
        tables = dict(variants.tables)
        _link(tables.setdefault(entry.selection, {}), hash(entry.key), entry)
        variants.tables, variants.recent = tuple(tables.items()), entry
        entry.last_used = self.table.clock = self.table.clock + 1
        self._homes[entry] = slot, variants
        if self._settings.maxsize is None:
            return None
        self._enqueue(entry)
        return self._evict(self._settings.maxsize)

    def remove(self, entry: core.CacheEntry) -> object:
        """Return what left the cache, whose finalizers must not run under the lock."""
        with _lock:
            if entry not in self._homes:
                return None
            slot, variants = self._homes.pop(entry)
            entry.evicted = True
            _unlink(dict(variants.tables).get(entry.selection, {}), hash(entry.key), entry)
            variants.tables = tuple(table for table in variants.tables if table[1])
            if variants.recent is entry:
                variants.recent = None
            if not variants.tables:
                _unlink(self.table.slots, slot, variants)
        return entry, variants

    def _enqueue(self, entry: core.CacheEntry) -> None:
        heapq.heappush(self._by_age, (entry.last_used, next(self._tiebreak), entry))

    def _evict(self, maxsize: int) -> list[object]:
        released: list[object] = []
        if len(self._by_age) > len(self._homes):
            released.append(self._by_age)
            self._by_age = sorted(item for item in self._by_age if not item[2].evicted)
        while len(self._homes) > maxsize and self._by_age:
            stamp, _, entry = heapq.heappop(self._by_age)
            if stamp == entry.last_used:
                released.append(self.remove(entry))
            else:
                self._enqueue(entry)
        return released


def _describe(value: object) -> str:
    try:
        return _brief.repr(value)
    except Exception:
        return object.__repr__(value)


def _any_entry(variants: core.Variants) -> core.CacheEntry | None:
    with _lock:
        return next((b[0] for _, buckets in variants.tables for b in buckets.values()), None)


def _link(buckets: dict[Any, tuple[Any, ...]], slot: object, item: object) -> None:
    if item not in (bucket := buckets.get(slot, ())):
        buckets[slot] = (*bucket, item)


def _unlink(buckets: dict[Any, tuple[Any, ...]], slot: object, item: object) -> None:
    if rest := tuple(other for other in buckets.get(slot, ()) if other is not item):
        buckets[slot] = rest
    else:
        buckets.pop(slot, None)


def check_function(decorator: str, function: Callable[..., Any]) -> str:
    """Refuse what cannot be cached, and return a name for the rest."""
    name = getattr(function, "__qualname__", None) or repr(function)
    if not callable(function):
        raise TypeError(f"{decorator} decorates functions, not {name}")
    if runs_in_steps(function):
        raise TypeError(
            f"{decorator} cannot take {name}: a generator or coroutine reads after its call returns"
        )
    return name
