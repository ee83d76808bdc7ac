"""Which value each variable has on each thread. csrc/store/store.h describes the design.

Python code can be interrupted anywhere, by a signal handler or a finalizer that uses scopes
itself. So a thread's open scopes are an immutable list of frames: a change is worked out on the
side, then committed in one step, or tried again if something else got there first.
"""

from __future__ import annotations

import _thread
import contextvars
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .. import shared
from ..shared import MAX_GENERATIONS, UNSET, too_many_scopes_error
from .chain import (
    Binding,
    Slots,
    StoredSnapshot,
    StoredVariable,
    Tracking,
    differences,
    tracking_beside,
    tracking_under,
)
from .values import require_key

MAX_SCOPES = 100_000

E = TypeVar("E", bound=Any)


# What to call after a followed variable has changed on a thread.
announcers: dict[StoredVariable, tuple[Callable[[], None], ...]] = {}


class Entry:
    """One entering of a scope, or else a set, which follows its boundary's entry."""

    # Steps, a snapshot, a recording, or None to mute the recordings.
    steps: Any
    is_set = False
    origin = 0
    # Its values were checked when it was first applied, so that no exit can raise.
    has_keys = False
    # It is a boundary for every variable.
    is_marker = False
    # That marker is a test's, which is none for the variables that are set globally.
    is_test = False
    closed = False
    suspended_by: object = None

    @property
    def is_recording(self) -> bool:
        return not (self.steps is None or isinstance(self.steps, (tuple, StoredSnapshot)))


class ThreadFrame:
    """A thread's state with `entry` applied over `below`."""

    __slots__ = ("below", "carried", "count", "entry", "generation", "local", "tracking", "undo")

    below: ThreadFrame
    entry: Entry
    # How many scopes are open.
    count: int
    carried: Binding | None
    local: Binding | None
    generation: int
    tracking: Tracking
    # The slots that the entry changed, as they were.
    undo: Slots


BOTTOM = ThreadFrame()
BOTTOM.entry = Entry()
BOTTOM.carried = BOTTOM.local = None
BOTTOM.count = BOTTOM.generation = 0
BOTTOM.tracking = Tracking(0, (), False)


