"""What one call reads from outside. `hotscope._sources.recordings` explains it by an example."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any, final

from .. import shared
from ..shared import EVERYTHING, LATE_CONTEXTS, LATE_THREADS, SHARED, unwrapped_modules
from .audiences import audience
from .chain import Audience
from .frames import (
    ContextEntry,
    Contexts,
    context_unless_collecting,
    enter_context,
    leave_context,
    top_frame,
)
from .listeners import running_part, tell
from .reads import Read
from .scopes import check_for_open_scopes, remove
from .store import Entry, current_thread

_clock = itertools.count(1)


@final
class Recording:
    """Runs inside `with recording:`, and is told of a thread's reads inside a scope of it."""

    level = 0
    outer: Audience = ()
    is_running = False
    # A thread calls `hooks.announce_trace_state` when it starts or stops working for one of these.
    is_observing = False
    # The thread and the context that it began in. The latter is None where no other can run.
    thread: object = None
    context: Any = None
    # An outer recording on its thread began in another context.
    is_interleaved = False
    _first_reason: str | None = None
    _has_finished = _is_in_context = False
    _entry: Entry | None = None
    _context_entry: ContextEntry | None = None
    _started_at = _early_exits_seen = _unwrapped_count = 0
    _notes: Any = None

    # As the work of one miss, which other threads may wait for.
    is_finished = False
    # Nobody should wait for it any more: it has taken too long, or its thread is done with it.
    is_given_up = False
    _call: Any = None
    _reason: Any = None
    _forks = 0

    def __init__(self) -> None:
        self._reads: dict[Any, Read] = {}
        self._effects: dict[Any, Read] = {}
        self._inners: dict[Recording, None] = {}
        self._getter_calls: dict[Any, Any] = {}

    @property
    def why_uncacheable(self) -> str | None:
        """Why the result must not be cached, if it must not."""
        if self._first_reason is None and self.is_running:
            _check_for_new_modules(self)
        # One that began before contexts were in use does not listen to any.
        return self._first_reason or (
            None if self._is_in_context is Contexts.in_use else LATE_CONTEXTS
        )

    @property
    def notes(self) -> Any:
        """Its `shared.polling.Notes`."""
        if self._notes is None:
            fresh = shared.polling.Notes()
            self._notes = self._notes or fresh
        return self._notes

    def mark_uncacheable(self, reason: str, /) -> None:
        self._first_reason = self._first_reason or reason

    def call_when_finished(self, waker: Callable[[], object], /) -> None:
        vars(self).setdefault("_wakers", []).append(waker)
        if self.is_finished:
            wake_waiters(self)

    def inners(self) -> list[Recording]:
        """Return those inside this one that have yet to hand up what they read."""
        return list(self._inners.copy())

    def hand_up(self) -> None:
        """Tell the outer recordings what this one has read so far."""
        for read in (*self._reads.copy().values(), *self._effects.copy().values()):
            tell(self.outer, read)

    def __enter__(self) -> None:
        if self.level:
            raise RuntimeError("a recording starts only once")
        self.context = context_unless_collecting()
        start(self, audience())

    def __exit__(self, *exc_info: object) -> None:
        finish(self)
        forget(self)

    def values(self) -> dict[Any, Any]:
        """Return the sources that were read so far, in that order, with their values."""
        return {source: read.value for source, read in self._reads.copy().items()}

    def effects(self) -> tuple[Callable[[], object], ...]:
        return tuple(self._effects.copy())


def wake_waiters(recording: Recording) -> None:
    recording.is_finished = True
    wakers = vars(recording).get("_wakers")
    while wakers:
        try:
            waker = wakers.pop()
        except IndexError:
            break
        waker()


def tick() -> int:
    """Return a time that is later than the start of every recording so far."""
    return next(_clock)


def _count_unwrapped_modules() -> int:
    """First wrap those that have been imported."""
    for name in unwrapped_modules:
        if name in sys.modules:
            shared.workers.hear_workers()
            break
    return len(unwrapped_modules)


def _check_for_new_modules(recording: Recording) -> None:
    if _count_unwrapped_modules() != recording._unwrapped_count:
        recording.mark_uncacheable(LATE_THREADS)


def start(recording: Recording, outer: Audience) -> None:
    recording._unwrapped_count = _count_unwrapped_modules()
    thread = current_thread()
    recording.level = thread.top.tracking.level + 1
    if Contexts.in_use:
        recording._is_in_context = True
        recording.level = max(recording.level, top_frame()._level + 1)
    recording._started_at, recording._early_exits_seen = next(_clock), thread.early_exits
    recording.outer, recording.thread = outer, thread.identity
    if "greenlet" in sys.modules or (outer and any(member.context for member, _ in outer)):
        recording.context = context_unless_collecting()
        recording.is_interleaved = any(
            r.is_interleaved or (r.thread is thread.identity and r.context is not recording.context)
            for r, _ in outer
        )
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


def finish(recording: Recording) -> None:
    """Stop, and hand up. After an interrupt, call it again.

    If it never succeeds, the outer recordings still have this as an inner, and take its reads.
    """
    if recording._has_finished:
        return
    thread = current_thread()
    if (entry := recording._entry) is not None:
        if thread.top.entry is not entry or recording._context_entry is not None:
            check_for_open_scopes(thread, entry, recording._context_entry)
    if recording._context_entry is not None:
        leave_context(recording._context_entry)
        recording._context_entry = None
    if entry is not None:
        entry.closed = True
        if not remove(thread, entry) and entry.suspended_by:
            shared.recordings.mark_all_uncacheable([(recording, EVERYTHING)], shared.LOST_SCOPE)
        recording._entry = None
    if thread.early_exits != recording._early_exits_seen:
        shared.recordings.mark_uncacheable_after_early_exit()
    _check_for_new_modules(recording)
    if recording._inners:
        shared.recordings.catch_up(recording)
    recording.is_running = False
    if outer := recording.outer:
        recording.hand_up()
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
    recording._getter_calls, recording._notes = {}, None


def reads_of(recording: Recording) -> tuple[Read, ...]:
    return tuple(recording._reads.copy().values())
