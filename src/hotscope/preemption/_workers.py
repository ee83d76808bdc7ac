"""Keeping a job's helper processes alive until it has saved."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time

from .._core import core

_OTHER_NOTICES = "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2"
_WATCH_SECONDS = 0.5


def ignore_notices(*_: object) -> None:
    """Make this process outlive a signal to the whole job. It is for a `worker_init_fn`.

    It still obeys a SIGTERM from its parent, and ends when that does. It must be called on the
    main thread, or else raises `ValueError`.
    """
    if sys.platform == "win32":
        return
    for name in _OTHER_NOTICES:
        # Not SIG_IGN, which the programs that this one starts would inherit.
        signal.signal(getattr(signal, name), lambda *_: None)
    # Under a fork server, the process that made this one is not its parent to the system.
    creator, parent = multiprocessing.parent_process(), os.getppid()
    core.obey_sigterm_only_from((creator and creator.pid) or parent)

    def end_with_parent() -> None:
        while os.getppid() == parent and (creator is None or creator.is_alive()):
            time.sleep(_WATCH_SECONDS)
        os._exit(0)

    threading.Thread(target=end_with_parent, name="hotscope: the parent", daemon=True).start()
