"""What one call reads from outside. `hotscope._reads.recordings` explains it by an example."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, final

from hotscope._common import EVERYTHING, SHARED

from .audiences import audience, running_part, spoil_all, tell
from .chains import Audience
from .frames import ContextEntry, Contexts, enter_context, leave_context, top_frame
from .keys import Key, Selection, selection_of
from .reads import Read
from .scopes import Scope, computed_scope, remove
from .store import Entry, current_thread

_clock = itertools.count(1)


@final
class Recording:
    """Runs inside `with recording:`, and listens to the thread inside `with recording.scope():`.

    It is spoiled if one source gave two answers, since the result then belongs to no one context,
    or if its call set a variable beyond its own end.
    """

    level = 0
    outer: Audience = ()
    is_running = False
    # A thread calls `upward.announce_trace_state` when it starts or stops working for one of these.
    is_observing = False
    _has_finished = _was_spoiled = _is_in_context = False
    _entry: Entry | None = None
    _context_entry: ContextEntry | None = None
    _started_at = _uncoverings_seen = 0

    def __init__(self) -> None:
        self._reads: dict[Any, Read] = {}
        self._effects: dict[Any, Read] = {}
        # The recordings inside this one that have yet to hand up what they read.
        self._inners: dict[Recording, None] = {}

    @property
    def is_spoiled(self) -> bool:
        # One that began before contexts were in use does not listen to any.
        return self._was_spoiled or self._is_in_context is not Contexts.in_use

    def spoil(self) -> None:
        self._was_spoiled = True

    def __enter__(self) -> None:
        if self.level:
            raise RuntimeError("a recording starts only once")
        start(self, audience())

    def __exit__(self, *exc_info: object) -> None:
        finish(self)
        forget(self)

    def scope(self) -> Scope:
        return computed_scope("trace", None, self)

    def catch_up(self) -> None:
        """Take what the recordings that still run inside this one have read so far."""
        nest = dict(self._inners)
        todo = list(nest)
        for recording in todo:
            fresh = [inner for inner in recording._inners.copy() if inner not in nest]
            nest.update(dict.fromkeys(fresh))
            todo += fresh
        for recording in sorted(nest, key=lambda inner: -inner.level):
            _hand_up(recording)

    def key(self) -> tuple[Selection, Key]:
        """Return the sources that were read so far, in that order, and the key of their values."""
        reads = self._reads.copy()
        selection = selection_of(tuple(reads))
        return selection, selection.key_of(tuple([read.value for read in reads.values()]))

    def values(self) -> dict[Any, Any]:
        """Return the same as a dict, without calling any key function."""
        return {source: read.value for source, read in self._reads.copy().items()}

    def effects(self) -> tuple[Callable[[], object], ...]:
        return tuple(self._effects.copy())


def tick() -> int:
    """Return a time that is later than the start of every recording so far."""
    return next(_clock)


def start(recording: Recording, outer: Audience) -> None:
    thread = current_thread()
    recording.level = thread.top.hearing.level + 1
    if Contexts.in_use:
        recording._is_in_context = True
        recording.level = max(recording.level, top_frame()._level + 1)
    recording._started_at, recording._uncoverings_seen = next(_clock), thread.uncoverings
    recording.outer = outer
    recording.is_running = True
    if outer:
        _join(outer, recording)


def listen(recording: Recording) -> None:
    """As `scope()`, until `finish`."""
    recording._entry = entry = Entry()
    entry.steps = recording
    current_thread().apply((entry,))
    if recording._is_in_context:
        recording._context_entry = ContextEntry(recording)
        enter_context(recording._context_entry)


def _join(members: Audience, inner: Recording) -> None:
    todo = list(members)
    for recording, hears in todo:
        if hears & SHARED:
            recording._inners[inner] = None
            if not recording.is_running:
                todo += recording.outer


def _hand_up(recording: Recording) -> None:
    for read in (*recording._reads.copy().values(), *recording._effects.copy().values()):
        tell(recording.outer, read)


def finish(recording: Recording) -> None:
    """Stop, and hand up. After an interrupt, call it again.

    If it never succeeds, the outer recordings still have this as an inner, and take its reads.
    """
    if recording._has_finished:
        return
    thread = current_thread()
    if recording._context_entry is not None:
        leave_context(recording._context_entry)
        recording._context_entry = None
    if (entry := recording._entry) is not None:
        entry.closed = True
        if not remove(thread, entry) and entry.suspended_by:
            # A greenlet has carried the scope off, so reads may have been missed.
            spoil_all(((recording, EVERYTHING),))
        recording._entry = None
    if thread.uncoverings != recording._uncoverings_seen:
        spoil_all(audience())
    if recording._inners:
        recording.catch_up()
    recording.is_running = False
    if outer := recording.outer:
        _hand_up(recording)
        for inner in recording._inners.copy():
            _join(outer, inner)
        # Tasks that start tasks would otherwise keep every recording before them alive.
        recording.outer = running_part(outer)
        for member, _ in (*outer, *recording.outer):
            member._inners.pop(recording, None)
    recording._has_finished = True


def forget(recording: Recording) -> None:
    """A snapshot may keep the recording alive, but must not keep what it read."""
    recording._reads, recording._effects, recording._inners = {}, {}, {}


def reads_of(recording: Recording) -> tuple[Read, ...]:
    return tuple(recording._reads.copy().values())
