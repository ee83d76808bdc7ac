"""What a `contextvars` context has bound. `shared/context_edits.py` describes the frames."""

from __future__ import annotations

import contextvars
import gc
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, final

from .. import shared
from ..shared import CONTEXT, EVERYTHING, MAX_GENERATIONS, SHARED, SHORT_CHAIN, contexts
from .chain import Audience, Binding, StoredSnapshot, StoredVariable, limited
from .store import MAX_SCOPES, current_thread

ContextReference = weakref.ref[contextvars.Context]


class Contexts:
    """No frame is made until a variable belongs to contexts."""

    in_use = False
    # Replaced after each scope that is abandoned.
    drops = object()


@final
class ContextEntry:
    """One entering of a scope, or else a set. `steps` are as a thread's `Entry` has them."""

    origin = 0
    is_marker = is_test = False
    closed = False
    # It was closed from outside, so each context that has it takes it out before its next read.
    is_abandoned = False

    def __init__(self, steps: Any, is_set: bool = False) -> None:
        self.steps = steps
        self.is_set = is_set


class Head(Binding):
    """The newest binding of a context's chain."""

    __slots__ = ("memos", "older", "recent")

    # The newest binding of each other variable is in the first of these that has one. Heads share
    # the second, so that each need not copy all.
    recent: dict[StoredVariable, Binding]
    older: dict[StoredVariable, Binding]
    # What was computed from these bindings.
    memos: weakref.WeakKeyDictionary[Any, tuple[object, Any]] | None


@final
class Frame:
    """A context's state with `entry` applied over `below`. The bottom one has no `depth`."""

    below: Frame
    entry: ContextEntry
    context: Any = None
    head: Any = None
    depth = 0
    # A context that inherits a list this much deeper than a short one compacts it.
    compact_at = 0
    _audience: Audience = ()
    _level = _generation = _scope_count = 0
    _swept_at: object = None


_BOTTOM = Frame()
_BOTTOM.entry = ContextEntry(())
_top = contextvars.ContextVar[object]("hotscope", default=None)

# Before Python 3.12 the collector can run a finalizer in the middle of `copy_context()`, which
# then uses a mapping that a change of ours has freed; or of another ContextVar's `set`, which then
# frees the frame in our ContextVar's cache. So a thread keeps both until its next change.
_phases = OrderedDict(start=None, stop=None)
# For `gc.callbacks`. A Python function there would swallow interrupts.
collection_callback: Callable[..., object] = _phases.move_to_end


def binding_in(head: Head | None, variable: StoredVariable) -> Binding | None:
    if head is None or head.variable is variable:
        return head
    return head.recent.get(variable) or head.older.get(variable)


def frame_over(below: Frame, entry: ContextEntry, context: ContextReference) -> Frame:
    """Return the frame in which `context` has applied `entry`. Nothing changes yet."""
    frame = Frame()
    frame._scope_count = (below._scope_count if below.context is context else 0) + (
        not entry.is_set
    )
    if frame._scope_count > MAX_SCOPES:
        raise shared.too_many_scopes_error("in one context")
    frame.below, frame.entry, frame.context = below, entry, context
    frame.depth, frame.compact_at = below.depth + 1, below.compact_at
    frame.head, frame._audience = below.head, below._audience
    frame._level, frame._generation = below._level, below._generation
    steps = entry.steps
    if isinstance(steps, tuple):
        _apply_steps(frame, steps)
    elif steps is None:
        frame._audience = ()
    elif isinstance(steps, StoredSnapshot):
        frame.head = steps._context_head
        frame._generation = min(steps._generation + 1, MAX_GENERATIONS)
        _add_listeners(frame, steps, CONTEXT | SHARED, SHARED)
    else:
        frame._audience = ((steps, EVERYTHING),)
        frame._level = max(frame._level, steps.level)
    frame._swept_at = None if entry.is_abandoned else below._swept_at
    return frame


def _apply_steps(frame: Frame, steps: tuple[Any, ...]) -> None:
    head = frame.head
    newest, older = ({}, {}) if head is None else ({**head.recent, head.variable: head}, head.older)
    if len(newest) ** 2 > 256 + len(older):
        newest, older = {}, older | newest
    for step in steps:
        if type(step) is tuple:
            variable, value, pushed = step
            parent, head = head, Head()
            head.variable, head.value, head.pushed = variable, value, pushed
            head.parent, head.shadowed = parent, newest.get(variable) or older.get(variable)
            head.depth = 1 if parent is None else parent.depth + 1
            head.level, head.origin = frame._level, frame.entry.origin
            newest[variable] = head
        elif isinstance(step, StoredSnapshot):
            _add_listeners(frame, step, SHARED, EVERYTHING)
    if head is not frame.head:
        del newest[head.variable]  # or the head would be in a cycle, and outlive its scope
        head.recent, head.older, head.memos, frame.head = newest, older, None, head


