"""Running an experiment in a forked child, so that the program notices nothing of it."""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import select
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from . import _isolation

# The program may replace the public names with mocks, or with gevent's.
_fork, _pipe, _read, _write, _close = os.fork, os.pipe, os.read, os.write, os.close
_kill, _wait4, _exit, _poll = os.kill, os.wait4, os._exit, select.poll
_get_ident = threading.get_ident

_FORK_WARNING = "ignore", None, DeprecationWarning, re.compile(re.escape(__name__)), 0
_SECONDS_TO_LIVE = 600
STALLED = "it stalled in a forked process, as JAX or another thread's lock can make it"

# The threads that are forking for the audit.
_forking: set[int] = set()
# In a child: the descriptor of the pipe to its parent.
_to_parent: list[int] = []


class Outcome(NamedTuple):
    value: Any
    # Why the experiment did not end, if so.
    failure: str | None
    cpu_seconds: tuple[float, float]  # in its own code, and in the kernel


def is_child() -> bool:
    return bool(_to_parent)


def hide_forks() -> None:
    """Keep the handlers that the program registers for its own forks from running at ours."""
    stock = os.register_at_fork

    def unless_ours(handler: Any) -> Any:
        if not callable(handler):
            return handler
        return lambda: _get_ident() in _forking or handler()

    def register_at_fork(**handlers: Any) -> None:
        stock(**{moment: unless_ours(handler) for moment, handler in handlers.items()})

    os.register_at_fork = register_at_fork


class CannotForkError(Exception):
    """Its message says why."""


@contextlib.contextmanager
def _hiding_sigchld() -> Iterator[None]:
    """A handler that waits for a child that the program does not have would raise, or hang."""
    if not callable(handler := signal.getsignal(signal.SIGCHLD)):
        yield
        return
    if _get_ident() != threading.main_thread().ident or not hasattr(os, "waitid"):
        raise CannotForkError("the program's handler of SIGCHLD would notice")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                signal.raise_signal(signal.SIGCHLD)  # One of its own has ended meanwhile.


@_hiding_sigchld()
def run(experiment: Callable[[], object], patience: float) -> Outcome:
    """The child is given up on if it goes `patience` seconds without a `report_progress()`."""
    try:
        reader, writer = _pipe()
    except OSError as error:
        raise CannotForkError(error.strerror) from None
    try:
        try:
            if (pid := _fork_unseen()) == 0:
                _be_child(experiment, writer)
        finally:
            _close(writer)
        try:
            value, failure = _receive(reader, patience)
        finally:
            cpu_seconds = _end(pid)
    finally:
        _close(reader)
    return Outcome(value, failure, cpu_seconds)


def _fork_unseen() -> int:
    # `catch_warnings` would make warnings show again that the program has seen once.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    filters.insert(0, _FORK_WARNING)
    _forking.add(_get_ident())
    # The program's handlers must not run in the child, which gets the signals of the whole group.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    pid = -1
    try:
        pid = _fork()
    except OSError as error:
        raise CannotForkError(error.strerror) from None
    finally:
        if pid != 0:
            _forking.discard(_get_ident())
            with contextlib.suppress(ValueError):
                filters.remove(_FORK_WARNING)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def _be_child(experiment: Callable[[], object], writer: int) -> NoReturn:
    try:
        _to_parent.append(writer)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # for when the parent has been killed
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.alarm(_SECONDS_TO_LIVE)
        _isolation.isolate(writer, stop)
        _send(experiment(), None)
    except BaseException as error:
        stop(f"the audit's own check raised {type(error).__name__}")


def report_progress() -> None:
    _write(_to_parent[0], b".")


def stop(reason: str) -> NoReturn:
    _send(None, reason)


def _send(value: Any, failure: str | None) -> NoReturn:
    try:
        data = b"!" + marshal.dumps((value, failure))
        while data:
            data = data[_write(_to_parent[0], data) :]
    finally:
        _exit(0)


def _receive(reader: int, patience: float) -> tuple[Any, str | None]:
    (poll := _poll()).register(reader)
    data = b""
    while poll.poll(patience * 1000):
        if not (chunk := _read(reader, 1 << 16)):
            return None, "it crashed in a forked process, or wrote to shared memory"
        data = (data + chunk).lstrip(b".")
        with contextlib.suppress(EOFError):  # More is to come.
            message: tuple[Any, str | None] = marshal.loads(data[1:])
            return message
    return None, STALLED


def _end(pid: int) -> tuple[float, float]:
    """Return the CPU time that the child has used."""
    try:
        _kill(pid, signal.SIGKILL)
        usage = _wait4(pid, 0)[2]
    except (ProcessLookupError, ChildProcessError):  # The program has reaped it.
        return 0, 0
    return usage.ru_utime, usage.ru_stime
