"""Telling who sent a SIGTERM, which a handler that is written in Python cannot."""

from __future__ import annotations

import os
import sys

# What a process does with a SIGTERM whose sender it cannot tell: neither die at once nor hang.
_SECONDS_IF_UNSURE = 30.0


def obey_sigterm_only_from(sender: int, /) -> None:
    """Exit at once, with 0, on a SIGTERM from that process, and ignore any other."""
    import signal
    import threading

    def end_later(*_: object) -> None:
        timer = threading.Timer(_SECONDS_IF_UNSURE, os._exit, [0])
        timer.daemon = True
        timer.start()

    # This handles what reaches a thread that is running already, and so does not block it.
    signal.signal(signal.SIGTERM, end_later)
    if sys.platform != "linux":
        return

    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != sender:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=wait, name="hotscope: SIGTERM", daemon=True).start()
