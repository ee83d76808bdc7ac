"""What one call reads from outside. `hotscope._reads.recordings` explains it by an example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from hotscope._common import EVERYTHING, SHARED

from .audiences import audience, running_part, tell
from .keys import Key, Selection, selection_of
from .reads import Read
from .scopes import Scope, computed_scope, remove
from .store import Audience, Entry, current_thread


@final
class Recording:
    """Runs inside `with recording:`, and listens to the thread inside `with recording.scope():`.

    It is spoiled if one source gave two answers, since the result then belongs to no one context,
    or if its call set a variable beyond its own end.
    """

    level = 0
    outer: Audience = ()
    # The newest recording that runs directly inside this one.
    inner: Recording | None = None
    is_running = False
    is_spoiled = False
    _has_handed_up = False
    _entry: Entry | None = None

    def __init__(self) -> None:
        self._reads: dict[Any, Read] = {}
        self._effects: dict[Any, Read] = {}
        self._awaited: dict[Recording, None] = {}

    @property
    def pending(self) -> int:
        """How many recordings inside this one have yet to hand up what they read."""
        return sum(not inner._has_handed_up for inner in self._awaited.copy())

    def __enter__(self) -> None:
        if self.level:
            raise RuntimeError("a recording starts only once")
        start(self, audience())

    def __exit__(self, *exc_info: object) -> None:
        try:
            finish(self)
        finally:
            forget(self)

    def scope(self) -> Scope:
        return computed_scope("trace", None, self)

    def hand_up(self) -> None:
        """Tell the outer recordings what was read so far."""
        if self.outer:
            for read in (*self._reads.copy().values(), *self._effects.copy().values()):
                tell(self.outer, read)

    def key(self) -> tuple[Selection, Key]:
        """Return the sources that were read so far, in that order, and the key of their values."""
        reads = self._reads.copy()
        selection = selection_of(tuple(reads))
        return selection, selection.key_of(tuple([read.value for read in reads.values()]))

    def effects(self) -> tuple[Callable[[], object], ...]:
        return tuple(self._effects.copy())


def start(recording: Recording, outer: Audience) -> None:
    recording.level = current_thread().top.hearing.level + 1
    recording.outer = outer
    recording.is_running = True
    if outer:
        _await(outer, recording)
        if len(outer) == 1 and outer[0][1] == EVERYTHING:
            outer[0][0].inner = recording


def listen(recording: Recording) -> None:
    """As `scope()`, until `finish`."""
    recording._entry = entry = Entry()
    entry.steps = recording
    current_thread().apply((entry,))


def _await(members: Audience, inner: Recording) -> None:
    todo = list(members)
    for recording, hears in todo:
        if hears & SHARED:
            recording._awaited[inner] = None
            if not recording.is_running:
                todo += recording.outer


def finish(recording: Recording) -> bool:
    """Return whether a result may be kept on the reads. After an interrupt, call it again.

    If handing up fails, the outer recordings are left waiting for it, and keep no result.
    """
    recording.is_running = False
    if (entry := recording._entry) is not None:
        was_left, entry.closed = entry.closed, True
        if not remove(current_thread(), entry) and entry.suspended_by and not was_left:
            # A greenlet has carried the scope off, so reads may have been missed.
            recording._awaited[Recording()] = None
        recording._entry = None
    unfinished = [inner for inner in recording._awaited.copy() if not inner._has_handed_up]
    if (outer := recording.outer) and not recording._has_handed_up:
        recording.hand_up()
        for inner in unfinished:
            _await(outer, inner)
        recording._has_handed_up = True
        for member, _ in outer:
            member._awaited.pop(recording, None)
            if member.inner is recording:
                member.inner = None
        # Tasks that start tasks would otherwise keep every recording before them alive.
        recording.outer = running_part(outer)
    return not (unfinished or recording.is_spoiled)


def forget(recording: Recording) -> None:
    """A snapshot may keep the recording alive, but must not keep what it read."""
    recording._reads, recording._effects, recording._awaited = {}, {}, {}


def reads_of(recording: Recording) -> tuple[Read, ...]:
    return tuple(recording._reads.copy().values())
