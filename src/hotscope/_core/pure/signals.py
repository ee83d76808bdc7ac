"""Telling who sent a SIGTERM, which a handler that is written in Python cannot."""

from __future__ import annotations

import _thread
import functools
import os
import sys

# What a process does with a SIGTERM whose sender it cannot tell: neither die at once nor hang.
_SECONDS_IF_UNSURE = 30.0

_sender = _exit_code = 0


def obey_sigterm_only_from(sender: int, exit_code: int, /) -> None:
    """Exit at once on a SIGTERM from that process, and ignore any other.

    The caller may have blocked SIGTERM until now, and must not unblock it.
    """
    import signal

    global _sender, _exit_code
    _sender, _exit_code = sender, exit_code
    # This handles what reaches a thread that is running already, and so does not block it.
    signal.signal(signal.SIGTERM, _end_later)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        _start_waiting(os.getpid())
    elif sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _end_later(*_: object) -> None:
    import threading

    timer = threading.Timer(_SECONDS_IF_UNSURE, os._exit, [_exit_code])
    timer.daemon = True
    timer.start()


@functools.cache
def _start_waiting(process: int) -> None:
    import signal
    import threading

    assert sys.platform == "linux"

    def wait() -> None:
        while True:
            sender = signal.sigwaitinfo([signal.SIGTERM]).si_pid
            handler = signal.getsignal(signal.SIGTERM)
            if callable(handler) and handler is not _end_later:  # The program has set its own.
                _thread.interrupt_main(signal.SIGTERM)
            elif sender == _sender:
                os._exit(_exit_code)

    threading.Thread(target=wait, name="hotscope: SIGTERM", daemon=True).start()
