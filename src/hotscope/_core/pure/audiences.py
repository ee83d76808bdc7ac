"""Finding the recordings that listen here."""

from __future__ import annotations

from typing import Any

from ..shared import CONTEXT, EFFECTS, SHARED
from .chain import Audience, StoredVariable, limited
from .frames import Contexts, current_frame
from .listeners import running_part, tell
from .reads import BoundRead, Outside, Read, SharedRead, beneath_pushes
from .store import current_thread


def audience() -> Audience:
    """Return the nearest recordings that listen here, each with what it hears.

    The bindings of a context are heard of only by the recordings that listen to that context.
    """
    threads = _audience_on_thread()
    if not Contexts.in_use or (frame := current_frame())._audience == threads:
        return threads
    frame._audience = running_part(frame._audience)
    return running_part((*limited(frame._audience, CONTEXT | SHARED), *limited(threads, ~CONTEXT)))


def _audience_on_thread() -> Audience:
    tracking = current_thread().top.tracking
    members = tracking.audience
    if not members or (len(members) == 1 and members[0][0].is_running):
        return members
    members = running_part(members)
    if not any(hears & SHARED for _, hears in members):
        # A recording that has ended never runs again, so reads can take the fast path.
        tracking.recorded = False
    return members


def is_recording() -> bool:
    """Return whether reads on this thread, or in its context, may have to be reported."""
    is_recorded = current_thread().top.tracking.recorded
    return is_recorded or (Contexts.in_use and bool(current_frame()._audience))


def is_observed() -> bool:
    """Return whether this thread works for a recording that `is_observing`."""
    return current_thread().top.tracking.observed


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
        level = current_frame()._level if kind == CONTEXT else current_thread().top.tracking.level
        tell(audience(), BoundRead(source, outside, level, kind))


def replay_on_hits(stack: StoredVariable, effect: Any, /) -> None:
    """Have cache hits call `effect`, which acts on the items that their callers put on `stack`."""
    base = beneath_pushes(current_thread().slots.get(stack), 0)
    tell(audience(), Read(effect, None, 0 if base is None else base.level, EFFECTS))
