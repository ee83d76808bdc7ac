"""Telling a read to the recordings that listen to a thread."""

from __future__ import annotations

from typing import Any

from hotscope._common import CONTEXT, EFFECTS, EVERYTHING, SHARED

from .chains import Audience, StoredVariable, limited
from .frames import Contexts, current_frame
from .reads import BoundRead, Outside, Read, SharedRead, beneath_pushes
from .store import current_thread
from .values import same


def running_part(audience: Audience) -> Audience:
    """Replace each recording that has ended with its outer ones, and list each only once."""
    members: dict[Any, int] = {}
    todo = list(audience)
    for recording, hears in todo:
        if recording.is_running:
            members[recording] = members.get(recording, 0) | hears
        else:
            todo += [(outer, hears & its) for outer, its in recording.outer if hears & its]
    return tuple(members.items())


def audience() -> Audience:
    """Return the nearest recordings that listen here, each with what it hears.

    The bindings of a context are heard of only by the recordings that listen to that context.
    """
    threads = _threads_audience()
    if not Contexts.in_use or (frame := current_frame())._audience == threads:
        return threads
    frame._audience = running_part(frame._audience)
    return running_part((*limited(frame._audience, CONTEXT | SHARED), *limited(threads, ~CONTEXT)))


def _threads_audience() -> Audience:
    hearing = current_thread().top.hearing
    members = hearing.audience
    if not members or (len(members) == 1 and members[0][0].is_running):
        return members
    members = running_part(members)
    if not any(hears & SHARED for _, hears in members):
        # A recording that has ended never runs again, so reads can take the fast path.
        hearing.recorded = False
    return members


def tell(members: Audience, read: Read) -> None:
    todo = [(members, read)]
    for members, read in todo:
        for recording, hears in members:
            if not hears & read.kind:
                parts = tuple(read.defaults()) if hears & SHARED else ()
            elif read.level >= recording.level:
                parts = read.parts_outside(recording.level)
            elif _keep(recording, read):
                continue
            else:
                todo.append((recording.outer, read))
                continue
            for part in parts:
                tell(((recording, EVERYTHING),), part)


def _keep(recording: Any, read: Read) -> bool:
    """Return False if the outer recordings must be told instead."""
    if read.made_at > recording._started_at and id(recording) in read.source.makers:
        return True
    if not recording.is_running:
        return False
    if read.kind == EFFECTS:
        if recording._effects.setdefault(read.source, read).level > read.level:
            recording._effects[read.source] = read
        return bool(recording.is_running)
    earlier = recording._reads.setdefault(read.source, read)
    if earlier is read or (earlier.level == read.level and same(earlier.value, read.value)):
        return bool(recording.is_running)
    if read.kind == SHARED and read.source._watched is None:
        return True  # An external, which the call may have changed for itself.
    recording.spoil()
    return False


def spoil_all(members: Audience) -> None:
    """For recordings that have missed reads, and so have all those around them."""
    todo = [recording for recording, _ in members]
    for recording in todo:
        recording.spoil()
        todo += [outer for outer, _ in recording.outer if outer not in todo]


def is_recording() -> bool:
    """Return whether reads on this thread, or in its context, may have to be reported."""
    is_heard = current_thread().top.hearing.recorded
    return is_heard or (Contexts.in_use and bool(current_frame()._audience))


def is_observed() -> bool:
    """Return whether this thread works for a recording that `is_observing`."""
    return current_thread().top.hearing.observed


def report(source: Any, value: Any, made_at: int = 0, /) -> None:
    """Tell recordings that `source`, which is the same on all threads, had `value`.

    Those among `source.makers` that were running at the `tick()` of `made_at` do not hear of it.
    """
    if is_recording():
        read = SharedRead(source, value)
        read.made_at = made_at
        tell(audience(), read)


def report_bound(source: Any, outside: Outside, kind: int, /) -> None:
    """Tell recordings of a read of `source`, which draws on any bindings of `kind`."""
    if is_recording():
        level = current_frame()._level if kind == CONTEXT else current_thread().top.hearing.level
        tell(audience(), BoundRead(source, outside, level, kind))


def replay_on_hits(stack: StoredVariable, effect: Any, /) -> None:
    """Have cache hits call `effect`, which acts on the items that their callers put on `stack`."""
    base = beneath_pushes(current_thread().slots.get(stack), 0)
    tell(audience(), Read(effect, None, 0 if base is None else base.level, EFFECTS))
