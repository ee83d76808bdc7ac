"""Lets threads that miss together trace once, and never lets them deadlock.

A core comes here only when a second thread misses on the same arguments, and at most once for each
miss. The first thread's recording stands for its work.
"""

from __future__ import annotations

import threading
import time

from .. import core
from .recordings import catch_up, key_so_far, listening

# Past this, a waiter assumes that the tracing thread is waiting for it in some way we cannot see.
MAX_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02

_awaited_by_thread: dict[object, core.Recording] = {}


def wait_for(other: core.Recording, thread: object) -> None:
    """Wait while `other` may yet produce what this thread needs."""
    if other in listening():
        return
    deadline = time.monotonic() + MAX_WAIT_SECONDS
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


def _waits_for(recording: core.Recording | None, thread: object) -> bool:
    seen = set()
    while recording is not None and recording.thread not in seen:
        if recording.thread == thread:
            return True
        seen.add(recording.thread)
        recording = _awaited_by_thread.get(recording.thread)
    return False


def _has_read_otherwise(recording: core.Recording) -> bool:
    try:
        catch_up(recording)
        selection, key = key_so_far(recording)
        return bool(selection.peek() != key)
    except Exception:  # from a source that this thread's own call may not read, or may catch
        return True
