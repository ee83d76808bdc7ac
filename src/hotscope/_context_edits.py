"""Changes to what a `contextvars` context has bound, other than at the top. Both cores use these.

One `ContextVar` holds an immutable list of *frames*. Each applies one entry, a scope or a set,
and names its *owner*, the context that applied it. A task starts with its creator's list:

    set b = 3       the task's        the task may leave or replace these two,
    scope a = 2     the task's
    scope a = 1     its creator's     and keeps this one after its creator has left it

A change is worked out on the side and committed in one step, or tried again if a finalizer or a
signal handler got there first. A set follows its boundary's entry, as csrc/set.h draws.

asgiref copies a worker's variables back to its caller, which may thus find another's frames above
its own. So all from a context's oldest frame upward counts as that context's.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ._backend import core
from ._common import UNSET, origin_of_set, upward

T = TypeVar("T")
Entries = list[core.ContextEntry]


def prepare_contexts() -> None:
    """Call before a variable comes to belong to contexts."""
    if sys.version_info < (3, 12) and core.collection_callback not in gc.callbacks:
        gc.callbacks.append(core.collection_callback)
    # A finalizer may need these at shutdown, when nothing can be imported any more.
    for needed in _FOR_THE_CORES:
        getattr(upward, needed.__name__)


def is_open_here(entry: core.ContextEntry) -> bool:
    return any(frame.entry is entry for frame in _own_frames(core.top_frame()))


def leave_in_context(entry: core.ContextEntry | None) -> None:
    """Take out `entry` and its sets, if this context has it. None stands for the bottom."""

    def leave(entries: Entries) -> bool:
        if entry is not None and entry not in entries:
            return False
        start = 0 if entry is None else entries.index(entry)
        end = start + (entry is not None)
        while end < len(entries) and entries[end].is_set:
            end += 1
        del entries[start:end]
        return True

    if _edit(leave) and entry is not None:
        entry.closed = True


def lift_in_context(floor: core.ContextEntry | None) -> Entries:
    """Take out `floor` and all above it, and return the latter. None stands for the bottom."""

    def lift(entries: Entries) -> Entries:
        if floor is not None and floor not in entries:
            return []
        start = 0 if floor is None else entries.index(floor)
        lifted = entries[start + (floor is not None) :]
        del entries[start:]
        return lifted

    return _edit(lift)


def assign_in_context(values: dict[Any, Any]) -> None:
    """Set each variable to its value, or reset it if that is UNSET. All or none."""
    sets = {}
    for variable, value in values.items():
        if variable._needs_key and value is not UNSET:
            core.require_key(variable, value, False)
        entry = core.ContextEntry(((variable, value, False),), True)
        entry.origin = origin_of_set()
        sets[variable] = None if value is UNSET else entry

    def assign(entries: Entries) -> None:
        for variable, entry in sets.items():
            _replace_set(entries, variable, entry)

    _edit(assign)


def sweep_context() -> None:
    """Take out the scopes that were abandoned, with their sets."""
    top = core.top_frame()
    kept, is_dropped = [], False
    for frame in _frames(top):
        belongs_to_scope = frame.entry.is_set and frame.owner is frame.below.owner
        is_dropped = is_dropped if belongs_to_scope else frame.entry.is_abandoned
        if not is_dropped:
            kept.append(frame)
    core.commit_frame(top, _restacked(top, kept))


def compact_context() -> None:
    """Drop inherited frames that have no effect, which pile up when tasks start tasks."""
    top = core.top_frame()
    kept = []
    # What the frames above have hidden, of those that nobody can take out any more.
    rebound: set[object] = set()
    is_replaced = is_muted = False
    for frame in reversed(_frames(top)):
        steps = frame.entry.steps
        if isinstance(steps, core.Recording):
            is_needed = steps.is_running
            if is_needed:  # It may yet ask what was bound when it began.
                rebound, is_replaced, is_muted = set(), False, False
        elif (not frame.entry.closed and frame.owner() is not None) or _brings_listeners(steps):
            is_needed = True
        elif is_replaced:
            is_needed = False
        elif steps is None:
            is_needed, is_muted = not is_muted, True
        elif isinstance(steps, core.Snapshot):
            is_needed = is_replaced = True
        else:
            is_needed = any(pushed is not None and v not in rebound for v, _, pushed in steps)
            rebound.update(variable for variable, _, pushed in steps if pushed is False)
        if is_needed:
            kept.append(frame)
    compacted = _restacked(top, reversed(kept))
    compacted.compact_at = 2 * compacted.depth
    core.commit_frame(top, compacted)


def _brings_listeners(steps: Any) -> bool:
    if isinstance(steps, tuple):
        return any(_brings_listeners(subject) for subject, _, pushed in steps if pushed is None)
    if not isinstance(steps, core.Snapshot) or not steps._audience:
        return False
    heard: Any = steps._audience
    todo = [recording for recording, _ in heard] if isinstance(heard, tuple) else [heard]
    for recording in todo:
        todo += [outer for outer, _ in recording.outer if outer not in todo]
    return any(recording.is_running for recording in todo)


def _frames(top: core.Frame) -> list[core.Frame]:
    """Oldest first."""
    frames = []
    while top.depth:
        frames.append(top)
        top = top.below
    return frames[::-1]


def _own_frames(top: core.Frame) -> list[core.Frame]:
    frames, owner = _frames(top), core.context_owner()
    return next((frames[i:] for i, frame in enumerate(frames) if frame.owner is owner), [])


def _restacked(top: core.Frame, kept: Iterable[core.Frame]) -> core.Frame:
    below = _frames(top)[0].below if top.depth else top
    for frame in kept:
        below = frame if frame.below is below else core.frame_over(below, frame.entry, frame.owner)
    return below


def _edit(change: Callable[[Entries], T]) -> T:
    """Let `change` alter the list of this context's own entries, and return its result."""
    owner = core.context_owner()
    while True:
        top = core.frame_to_build_on(owner)
        own = _own_frames(top)
        entries: Entries = []
        for frame in own:
            if frame.entry.is_set and frame.owner is not owner:
                _replace_set(entries, frame.entry.steps[0][0], frame.entry)
            else:
                entries.append(frame.entry)
        result = change(entries)

        below = own[0].below if own else top
        unchanged = {frame.below: frame for frame in own if frame.owner is owner}
        for entry in entries:
            old = unchanged.get(below)
            below = old if old and old.entry is entry else core.frame_over(below, entry, owner)
        if below is top or core.commit_frame(top, below):
            return result


def _replace_set(entries: Entries, variable: Any, new: core.ContextEntry | None) -> None:
    place = len(entries)
    for i in reversed(range(len(entries))):
        entry = entries[i]
        if not entry.is_set:
            if _is_boundary(entry, variable):
                break
            if isinstance(entry.steps, core.Recording):
                entry.steps.spoil()  # A hit on its call would skip the assignment.
            place = i
        elif entry.steps[0][0] is variable:
            del entries[i]
            place = i
            break
    if new is not None:
        entries.insert(place, new)


def _is_boundary(entry: core.ContextEntry, variable: Any) -> bool:
    steps = entry.steps
    if not isinstance(steps, tuple):
        return isinstance(steps, core.Snapshot)
    return entry.is_floor or any(
        subject is variable or (pushed is None and subject == variable._group)
        for subject, _, pushed in steps
    )


_FOR_THE_CORES = (
    assign_in_context,
    compact_context,
    is_open_here,
    leave_in_context,
    lift_in_context,
    sweep_context,
)
