"""Lets threads that miss together trace once, and never lets them deadlock.

A core comes here only when a second thread misses on the arguments of a flight.
"""

from __future__ import annotations

import threading
import time

from hotscope._backend import core
from hotscope._reads.recordings import listening

# Past this, a waiter assumes that the tracing thread is waiting for it in some way we cannot see.
MAX_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02

_awaited_by_thread: dict[int, core.Flight] = {}


def wait_for(own: core.Flight, other: core.Flight) -> bool:
    """Wait while `other` may yet produce what `own` needs. Return whether it landed."""
    if other.recording in listening():
        return False
    if not isinstance(own.deadline, float):
        own.deadline = time.monotonic() + MAX_WAIT_SECONDS
    in_the_air = threading.Lock()
    in_the_air.acquire()
    other.call_on_landing(in_the_air.release)
    try:
        _awaited_by_thread[own.thread] = other
        while not (_waits_for(other, own.thread) or _has_read_another_context(other)):
            if in_the_air.acquire(timeout=_POLL_SECONDS) or other.has_landed:
                return True
            if other.is_given_up or time.monotonic() > own.deadline:
                other.is_given_up = True
                break
        return False
    finally:
        _awaited_by_thread.pop(own.thread, None)


def _waits_for(flight: core.Flight | None, thread: int) -> bool:
    seen = set()
    while flight is not None and flight.thread not in seen:
        if flight.thread == thread:
            return True
        seen.add(flight.thread)
        flight = _awaited_by_thread.get(flight.thread)
    return False


def _has_read_another_context(flight: core.Flight) -> bool:
    flight.recording.catch_up()
    selection, key = flight.recording.key()
    return bool(selection.peek() != key)
