"""Changes to what a `contextvars` context has bound, other than at the top. Both cores use these.

One `ContextVar` holds an immutable list of *frames*. Each applies one entry, a scope or a set,
and names the context that applied it. A task starts with its creator's list:

    set b = 3       the task's        the task may leave or replace these two,
    scope a = 2     the task's
    scope a = 1     its creator's     and keeps this one after its creator has left it

A change is worked out on the side and committed in one step, or tried again if a finalizer or a
signal handler got there first. A set follows its boundary's entry, as csrc/store/set.h draws.

asgiref copies a worker's variables back to its caller, which may thus find another's frames above
its own. So every frame above a context's oldest one belongs to that context.
"""

from __future__ import annotations

import _thread
import contextvars
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .. import core
from . import UNSET, origin_of_set
from .recordings import running
from .sets import has_boundary, is_snapshot, with_sets

T = TypeVar("T")
Entries = list[core.ContextEntry]


def prepare_contexts() -> None:
    """Call before a variable comes to belong to contexts."""
    if sys.version_info < (3, 12) and core.collection_callback not in gc.callbacks:
        gc.callbacks.append(core.collection_callback)
    # A scope cannot leave the ContextVar unset, so the first one would look like a lasting change.
    if not (top := core.top_frame()).depth:
        core.commit_frame(top, top)


def is_open_here(entry: core.ContextEntry) -> bool:
    return any(frame.entry is entry for frame in _own_frames(core.top_frame(), entry))


def has_boundary_in_context(variable: Any, *, own_only: bool = False) -> bool:
    """By default one that was inherited counts, since its binding would hide a new default."""
    context = core.current_context()
    frames = frames_of(core.frame_to_build_on(context))
    entries = [f.entry for f in frames if f.context is context or not own_only]
    foreign = _inherited_by_thread() if variable._is_unowned else ()
    return has_boundary((entry for entry in entries if entry not in foreign), variable)


def threads_first_context() -> Any:
    """Return the one in which `threading` runs this thread, as from Python 3.14 on, or None."""
    thread = getattr(sys.modules.get("threading"), "_active", {}).get(_thread.get_ident())
    return getattr(thread, "_context", None)


def _inherited_by_thread() -> set[core.ContextEntry]:
    """A thread may begin in a copy of its creator's context."""
    if type(own := threads_first_context()) is not contextvars.Context:
        return set()
    return {f.entry for f in frames_of(own.copy().run(core.top_frame)) if f.context() is not own}


def has_scopes_above(entry: core.ContextEntry) -> bool:
    """Return whether this context has opened a scope since `entry`, other than a recording's."""
    entries = [frame.entry for frame in _own_frames(core.top_frame(), entry)]
    return entry in entries and any(
        not (above.is_set or above.closed or above.is_marker or type(above.steps) is core.Recording)
        for above in entries[entries.index(entry) + 1 :]
    )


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

    if edit_context(leave, entry) and entry is not None:
        entry.closed = True


def lift_in_context(marker: core.ContextEntry | None) -> Entries:
    """Take out `marker` and all above it, and return the latter. None stands for the bottom."""

    def lift(entries: Entries) -> Entries:
        if marker is not None and marker not in entries:
            return []
        start = 0 if marker is None else entries.index(marker)
        lifted = entries[start + (marker is not None) :]
        del entries[start:]
        return lifted

    return edit_context(lift, marker)


def assign_in_context(values: dict[Any, Any]) -> None:
    """Set each variable to its value, or reset it if that is UNSET. All or none."""
    sets = {}
    for variable, value in values.items():
        if variable._needs_key and value is not UNSET:
            core.require_key(variable, value, False)
        entry = core.ContextEntry(((variable, value, False),), True)
        entry.origin = origin_of_set()
        sets[variable] = None if value is UNSET else entry

    context = core.current_context()
    while True:
        below = top = core.frame_to_build_on(context)
        count, entries = with_sets(_own_entries(top, context), sets)
        if core.top_frame() is not top:
            continue
        for _ in range(count):
            below = below.below
        for entry in entries:
            below = core.frame_over(below, entry, context)
        if below is top or core.commit_frame(top, below):
            return