def _add_listeners(frame: Frame, snapshot: StoredSnapshot, brought: int, kept: int) -> None:
    frame._level = max(frame._level, snapshot._level)
    frame._audience = *limited(snapshot._audience, brought), *limited(frame._audience, kept)


def top_frame() -> Frame:
    """Other code can reach the ContextVar, and put anything in it."""
    top = _top.get()
    return top if type(top) is Frame else _BOTTOM


def current_frame() -> Frame:
    """Return the top frame, with no abandoned scope beneath it."""
    frame = top = top_frame()
    drops = Contexts.drops
    unswept = []
    while frame._swept_at is not drops:
        unswept.append(frame)
        if not frame.depth:
            break
        if frame.entry.is_abandoned:
            shared.context_edits.sweep_context()
            return current_frame()
        frame = frame.below
    for frame in unswept:
        frame._swept_at = drops
    return top


def frame_to_build_on(context: ContextReference) -> Frame:
    top = current_frame()
    if top.context is context or top.depth < SHORT_CHAIN + top.compact_at:
        return top
    shared.context_edits.compact_context()
    return current_frame()


def current_context() -> Any:
    """Finding it may set a ContextVar, so in a collection it keeps what `commit_frame` does."""
    if not (gc.callbacks and _is_collecting()):
        return contexts.current_context()
    kept = current_thread().kept
    kept.append(contextvars.copy_context())
    context = contexts.current_context()
    kept.append(contextvars.copy_context())
    return context


def context_unless_collecting() -> ContextReference | None:
    """Until contexts are in use, nothing would release what `current_context` keeps."""
    return None if watch_collections() and _is_collecting() else contexts.current_context()


def watch_collections() -> bool:
    """Return whether this Python needs that."""
    if sys.version_info < (3, 12) and collection_callback not in gc.callbacks:
        gc.callbacks.append(collection_callback)
    return sys.version_info < (3, 12)


def _is_collecting() -> bool:
    try:
        return next(reversed(_phases)) == "start"
    except RuntimeError:  # A whole collection has come between the two calls.
        return True


def commit_frame(top: Frame, frame: Frame) -> bool:
    """Make `frame` the top one. Return False if `top` is out of date."""
    thread, is_collecting = current_thread(), gc.callbacks and _is_collecting()
    if is_collecting:
        thread.kept += contextvars.copy_context(), frame
    if top_frame() is not top:
        return False
    token = _top.set(frame)
    if token.old_value is not top and type(token.old_value) is Frame:
        _top.reset(token)
        return False
    if not is_collecting:
        thread.kept.clear()
    if thread.is_watched:
        thread.announce({}, of_trace=True)
    return True


def enter_context(*entries: ContextEntry) -> None:
    context = current_context()
    while True:
        frame = top = frame_to_build_on(context)
        for entry in entries:
            frame = frame_over(frame, entry, context)
        if commit_frame(top, frame):
            return


def _is_on_top(entry: ContextEntry, top: Frame) -> bool:
    return top.depth != 0 and top.entry is entry and top.context is current_context()


def may_leave(entry: ContextEntry) -> bool:
    return (
        _is_on_top(entry, top_frame()) or entry.closed or shared.context_edits.is_open_here(entry)
    )


def leave_context(entry: ContextEntry) -> None:
    """If this context cannot leave `entry`, it is abandoned."""
    try:
        top = top_frame()
        if _is_on_top(entry, top) and commit_frame(top, top.below):
            entry.closed = True
        elif not entry.closed:
            shared.context_edits.leave_in_context(entry)
    finally:
        if not entry.closed:
            entry.is_abandoned = True
            Contexts.drops = object()
            entry.closed = True


def lift_from_context(marker: ContextEntry | None) -> list[ContextEntry]:
    """Leave `marker`, and return the entries above it. None is the bottom."""
    top = top_frame()
    if marker is not None and _is_on_top(marker, top) and commit_frame(top, top.below):
        return []
    lifted: list[ContextEntry] = shared.context_edits.lift_in_context(marker)
    return lifted


def is_in_request() -> bool:
    thread, context = current_thread(), context_unless_collecting()
    classified, is_request = thread.classified
    if context is not None and context is not classified:
        is_request = not sys.is_finalizing() and shared.requests.is_request()
        thread.classified = context, is_request
    return is_request


def is_bound_in_context(variable: StoredVariable) -> bool:
    return variable._may_be_in_context and binding_in(current_frame().head, variable) is not None
