"""Finding, storing and explaining the entries of one cached function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar, final

from hotscope._common import NO_ENTRY, upward
from hotscope._locks import RenewedLock

from .audiences import is_recording, report
from .entries import NO_ARGUMENTS, CacheEntry, Call, holds, key_in_force
from .flights import Flight, announce_landing, may_land
from .index import Index
from .keys import Key, KeyBuilderBase
from .variables import Variable

T = TypeVar("T")

_DEBUG = 10
_TRIVIAL = bool, int, float, str, type(None)
_LOCK_SECONDS = 1.0

# One lock for all caches leaves no order to get wrong. Of the user's code, only what the
# garbage collector finalizes can run under it.
_lock = RenewedLock()


def _exclusively(change: Callable[..., T], *args: Any) -> T:
    # On some versions an interrupt can come between `with` taking a lock and guarding its body.
    lock = _lock.current
    try:
        while not lock.acquire(timeout=_LOCK_SECONDS):
            if lock is _lock.current:
                _lock.renew()  # Its holder is stuck, and has left a state that works.
            lock = _lock.current
        return change(*args)
    finally:
        try:  # noqa: SIM105, since calling `suppress` would let an interrupt in
            lock.release()
        except RuntimeError:
            pass


@final
class Cache:
    """Keeps the `maxsize` entries that were used last.

    Each miss reads `dependencies`, and goes to `upward.log_miss` unless `log_levels` says that
    debugging is off. The public methods are for calls without arguments, which `specialize` makes.
    """

    def __init__(
        self,
        name: str,
        maxsize: int | None,
        dependencies: tuple[Any, ...],
    ) -> None:
        self.name = name
        self.hits = self.misses = 0
        self._maxsize = maxsize
        self.dependencies = dependencies
        self.log_levels: dict[int, bool] = {}
        self._index = Index()
        self._flights: dict[int, Flight] = {}
        self._stores = 0
        # Two keys stand for the text that compares them, which is slow to write.
        self._reason: str | tuple[Key, Key] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle copies a cached function that it cannot import, since it is a plain one.
        return Cache, (self.name, self._maxsize, self.dependencies)

    @property
    def size(self) -> int:
        return len(self._index.roll)

    def clear(self) -> None:
        released, self._index = self._index, Index()
        self.hits = self.misses = 0
        self._reason = None
        del released

    def explain(self) -> str | None:
        reason = self._reason
        return upward.describe_change(*reason) if isinstance(reason, tuple) else reason

    def recount_as_miss(self, reason: str, /) -> None:
        """Say that a call which was counted as a hit had to trace after all."""
        self.hits = max(self.hits - 1, 0)
        _count_miss(self, reason)

    def find(self) -> CacheEntry | None:
        """Return the entry that holds now, if any, with its reads and effects replayed."""
        return find(self, NO_ARGUMENTS)

    def claim(self, flight: Flight, /) -> CacheEntry | None:
        """Return an entry that another thread has just made, or count a miss.

        Either way, `land` must follow, once or more.
        """
        return claim(self, flight, -1)

    def land(self, flight: Flight) -> None:
        announce_landing(flight)
        _unlist(self, flight)
        if isinstance(flight._reason, tuple) and flight._reason is self._reason:
            _settle_reason(self, flight._reason)
        flight._reason = None

    def read_dependencies(self) -> None:
        for dependency in self.dependencies:
            sources = (dependency,)
            if isinstance(dependency, KeyBuilderBase):
                selection = dependency._selection
                sources = selection.sources
                report(selection._origin, len(sources), selection._origin.made_at)
            for source in sources:
                source._read()
                if isinstance(source, Variable):
                    source._default_source._read()  # what a plain thread would have seen

    def store(self, entry: CacheEntry, /) -> None:
        """Add `entry`, in place of one with the same arguments and key."""
        index = self._index
        for twin in index.twins(entry):
            if twin._call.matches(entry._call) and twin.key == entry.key:
                self.remove(twin)
        evicted = _exclusively(index.add, entry, self._maxsize)
        self._stores += 1
        for gone in evicted:
            _note_gone(self, gone.key)

    def remove(self, entry: CacheEntry, /) -> None:
        _exclusively(self._index.remove, entry)
        _note_gone(self, entry.key)


def find(cache: Cache, call: Call) -> CacheEntry | None:
    index = cache._index
    entry = guess = index.guess(call)
    if entry is None or not holds(entry, call):
        for entry in index.candidates(call):
            if entry is not guess and holds(entry, call):
                break
        else:
            return None
    if is_recording() and entry.key != entry.selection.read():
        return None
    cache.hits += 1
    index.touch(entry)
    for effect in entry.effects:
        effect()
    return entry


def claim(cache: Cache, flight: Flight, stores_seen: int) -> CacheEntry | None:
    call = flight._call
    while True:
        other = cache._flights.setdefault(call.hash, flight)
        if other is not flight and not may_land(other):
            _unlist(cache, other)
            continue
        has_landed = (
            other.thread != flight.thread
            and not sys.is_finalizing()
            and other._call.matches(call)
            and upward.wait_for(flight, other)
        )
        if cache._stores != stores_seen:
            stores_seen = cache._stores
            if (entry := find(cache, call)) is not None:
                return entry
        if not has_landed:
            break
    flight._reason = _reason_for_miss(cache._index, call)
    _count_miss(cache, flight._reason)
    return None


def _count_miss(cache: Cache, reason: str | tuple[Key, Key]) -> None:
    cache._reason = reason
    cache.misses += 1
    if cache.log_levels.get(_DEBUG) is not False and "logging" in sys.modules:
        upward.log_miss(cache)


def _unlist(cache: Cache, flight: Flight) -> None:
    if cache._flights.get(flight._call.hash) is flight:
        cache._flights.pop(flight._call.hash, None)


def _reason_for_miss(index: Index, call: Call) -> str | tuple[Key, Key]:
    for entry in index.likely_entries(call):
        if entry._call.matches(call) and (key := key_in_force(entry.selection)) is not None:
            return entry.key, key
    return NO_ENTRY


def _note_gone(cache: Cache, key: Key) -> None:
    reason = cache._reason
    if isinstance(reason, tuple) and (key is reason[0] or key is reason[1]):
        _settle_reason(cache, reason)


def _settle_reason(cache: Cache, reason: tuple[Key, Key]) -> None:
    """Put the reason into words, if it would otherwise keep values alive that no entry has."""
    if any(type(value) not in _TRIVIAL for key in reason for value in key._values):
        text = upward.describe_change(*reason)
        if cache._reason is reason:
            cache._reason = text
