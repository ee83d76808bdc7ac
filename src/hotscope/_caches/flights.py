"""Lets threads that miss together trace once, and never lets them deadlock."""

from __future__ import annotations

import os
import threading
import time

from hotscope._reads.recordings import Recording, listening

from .keys import key_of_reads

# Past this, a waiter assumes that the tracing thread is waiting for it in some way we cannot see.
MAX_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02

_awaited_by_thread: dict[int, Flight] = {}


class Flight:
    """A miss that one thread is working on."""

    def __init__(self) -> None:
        self.recording = Recording()
        self._thread = threading.get_ident()
        self._process = os.getpid()
        self._deadline = time.monotonic() + MAX_WAIT_SECONDS
        self._has_landed = False
        self._in_the_air = threading.Lock()
        self._in_the_air.acquire()

    def land(self) -> None:
        if not self._has_landed:
            self._has_landed = True
            self._in_the_air.release()

    def wait_for(self, other: Flight) -> bool:
        """Wait while `other` may yet produce what this flight needs. Return whether it landed."""
        if other._process != self._process or other.recording in listening():
            return False
        _awaited_by_thread[self._thread] = other
        try:
            while not (self._is_awaited_by(other) or other._read_another_context()):
                if other._in_the_air.acquire(timeout=_POLL_SECONDS):
                    other._in_the_air.release()
                    return True
                if time.monotonic() > self._deadline:
                    break
            return False
        finally:
            _awaited_by_thread.pop(self._thread, None)

    def _is_awaited_by(self, other: Flight | None) -> bool:
        seen = set()
        while other is not None and other._thread not in seen:
            if other._thread == self._thread:
                return True
            seen.add(other._thread)
            other = _awaited_by_thread.get(other._thread)
        return False

    def _read_another_context(self) -> bool:
        selection, key = key_of_reads(self.recording.reads.copy())
        return bool(selection.peek() != key)
