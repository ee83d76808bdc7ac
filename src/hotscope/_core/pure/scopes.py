"""Scopes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, final

from .. import shared
from ..shared import CARRIED, CONTEXT, IS_DEBUGGING, ON_THREAD
from .chain import StoredSnapshot, context_part
from .frames import (
    ContextEntry,
    Contexts,
    context_unless_collecting,
    enter_context,
    is_bound_in_context,
    is_in_request,
    leave_context,
    may_leave,
    top_frame,
)
from .store import BOTTOM, Entry, Thread, current_thread, end_when_freed, still_open
from .values import require_key

if TYPE_CHECKING:
    from ..shared.types import Steps

F = TypeVar("F", bound=Callable[..., Any])


@final
class Scope:
    """A context manager that gives variables values for the duration of a `with` block.

    Get one from `Var.scope`, `Stack.push`, `Config.scope` or `hotscope.scope`. It can be entered
    again after it has been left, but not while it is open. Used as a decorator, it opens a new
    scope for each call of the function.
    """

    # The dict holds only the entry of an open scope, which threads claim with setdefault, and
    # any part that it has in a context.
    __slots__ = ("__dict__", "_argument", "_compute", "_label")
    __module__ = shared.PACKAGE

    _label: str | None
    _compute: Callable[[Any], Steps] | None
    _argument: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Scope cannot be created directly; call Var.scope() or hotscope.scope()")

    def __enter__(self) -> None:
        state = self.__dict__
        if "_entry" in state:
            raise shared.already_open_error(self)
        compute = self._compute
        entry = Entry()
        entry.steps = self._argument if compute is None else compute(self._argument)
        if IS_DEBUGGING:
            entry.origin = shared.places.place_of_caller()
        if state.setdefault("_entry", entry) is not entry:
            raise shared.already_open_error(self)
        thread = current_thread()
        try:
            in_request = self._label is not ON_THREAD and _prepare_for_request(state, entry, thread)
            if Contexts.in_use and _reaches_context(entry.steps, in_request):
                _enter_both(state, entry, thread, in_request)
            else:
                if thread.top.tracking.audience:
                    check_opener(thread, entry)
                thread.apply((entry,))
        except BaseException:
            # No __exit__ will follow, even if an interrupt came after the change.
            del state["_entry"]
            state.pop("_watch", None)
            remove(thread, entry)
            if "_part" in state:
                leave_context(state.pop("_part").entry)
            raise

    def __exit__(self, exc_type: object, exc_value: object, traceback: object, /) -> None:
        state = self.__dict__
        if "_entry" not in state:
            raise shared.not_open_error(self)
        entry, thread, part = state["_entry"], current_thread(), state.get("_part")
        if part and not may_leave(part.entry) and shared.needs_its_context(part.entry.steps):
            raise shared.other_context_error(self)
        if type(entry.steps) is not tuple and entry.is_recording:
            check_for_open_scopes(thread, entry, part.entry if part else None)
        if part is None or part.is_on_thread_too:
            top = thread.top
            on_top = top.entry is entry
            if not (on_top and thread.change(top, top.below, ())) and not remove(thread, entry):
                if entry.suspended_by is not thread.identity:
                    state["_witness"] = witness = state.get("_witness") or _Witness()
                    end_when_freed(witness, entry)
                    error = shared.open_elsewhere_error(self)
                    del self, state, witness  # The traceback must not keep the scope alive.
                    try:
                        raise error
                    finally:
                        del error
                entry.closed = True
        if part:
            leave_context(state.pop("_part").entry)
        elif Contexts.in_use and isinstance(entry.steps, StoredSnapshot):
            # It was entered before contexts were in use.
            shared.context_edits.leave_in_context(None)
        del state["_entry"]
        if watch := state.pop("_watch", None):
            watch.end(exc_type)

    def __call__(self, function: F, /) -> F:
        decorated: F = shared.decorators.decorate(self, function)
        return decorated

    def __repr__(self) -> str:
        entry = self.__dict__.get("_part") or self.__dict__.get("_entry")
        steps = self._argument if self._compute is None else entry.steps if entry else ()
        return shared.describe_scope(self._label, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared.rebuild_scope, self._recipe

    @property
    def _recipe(self) -> tuple[Any, ...]:
        return self._label, self._compute, self._argument

    def _copy(self) -> Scope:
        return computed_scope(self._label, self._compute, self._argument)


class _Witness:
    """Is freed with the scope that holds it."""


class _ContextHalf(NamedTuple):
    entry: ContextEntry
    is_on_thread_too: bool
    # Those of both parts.
    steps: Any


def would_reach_other_requests(snapshot: StoredSnapshot, thread: Thread) -> bool:
    """A snapshot replaces the thread's bindings. A layer takes that along when it pauses."""
    top = thread.top
    is_in_layer = top.entry.is_marker and not top.entry.is_test
    return snapshot._head is not top.carried and not is_in_layer and is_in_request()


