"""Which value each variable has on each thread. csrc/store.h describes the design.

Python code can be interrupted anywhere, by a signal handler or a finalizer that uses scopes
itself. So a thread's open scopes are an immutable list of frames: a change is worked out on the
side, then committed in one step, or tried again if something else got there first.
"""

from __future__ import annotations

import _thread
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from hotscope._common import MAX_GENERATIONS, UNSET, too_many_scopes_error, upward

from .chains import (
    Binding,
    Hearing,
    Slots,
    StoredSnapshot,
    StoredVariable,
    differences,
    hearing_beside,
    hearing_under,
)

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
    is_floor = False
    closed = False
    suspended_by: object = None

    @property
    def is_recording(self) -> bool:
        return not (self.steps is None or isinstance(self.steps, (tuple, StoredSnapshot)))


class Frame:
    """A thread's state with `entry` applied over `below`."""

    __slots__ = ("below", "carried", "count", "entry", "generation", "hearing", "local", "undo")

    below: Frame
    entry: Entry
    # How many scopes are open.
    count: int
    carried: Binding | None
    local: Binding | None
    generation: int
    hearing: Hearing
    # The slots that the entry changed, as they were.
    undo: Slots


BOTTOM = Frame()
BOTTOM.entry = Entry()
BOTTOM.carried = BOTTOM.local = None
BOTTOM.count = BOTTOM.generation = 0
BOTTOM.hearing = Hearing(0, (), False)


class Thread:
    """The state of one thread."""

    __slots__ = (
        "__weakref__",
        "changing",
        "has_dropped_scopes",
        "identity",
        "is_watched",
        "kept",
        "memos",
        "on_end",
        "slots",
        "top",
        "uncoverings",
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
        # How often what hid some recordings has left from beneath another.
        self.uncoverings = 0
        self.is_watched = False
        # What CPython may still use after a collection; see `commit_frame`.
        self.kept: list[object] = []
        # An ending thread frees its context next, whose values stay in ContextVars' caches. A
        # switch of contexts outdates those, before a finalizer can ask for ours.
        run: Callable[..., object] = contextvars.Context().run
        self.on_end = weakref.ref(self, functools.partial(run, id))

    def forget_memos(self, variables: Iterable[StoredVariable]) -> None:
        for variable in variables:
            for memo in list(self.watchers.get(variable, ())):
                memo.forget(self)

    def frame_of(self, entry: Entry | None) -> tuple[Frame, list[Entry]]:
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

    def change(self, top: Frame, keep: Frame, entries: Iterable[Entry]) -> bool:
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
            if frame.hearing.recorded:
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
            if announcers or self.is_watched or frame.hearing is not top.hearing:
                self.announce(changes, frame.hearing.observed is not top.hearing.observed)
            return True
        except BaseException:
            # An interrupt may have come after the change, and JAX must not keep the old values.
            self.changing = was_changing
            self.announce(changes, frame.hearing.observed or top.hearing.observed)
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
            upward.announce_trace_state()

    def _frame_over(self, below: Frame, entry: Entry, changes: Slots) -> Frame:
        count = below.count if entry.is_set else below.count + 1
        if count > MAX_SCOPES:
            raise too_many_scopes_error("on one thread")
        frame = Frame()
        frame.undo = undo = {}
        carried, local, hearing = below.carried, below.local, below.hearing
        steps, frame.generation = entry.steps, below.generation
        if not isinstance(steps, tuple):
            hearing = hearing_under(steps, hearing)
            if isinstance(steps, StoredSnapshot):
                frame.generation = min(steps._generation + 1, MAX_GENERATIONS)
                undo.update(differences(steps._head, carried))
                changes.update(differences(carried, steps._head))
                carried = steps._head
            steps = ()
        for variable, value, pushed in steps:
            if pushed is None:
                if isinstance(variable, StoredSnapshot):
                    hearing = hearing_beside(variable, hearing)
                continue
            if variable._needs_key and not entry.has_keys:
                upward.core.require_key(variable, value, pushed)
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
            binding.level = hearing.level
            binding.origin = entry.origin
            changes[variable] = binding
        entry.has_keys = True
        frame.below, frame.entry, frame.count = below, entry, count
        frame.carried, frame.local, frame.hearing = carried, local, hearing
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
local = _thread._local()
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
