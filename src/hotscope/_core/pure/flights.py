"""Misses that are under way. `hotscope._core.shared.flights` decides who waits for one."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import Any, final

from .entries import NO_ARGUMENTS
from .recordings import Recording

_forks: list[None] = []


@final
class Flight:
    """A miss that one thread is working on."""

    is_finished = False
    # Nobody should wait for it any more: it has taken too long, or its thread is done with it.
    is_given_up = False
    _call = NO_ARGUMENTS
    _reason: Any = None

    def __init__(self) -> None:
        self.recording = Recording()
        self.thread = _thread.get_ident()
        self._forks = len(_forks)

    def call_when_finished(self, waker: Callable[[], object], /) -> None:
        vars(self).setdefault("_wakers", []).append(waker)
        if self.is_finished:
            mark_finished(self)


def may_finish(flight: Flight) -> bool:
    return flight._forks == len(_forks) and not (flight.is_given_up or flight.is_finished)


def mark_finished(flight: Flight) -> None:
    flight.is_finished = True
    wakers = vars(flight).get("_wakers")
    while wakers:
        try:
            waker = wakers.pop()
        except IndexError:
            break
        waker()


def note_fork() -> None:
    """Call in the child of a fork, where the flights of other threads will never land."""
    _forks.append(None)
