"""Finding, storing and explaining the entries of one cached function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar, final

from .. import shared
from ..shared import NO_ENTRY
from ..shared.locks import RenewedLock
from .audiences import is_recording
from .entries import NO_ARGUMENTS, CacheEntry, Call, holds
from .frames import watch_collections
from .index import Index
from .keys import key_in_force
from .recordings import Recording, wake_waiters
from .store import current_thread
from .values import SIMPLE

T = TypeVar("T")

_DEBUG = 10
_LOCK_SECONDS = 1.0
_RECENT_ENTRIES = 8

# One lock for all caches leaves no order to get wrong. Of the user's code, only what the
# garbage collector finalizes can run under it.
_lock = RenewedLock()
_forks: list[None] = []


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

    Each miss calls `_depend()` of `dependencies`, and is logged unless `log_levels` says that
    debugging is off. The public methods are for calls without arguments, which `specialize` makes.
    Given `parameters`, a key stands for the arguments, and they explain a miss for a new one.
    """

    def __init__(
        self,
        name: str,
        maxsize: int | None,
        dependencies: tuple[Any, ...],
        parameters: Any = None,
    ) -> None:
        watch_collections()  # before a finalizer can miss
        self.name = name
        self.parameters = parameters
        self.hits = self.misses = 0
        self._maxsize = maxsize
        self.dependencies = dependencies
        self.log_levels: dict[int, bool] = {}
        # What `shared.polling` remembers of the misses that got two answers to one read.
        self.disputes: dict[int, set[int]] = {}
        self._index = Index()
        self._misses_running: dict[int, Recording] = {}
        self._stores = 0
        self._reason: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle copies a cached function that it cannot import, since it is a plain one.
        return Cache, (self.name, self._maxsize, self.dependencies, self.parameters)

    @property
    def size(self) -> int:
        return len(self._index.entries)

    def clear(self) -> None:
        released, self._index = self._index, Index()
        self.hits = self.misses = 0
        self._reason = None
        self.disputes.clear()
        del released

    def explain(self) -> str | None:
        text: str | None = shared.reasons.explain(self._reason)
        return text

    def set_reason(self, reason: object, /) -> None:
        self._reason = reason
        if self.log_levels.get(_DEBUG) is not False and "logging" in sys.modules:
            shared.reasons.log_miss(self, reason)

    def recount(self, reason: str, hits: int, /) -> None:
        """Count a miss that `claim` did not, in place of that many hits."""
        self.hits = max(self.hits - hits, 0)
        self.misses += 1
        self.set_reason(reason)

    def find(self) -> CacheEntry | None:
        """Return the entry that holds now, if any, with its reads and effects replayed."""
        return find(self, NO_ARGUMENTS)

    def claim(self, recording: Recording, /) -> CacheEntry | None:
        """Return an entry that another thread has just made, or count a miss.

        Either way, `finish` must follow, once or more.
        """
        recording._call = NO_ARGUMENTS
        return claim(self, recording, -1)

    def finish(self, recording: Recording, /) -> None:
        wake_waiters(recording)
        _unlist(self, recording)

    def store(self, entry: CacheEntry, /) -> None:
        """Add `entry`, in place of one with the same arguments and key."""
        if self._maxsize == 0:
            return
        index = self._index
        for other in index.collisions(entry):
            if other._call.matches(entry._call) and other.key == entry.key:
                self.remove(other)
        _exclusively(index.add_lock_held, entry, self._maxsize)
        self._stores += 1
        if entry.selection.is_polled:
            shared.keys.tie(entry.key, entry, self)

    def remove(self, entry: CacheEntry, /) -> None:
        _exclusively(self._index.remove_lock_held, entry)


def find(cache: Cache, call: Call) -> CacheEntry | None:
    index = cache._index
    entry = guess = index.guess(call.hash)
    if entry is None and call.hash not in index:
        return None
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
    if entry._types is None and entry.selection.is_variables:
        _prepare_quick_hits(entry)
    for effect in entry.effects:
        effect()
    return entry


def _prepare_quick_hits(entry: CacheEntry) -> None:
    key, types = entry.key, tuple(map(type, entry._call.values))
    if not (entry.effects or key._functions or entry._call.names):
        entry._bindings = tuple(zip(key._sources, key._values, strict=True))
        entry._types = types if SIMPLE.issuperset(map(id, types)) else None


def find_quickly(cache: Cache, args: tuple[Any, ...]) -> CacheEntry | None:
    """As `find`, for ints, strings and the like. None may also mean that it cannot tell."""
    types = (type(args[0]),) if len(args) == 1 else tuple(map(type, args))
    for cls in types:
        if id(cls) not in SIMPLE:
            return None
    index = cache._index
    entry = index.guess(hash(args[0]) if len(args) == 1 else hash(tuple(map(hash, args))))
    if entry is None or entry._types != types or entry._call.values != args:
        return None
    known = current_thread().values  # which is empty while a recording listens
    for variable, value in entry._bindings:
        if known.get(variable, known) is not value:
            if is_recording() or variable._peek() is not value:
                return None
    cache.hits += 1
    index.touch(entry)
    return entry


def claim(cache: Cache, recording: Recording, stores_seen: int) -> CacheEntry | None:
    call = recording._call
    recording.thread, recording._forks = current_thread().identity, len(_forks)
    other = _register(cache, recording)
    if other.thread != recording.thread and not sys.is_finalizing() and other._call.matches(call):
        shared.waiting.wait_for(other, recording.thread)
        _register(cache, recording)
    if cache._stores != stores_seen and (entry := find(cache, call)) is not None:
        return entry
    recording._reason = _reason_for_miss(cache, call)
    cache.misses += 1
    cache.set_reason(recording._reason)
    return None


def _may_finish(recording: Recording) -> bool:
    return recording._forks == len(_forks) and not (recording.is_given_up or recording.is_finished)


def note_fork() -> None:
    """Call in the child of a fork, where the misses of other threads will never end."""
    _forks.append(None)


def _register(cache: Cache, recording: Recording) -> Recording:
    """List `recording`, or return the one that is already working on its arguments."""
    while cache._maxsize != 0:
        other = cache._misses_running.setdefault(recording._call.hash, recording)
        if other is recording or _may_finish(other):
            return other
        _unlist(cache, other)
    return recording


def _unlist(cache: Cache, recording: Recording) -> None:
    if recording._call and cache._misses_running.get(recording._call.hash) is recording:
        cache._misses_running.pop(recording._call.hash, None)


def _reason_for_miss(cache: Cache, call: Call) -> object:
    index = cache._index
    if (guess := index.guess(call.hash)) is not None:
        for entry in (guess, *index.collisions(guess)):
            if entry._call.matches(call) and (key := key_in_force(entry.selection)) is not None:
                return shared.reasons.Change(entry.key, key)
    if cache.parameters is None:
        return NO_ENTRY
    recent = _exclusively(index.newest_lock_held, _RECENT_ENTRIES)
    return cache.parameters.reason_for_miss(call.values, *[e._call.values for e in recent])