class Thread:
    """The state of one thread."""

    __slots__ = (
        "__weakref__",
        "changing",
        "classified",
        "early_exits",
        "has_dropped_scopes",
        "identity",
        "is_watched",
        "kept",
        "memos",
        "on_end",
        "slots",
        "top",
        "values",
        "watchers",
    )

    def __init__(self) -> None:
        self.identity = object()
        self.top = BOTTOM
        self.slots: Slots = {}
        # What reads and memos last found. They add nothing while a change is under way.
        self.values: dict[StoredVariable, Any] = {}
        self.memos: weakref.WeakKeyDictionary[Any, tuple[object, Any]] | None = None
        self.watchers: dict[StoredVariable, weakref.WeakSet[Any]] = {}
        self.changing = False
        self.has_dropped_scopes = False
        # csrc/store/state.h says what this counts.
        self.early_exits = 0
        self.is_watched = False
        # The context that was last classified, and whether it is a request's.
        self.classified: tuple[object, bool] = None, False
        # What CPython may still use after a collection; see `commit_frame`.
        self.kept: list[object] = []
        # A thread that only reads frames has no callback on its context. This stands in for it.
        run: Callable[..., object] = contextvars.Context().run
        self.on_end = weakref.ref(self, functools.partial(run, id))

    def forget_memos(self, variables: Iterable[StoredVariable]) -> None:
        for variable in variables:
            if (memos := self.watchers.get(variable)) is not None:
                for memo in list(memos):
                    memo.forget(self)
                if self.changing:  # so that no memo can have joined meanwhile
                    self.watchers.pop(variable, None)

    def frame_of(self, entry: Entry | None) -> tuple[ThreadFrame, list[Entry]]:
        """Return the frame that applies `entry`, or else the bottom, and the entries above it."""
        frame, above = self.top, []
        while frame is not BOTTOM and frame.entry is not entry:
            above.append(frame.entry)
            frame = frame.below
        above.reverse()
        return frame, above

    def apply(self, entries: tuple[Entry, ...]) -> None:
        top = self.top
        while not self.change(top, top, entries):
            top = self.top

    def change(self, top: ThreadFrame, keep: ThreadFrame, entries: Iterable[Entry]) -> bool:
        """Go from `top` down to `keep`, and apply `entries`. False if `top` is out of date."""
        changes: Slots = {}
        frame = top
        while frame is not keep:
            changes.update(frame.undo)
            frame = frame.below
        for entry in entries:
            frame = self._frame_over(frame, entry, changes)

        values, was_changing = self.values, self.changing
        try:
            self.changing = True
            if frame.tracking.recorded:
                values.clear()
            if self.watchers:
                self.forget_memos(changes)
            # What was being read is likely to be read again, and a miss costs an exception.
            fresh, version = {}, Defaults.version
            for variable, binding in changes.items():
                if variable in values:
                    values.pop(variable, None)
                    value = variable._default if binding is None else binding.value
                    if value is not UNSET and (binding is None or not binding.pushed):
                        fresh[variable] = value
            if self.top is not top:
                return False
            self.top = frame
            self.slots.update(changes)
            if fresh:
                values.update(fresh)
                if (
                    self.top is not frame
                    or version is not Defaults.version
                    or self.has_dropped_scopes
                ):
                    values.clear()
            self.changing = was_changing
            if announcers or self.is_watched or frame.tracking is not top.tracking:
                self.announce(changes, frame.tracking.observed is not top.tracking.observed)
            return True
        except BaseException:
            # An interrupt may have come after the change, and JAX must not keep the old values.
            self.changing = was_changing
            self.announce(changes, frame.tracking.observed or top.tracking.observed)
            raise
        finally:
            self.changing = was_changing

    def sweep(self) -> None:
        """Take out the scopes that were dropped, with their sets."""
        self.has_dropped_scopes = False
        while True:
            top = self.top
            entries = self.frame_of(None)[1]
            first = next((entry for entry in entries if entry.closed and not entry.is_set), None)
            if first is None:
                return
            frame, above = self.frame_of(first)
            if frame is not BOTTOM and self.change(top, frame.below, still_open(above, True)):
                return

    def announce(self, changes: Slots, of_trace: bool) -> None:
        for variable in changes:
            for announce in announcers.get(variable, ()):
                announce()
        if of_trace or self.is_watched:
            self.is_watched = False
            shared.hooks.announce_trace_state()

    def _frame_over(self, below: ThreadFrame, entry: Entry, changes: Slots) -> ThreadFrame:
        count = below.count if entry.is_set else below.count + 1
        if count > MAX_SCOPES:
            raise too_many_scopes_error("on one thread")
        frame = ThreadFrame()
        frame.undo = undo = {}
        carried, local, tracking = below.carried, below.local, below.tracking
        steps, frame.generation = entry.steps, below.generation
        if not isinstance(steps, tuple):
            tracking = tracking_under(steps, tracking)
            if isinstance(steps, StoredSnapshot):
                if below.entry.is_marker and tracking is not below.tracking:
                    tracking.nearest = None
                frame.generation = min(steps._generation + 1, MAX_GENERATIONS)
                undo.update(differences(steps._head, carried))
                changes.update(differences(carried, steps._head))
                carried = steps._head
            steps = ()
        for step in steps:
            if type(step) is not tuple:
                if isinstance(step, StoredSnapshot):
                    tracking = tracking_beside(step, tracking)
                continue
            variable, value, pushed = step
            if variable._needs_key and not entry.has_keys:
                require_key(variable, value, pushed)
            # An __init__ would double the cost of each binding.
            binding = Binding()
            shadowed = changes[variable] if variable in changes else self.slots.get(variable)
            if variable not in undo:
                undo[variable] = shadowed
            binding.shadowed = shadowed
            binding.variable = variable
            binding.value = value
            binding.pushed = pushed
            if variable._propagate:
                parent, carried = carried, binding
            else:
                parent, local = local, binding
            binding.parent = parent
            binding.depth = 1 if parent is None else parent.depth + 1
            binding.level = tracking.level
            binding.origin = entry.origin
            changes[variable] = binding
        entry.has_keys = True
        frame.below, frame.entry, frame.count = below, entry, count
        frame.carried, frame.local, frame.tracking = carried, local, tracking
        return frame


def still_open(entries: list[E], is_in_closed: bool = False) -> list[E]:
    """Leave out the closed scopes with their sets, and with `is_in_closed` any leading sets."""
    kept = []
    for entry in entries:
        is_in_closed = is_in_closed if entry.is_set else entry.closed
        if not is_in_closed:
            kept.append(entry)
    return kept


# `values` is the thread's too, and stands here to spare the hot path a step.
# gevent's patches put a class in its place that is local to each greenlet.
_get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
local: Any = _thread._local() if _get_original is None else _get_original("_thread", "_local")()
_threads: set[weakref.ref[Thread]] = set()


def current_thread() -> Thread:
    try:
        thread: Thread = local.thread
    except AttributeError:
        fresh = Thread()
        _threads.add(weakref.ref(fresh, _threads.discard))
        thread = local.__dict__.setdefault("thread", fresh)
        local.values = thread.values
    if thread.has_dropped_scopes:
        thread.sweep()
    return thread


# torch.compile must not replay its own idea of a change to the store. This breaks its graph.
vars(current_thread)["_torchdynamo_disable"] = True


def all_threads() -> list[Thread]:
    return [thread for reference in _threads.copy() if (thread := reference())]


def end_when_freed(witness: object, entry: Entry) -> None:
    """Close `entry`, wherever it is open, once `witness` is freed.

    Only a scope whose exit has failed gets this, since the callback would swallow an interrupt.
    """

    def close() -> None:
        entry.closed = True
        for thread in all_threads():
            thread.has_dropped_scopes = True
            thread.values.clear()

    weakref.finalize(witness, close).atexit = False


class Defaults:
    """`version` is replaced after each change to any default."""

    version = object()


def note_shared_change() -> None:
    """Say that a source which all threads share has changed, so that no memo of it is used."""
    Defaults.version = object()
