"""Holding signals back until a step boundary."""

from __future__ import annotations

import ctypes
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

_open_traps: list[SignalTrap] = []
_libc = ctypes.CDLL(None) if os.name == "posix" else None
_logger = logging.getLogger("hotscope")


class _Action:
    """What the system now does on a signal. `signal.getsignal` misses handlers that C installs."""

    def __init__(self, number: int) -> None:
        self._number = number
        # Room for any `struct sigaction`, whose first field is the handler.
        self._struct = ctypes.create_string_buffer(512)
        self.handler: int | None = None
        if _libc is not None:
            _libc.sigaction(number, None, self._struct)
            self.handler = ctypes.c_void_p.from_buffer(self._struct).value

    def put_back(self) -> None:
        if _libc is not None:
            _libc.sigaction(self._number, self._struct, None)


class SignalTrap:
    """Catches signals between `open` and `close`, and passes on those that nobody dealt with."""

    def __init__(self, signals: Iterable[int] | int, on_signal: Callable[[str], None]) -> None:
        numbers = [signals] if isinstance(signals, (int, str)) else signals
        try:
            self._signals = list(dict.fromkeys(map(signal.Signals, numbers)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"signals must be members of signal.Signals: {error}") from None
        self._on_signal = on_signal
        self._previous: dict[signal.Signals, Any] = {}
        self._ours: dict[signal.Signals, _Action] = {}
        self._theirs: dict[signal.Signals, _Action] = {}
        self.pending: dict[int, None] = {}

    def open(self) -> None:
        if self._signals and threading.current_thread() is not threading.main_thread():
            raise RuntimeError("only the main thread can catch signals; on others pass signals=()")
        _open_traps.append(self)
        for number in self._signals:
            try:
                self._theirs[number] = _Action(number)
                self._previous[number] = signal.signal(number, self._handle)
                self._ours[number] = _Action(number)
            except (OSError, ValueError) as error:
                self.close()
                raise ValueError(f"{number.name} cannot be caught: {error}") from None

    def _handle(self, number: int, frame: object) -> None:
        self.pending[number] = None
        self._on_signal(signal.Signals(number).name)

    def reclaim(self) -> None:
        """Take each signal back from a handler that C code has installed since, until `close`."""
        for number, ours in self._ours.items():
            now = _Action(number)
            if now.handler != ours.handler and signal.getsignal(number) == self._handle:
                ours.put_back()
                self._theirs[number] = now
                _logger.error(
                    "C code, such as jax.distributed.initialize, took over %s inside the "
                    "PreemptionGuard, which has missed any that came since. The guard has taken "
                    "it back; to leave no gap, enter the guard after that code",
                    number.name,
                )

    def close(self) -> None:
        self.reclaim()
        self._ours.clear()
        if self in _open_traps:
            _open_traps.remove(self)
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
            if number in self._theirs:
                self._theirs.pop(number).put_back()
        pending, self.pending = self.pending, {}
        for pending_number in pending:
            signal.raise_signal(pending_number)


_forking = threading.local()


def _block_for_fork() -> None:
    """Python drops a signal that reaches a child before its fork handlers have run."""
    trapped = [number for trap in _open_traps for number in trap._signals]
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, trapped) if trapped else None


def _unblock() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _release_child() -> None:
    """A forked child, such as a pool's worker, must still die when it is told to."""
    for trap in _open_traps[::-1]:
        # A handler from C may need threads that the child does not have, as JAX's does.
        trap._ours.clear()
        trap._theirs.clear()
        trap.pending.clear()
        trap.close()
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_for_fork, after_in_parent=_unblock, after_in_child=_release_child
    )