def _own_entries(frame: core.Frame, context: object) -> Iterator[core.ContextEntry]:
    """Newest first. At another's frames above its own, it takes those over and stops."""
    while frame.context is context:
        yield frame.entry
        frame = frame.below
    if _own_frames(frame):
        edit_context(len)


def sweep_context() -> None:
    """Take out the scopes that were abandoned, with their sets."""
    top = core.top_frame()
    kept, is_dropped = [], False
    for frame in frames_of(top):
        belongs_to_scope = frame.entry.is_set and frame.context is frame.below.context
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
    for frame in reversed(frames_of(top)):
        steps = frame.entry.steps
        if isinstance(steps, core.Recording):
            is_needed = steps.is_running
            if is_needed:  # It may yet ask what was bound when it began.
                rebound, is_replaced, is_muted = set(), False, False
        elif (not frame.entry.closed and frame.context() is not None) or _brings_listeners(steps):
            is_needed = True
        elif is_replaced:
            is_needed = False
        elif steps is None:
            is_needed, is_muted = not is_muted, True
        elif is_snapshot(steps):
            is_needed = is_replaced = True
        else:
            bindings = [step for step in steps if type(step) is tuple]
            is_needed = any(variable not in rebound for variable, _, _ in bindings)
            rebound.update(variable for variable, _, pushed in bindings if not pushed)
        if is_needed:
            kept.append(frame)
    compacted = _restacked(top, reversed(kept))
    compacted.compact_at = 2 * compacted.depth
    core.commit_frame(top, compacted)


def _brings_listeners(steps: Any) -> bool:
    if isinstance(steps, tuple):
        return any(_brings_listeners(step) for step in steps if type(step) is not tuple)
    return is_snapshot(steps) and any(running(steps._audience))


def frames_of(top: core.Frame) -> list[core.Frame]:
    """Oldest first."""
    frames = []
    while top.depth:
        frames.append(top)
        top = top.below
    return frames[::-1]


def _own_frames(top: core.Frame, down_to: core.ContextEntry | None = None) -> list[core.Frame]:
    """Oldest first. Those beneath `down_to` may be left out."""
    frame, frames, context = top, [], core.current_context()
    while frame.context is context:
        frames.append(frame)
        if frame.entry is down_to:
            return frames[::-1]
        frame = frame.below
    frames = frames_of(top)
    return next((frames[i:] for i, frame in enumerate(frames) if frame.context is context), [])


def _restacked(top: core.Frame, kept: Iterable[core.Frame]) -> core.Frame:
    below = frames_of(top)[0].below if top.depth else top
    for frame in kept:
        below = (
            frame if frame.below is below else core.frame_over(below, frame.entry, frame.context)
        )
    return below


def edit_context(change: Callable[[Entries], T], down_to: core.ContextEntry | None = None) -> T:
    """Let `change` alter the list of this context's own entries, and return its result."""
    context = core.current_context()
    while True:
        top = core.frame_to_build_on(context)
        own = _own_frames(top, down_to)
        entries: Entries = []
        for frame in own:
            if frame.entry.is_set and frame.context is not context:
                sets = {frame.entry.steps[0][0]: frame.entry}
                count, newer = with_sets(reversed(entries), sets)
                entries[len(entries) - count :] = newer
            else:
                entries.append(frame.entry)
        result = change(entries)

        below = own[0].below if own else top
        unchanged = {frame.below: frame for frame in own if frame.context is context}
        for entry in entries:
            old = unchanged.get(below)
            below = old if old and old.entry is entry else core.frame_over(below, entry, context)
        if below is top or core.commit_frame(top, below):
            return result
