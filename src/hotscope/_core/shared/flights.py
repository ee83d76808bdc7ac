"""Lets threads that miss together trace once, and never lets them deadlock.

A *flight* is a miss that a thread is working on. A core comes here only when a second thread misses
on the same arguments, and at most once for each miss.
"""

from __future__ import annotations

import threading
import time

from .. import core
from .recordings import catch_up, key_so_far, listening

# Past this, a waiter assumes that the tracing thread is waiting for it in some way we cannot see.
MAX_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02

_awaited_by_thread: dict[int, core.Flight] = {}


def wait_for(other: core.Flight) -> None:
    """Wait while `other` may yet produce what this thread needs."""
    if other.recording in listening():
        return
    thread, deadline = threading.get_ident(), time.monotonic() + MAX_WAIT_SECONDS
    unfinished = threading.Lock()
    unfinished.acquire()
    other.call_when_finished(unfinished.release)
    try:
        _awaited_by_thread[thread] = other
        while not (other.is_given_up or _waits_for(other, thread) or _has_read_otherwise(other)):
            if unfinished.acquire(timeout=_POLL_SECONDS) or other.is_finished:
                return
            if time.monotonic() > deadline:
                other.is_given_up = True
    finally:
        _awaited_by_thread.pop(thread, None)


def _waits_for(flight: core.Flight | None, thread: int) -> bool:
    seen = set()
    while flight is not None and flight.thread not in seen:
        if flight.thread == thread:
            return True
        seen.add(flight.thread)
        flight = _awaited_by_thread.get(flight.thread)
    return False


def _has_read_otherwise(flight: core.Flight) -> bool:
    try:
        catch_up(flight.recording)
        selection, key = key_so_far(flight.recording)
        return bool(selection.peek() != key)
    except Exception:  # from a source that this thread's own call may not read, or may catch
        return True
