"""Which entry a full cache gives up: the one that was used least recently.

This file is the whole policy, and csrc/cache/eviction.h is its twin. An interrupt may cut a change
short, so each step leaves a state that works.
"""

from __future__ import annotations

import heapq
import itertools

from .entries import CacheEntry

_clock = itertools.count(1)


class Eviction:
    def __init__(self) -> None:
        # A heap by time of use. A hit only stamps its entry, and `victim_lock_held` catches up.
        self._queue: list[tuple[int, int]] = []

    def add_lock_held(self, entry: CacheEntry) -> None:
        entry._usage = next(_clock)
        heapq.heappush(self._queue, (entry._usage, id(entry)))

    def note_hit(self, entry: CacheEntry) -> None:
        entry._usage = next(_clock)

    def victim_lock_held(self, entries: dict[int, CacheEntry]) -> CacheEntry | None:
        """Return the entry to give up next. `entries` has those that are still cached, by id."""
        if len(self._queue) > 2 * len(entries) + 8:
            self._queue = sorted([(entry._usage, id(entry)) for entry in entries.values()])
        queue = self._queue
        while queue:
            used_at, address = queue[0]
            if (entry := entries.get(address)) is None:
                heapq.heappop(queue)
            elif entry._usage != used_at:
                heapq.heapreplace(queue, (entry._usage, address))
            else:
                return entry
        return None
