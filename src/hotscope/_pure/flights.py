"""Misses that are under way. `hotscope._caches.flights` decides who waits for one."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import final

from .entries import NO_ARGUMENTS
from .keys import Key
from .recordings import Recording

_forks: list[None] = []


@final
class Flight:
    """A miss that one thread is working on."""

    has_landed = False
    # Nobody should wait for it any more: it has taken too long, or its thread is done with it.
    is_given_up = False
    deadline: object = None
    _call = NO_ARGUMENTS
    _reason: str | tuple[Key, Key] | None = None

    def __init__(self) -> None:
        self.recording = Recording()
        self.thread = _thread.get_ident()
        self._forks = len(_forks)

    def call_on_landing(self, waker: Callable[[], object], /) -> None:
        vars(self).setdefault("_wakers", []).append(waker)
        if self.has_landed:
            announce_landing(self)


def may_land(flight: Flight) -> bool:
    return flight._forks == len(_forks) and not (flight.is_given_up or flight.has_landed)


def announce_landing(flight: Flight) -> None:
    flight.has_landed = True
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
