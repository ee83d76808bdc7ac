"""Scopes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, final

from hotscope import _common
from hotscope._common import upward

from .chains import StoredSnapshot
from .store import BOTTOM, Entry, Thread, current_thread, still_open

if TYPE_CHECKING:
    from hotscope._types import Steps

F = TypeVar("F", bound=Callable[..., Any])


@final
class Scope:
    """A context manager and decorator that binds variables on the thread that enters it."""

    # The dict holds only the entry of an open scope, which threads claim with setdefault.
    __slots__ = ("__dict__", "_argument", "_compute", "_label")
    __module__ = "hotscope"

    _label: str | None
    _compute: Callable[[Any], Steps] | None
    _argument: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("scopes are made by var.scope(), stack.push() and hotscope.scope()")

    def __enter__(self) -> None:
        state = self.__dict__
        if "_entry" in state:
            raise _common.already_open_error(self)
        compute = self._compute
        entry = Entry()
        entry.steps = self._argument if compute is None else compute(self._argument)
        if state.setdefault("_entry", entry) is not entry:
            raise _common.already_open_error(self)
        thread = current_thread()
        try:
            thread.apply((entry,))
        except BaseException:
            # No __exit__ will follow, even if an interrupt came after the change.
            del state["_entry"]
            remove(thread, entry)
            raise

    def __exit__(self, exc_type: object, exc_value: object, traceback: object, /) -> None:
        state = self.__dict__
        if "_entry" not in state:
            raise _common.not_open_error(self)
        entry, thread = state["_entry"], current_thread()
        top = thread.top
        on_top = top.entry is entry
        if not (on_top and thread.change(top, top.below, ())) and not remove(thread, entry):
            if entry.suspended_by is not thread.identity:
                raise _common.open_elsewhere_error(self)
            entry.closed = True
        del state["_entry"]

    def __call__(self, function: F, /) -> F:
        decorated: F = upward.decorate(self, function)
        return decorated

    def __repr__(self) -> str:
        entry = self.__dict__.get("_entry")
        steps = self._argument if self._compute is None else entry.steps if entry else ()
        return _common.describe_scope(self._label, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return _common.rebuild_scope, self._recipe

    @property
    def _recipe(self) -> tuple[Any, ...]:
        return self._label, self._compute, self._argument

    def _copy(self) -> Scope:
        return computed_scope(self._label, self._compute, self._argument)


def remove(thread: Thread, entry: Entry) -> bool:
    """Take `entry` and its sets out of the thread's scopes. Return whether it was among them."""
    while True:
        top = thread.top
        frame, above = thread.frame_of(entry)
        if frame is BOTTOM:
            return False
        if above and _hides_recordings(entry) and any(e.is_recording for e in above):
            thread.uncoverings += 1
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