def _prepare_for_request(state: dict[str, Any], entry: Entry, thread: Thread) -> bool:
    """Return whether a request is binding variables that have no owner."""
    if isinstance(steps := entry.steps, tuple):
        for step in steps:
            variable = step[0] if type(step) is tuple else getattr(step, "variable", None)
            if variable is not None and variable._is_unowned:
                if in_request := is_in_request():
                    state["_watch"] = shared.requests.admit(steps)
                return in_request
    elif isinstance(steps, StoredSnapshot) and would_reach_other_requests(steps, thread):
        entry.steps = shared.requests.snapshot_for_request(steps)
    return False


def _sides_of(step: Any, in_request: bool) -> int:
    """Return CARRIED if `step` goes to the thread, CONTEXT, or both."""
    if isinstance(step, StoredSnapshot):
        return CARRIED | CONTEXT
    if (variable := step[0] if type(step) is tuple else step.variable) is None:
        return CARRIED
    if type(step) is tuple or not variable._is_unowned:
        is_requests = in_request and variable._is_unowned and not variable._is_kept_on_thread
        in_context = is_requests or variable._is_context_owned or is_bound_in_context(variable)
        return CONTEXT if in_context else CARRIED
    # A Config's boundary is needed wherever one of its options may be set.
    if in_request:
        return CARRIED | CONTEXT if step.group in shared.kept_groups else CONTEXT
    return CARRIED if top_frame().head is None else CARRIED | CONTEXT


def _reaches_context(steps: Any, in_request: bool) -> bool:
    return not isinstance(steps, tuple) or any(_sides_of(s, in_request) & CONTEXT for s in steps)


def _enter_both(state: dict[str, Any], entry: Entry, thread: Thread, in_request: bool) -> None:
    """Whatever changes who listens has a part on each side. A binding goes to its owner."""
    in_context: Any
    in_context = steps = entry.steps
    if isinstance(steps, StoredSnapshot):
        in_context = context_part(steps)
    elif isinstance(steps, tuple):
        in_context = tuple(step for step in steps if _sides_of(step, in_request) & CONTEXT)
        entry.steps = tuple(step for step in steps if _sides_of(step, in_request) & CARRIED)
        for step in in_context:
            if type(step) is tuple and step[0]._needs_key:
                require_key(*step)
    part = state["_part"] = _ContextHalf(ContextEntry(in_context), entry.steps != (), steps)
    part.entry.origin = entry.origin
    if part.is_on_thread_too:
        check_opener(thread, entry)
        thread.apply((entry,))
    enter_context(part.entry)


def check_opener(thread: Thread, entry: Entry) -> None:
    """A scope that another greenlet or task opens would pass for a recorded call's own."""
    nearest = thread.top.tracking.nearest
    if nearest is not None and nearest.context is not None and not entry.is_recording:
        here = context_unless_collecting()
        if here is not None and (nearest.is_interleaved or nearest.context is not here):
            shared.recordings.mark_interleaved_calls_uncacheable(nearest)


def check_for_open_scopes(thread: Thread, entry: Entry, part: ContextEntry | None) -> None:
    """Call as the scope of a recording ends."""
    frame, above = thread.frame_of(entry)
    if (
        frame is not BOTTOM and any(not (e.is_set or e.closed or e.is_recording) for e in above)
    ) or (
        part is not None
        and top_frame().entry is not part
        and shared.context_edits.has_scopes_above(part)
    ):
        shared.recordings.mark_uncacheable_for_open_scope(entry.steps)


def remove(thread: Thread, entry: Entry) -> bool:
    """Take `entry` and its sets out of the thread's scopes. Return whether it was among them."""
    while True:
        top = thread.top
        frame, above = thread.frame_of(entry)
        if frame is BOTTOM:
            return False
        if above and _hides_recordings(entry) and any(e.is_recording for e in above):
            thread.early_exits += 1
        if thread.change(top, frame.below, above and still_open(above, is_in_closed=True)):
            return True


def _hides_recordings(entry: Entry) -> bool:
    return entry.steps is None or isinstance(entry.steps, StoredSnapshot)


def computed_scope(
    label: str | None, compute: Callable[[Any], Steps] | None, argument: Any, /
) -> Scope:
    """Return a scope that applies the steps `compute(argument)` on each entry, unchecked.

    Without `compute`, `argument` is the steps, a snapshot, a recording, or None to mute recordings.
    """
    scope = object.__new__(Scope)
    scope._label = label
    scope._compute = compute
    scope._argument = argument
    return scope
