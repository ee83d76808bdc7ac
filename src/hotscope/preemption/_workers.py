"""What a helper process does to outlive a notice, so that its job can save."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Set

from .._core import core
from .._frameworks import torch_loaders

_NOTICES = "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"
_WATCH_SECONDS = 0.5


def ignore_notices(*_: object) -> None:
    """Make this helper process survive a signal sent to the whole job, so that the job can save.

    Call it in a child process that your training steps need and that `PreemptionGuard` does not
    protect, such as one started with `subprocess`. It ignores its arguments, so it can be a pool's
    `initializer`.

    The process then ignores SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2. It still exits
    on a SIGTERM from its parent, and when its parent ends. Raises `ValueError` unless it is called
    on the main thread. On Windows it does nothing.
    """
    if sys.platform != "win32":
        outlive({getattr(signal, name) for name in _NOTICES})


def outlive(signals: Set[int], exit_code: int = 0) -> None:
    """Ignore `signals`, but exit with `exit_code` on a SIGTERM from the parent."""
    if threading.current_thread() is not threading.main_thread():
        raise ValueError("ignore_notices() must be called on the main thread")
    # The thread that is started below inherits this, and so never takes one of them.
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    parent = _watch_parent(os.getpid())
    for number in signals - {signal.SIGTERM}:
        # Not SIG_IGN, which the programs that this one starts would inherit.
        signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    if signal.SIGTERM in signals:
        core.obey_sigterm_only_from(parent, exit_code)


def run_protected(run: Callable[[], object], signals: Set[int]) -> None:
    """Stand in for `Process.run`, in a process that was started with `signals` blocked."""
    outlive(signals, 128 + signal.SIGTERM)
    if signal.SIGURG in signal.sigpending():  # which its parent sends along with `terminate()`
        os._exit(128 + signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])

    def keep_ours(set_handlers: Callable[[], object]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        set_handlers()
        outlive(signals)  # A loader takes any exit code but 0 for a crash.

    torch_loaders.wrap_setting_of_handlers(keep_ours)
    run()


@functools.cache
def _watch_parent(process: int) -> int:
    """End this process when its parent ends, and return the parent's id."""
    # Under a fork server, the process that made this one is not its parent to the system.
    creator, parent = multiprocessing.parent_process(), os.getppid()

    def end_with_parent() -> None:
        while os.getppid() == parent and (creator is None or creator.is_alive()):
            time.sleep(_WATCH_SECONDS)
        os._exit(0)

    threading.Thread(target=end_with_parent, name="hotscope: the parent", daemon=True).start()
    return (creator and creator.pid) or parent
