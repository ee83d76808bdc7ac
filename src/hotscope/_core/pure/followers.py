"""Calling back after a thread's changes. `_compilers/following/notifications.py` says what for."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable
from typing import Any

from .chain import Binding
from .frames import binding_in, current_frame
from .store import all_threads, announcers, current_thread, local
from .variables import Variable


def on_change(
    variable: Variable[Any],
    announce: Callable[[], object],
    push: Callable[[Any], object],
    unbound: object,
    /,
) -> None:
    """Call `announce()` on a thread after each change to `variable` there, for good.

    If that fails, it calls `push` with a key that matches nothing. As a thread ends, `push` gets
    `unbound`.
    """

    def announce_or_invalidate() -> None:
        try:
            if not hasattr(local, "farewell"):
                local.farewell = _Farewell()
            local.farewell.pushes[announce] = push, unbound
            announce()
        except BaseException:
            push(object())
            raise

    announcers[variable] = *announcers.get(variable, ()), announce_or_invalidate


def binding_of(variable: Variable[Any], in_context: bool = False, /) -> Binding | None:
    """Return this thread's newest, or its context's."""
    if in_context:
        return binding_in(current_frame().head, variable)
    return current_thread().slots.get(variable)


class _Farewell:
    """An OS thread that calls into Python from C outlives its state, and so would its keys."""

    def __init__(self) -> None:
        self.pushes: dict[object, tuple[Callable[[Any], object], object]] = {}
        # The module's globals may be gone by the time that this is finalized.
        self._get_ident, self._thread = get_ident, get_ident()

    def __del__(self) -> None:
        if self._get_ident() == self._thread:
            for push, unbound in self.pushes.values():
                push(unbound)


def is_bound_elsewhere(variable: Variable[Any], /) -> bool:
    own = current_thread()
    return any(thread is not own and thread.slots.get(variable) for thread in all_threads())


def announce_next_change() -> None:
    """If this thread is observed, call `hooks.announce_trace_state` after its next change."""
    thread = current_thread()
    thread.is_watched = thread.top.tracking.observed
