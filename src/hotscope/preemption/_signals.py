"""Holding signals back until a step boundary."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from ._wrapping import wrapping

# `signal.signal` and `signal.getsignal` call this module's, however they were imported.
_signal = importlib.import_module("_signal")
_set_handler, _get_handler = _signal.signal, _signal.getsignal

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

    def restore(self) -> None:
        if _libc is not None:
            _libc.sigaction(self._number, self._struct, None)


class _Handler(NamedTuple):
    in_python: Any
    in_system: _Action | None = None

    def install(self, number: int) -> None:
        _set_handler(number, _signal.SIG_DFL if self.in_python is None else self.in_python)
        if self.in_system is not None:
            self.in_system.restore()


class SignalTrap:
    """Catches signals between `open` and `close`, and passes on those that nobody dealt with.

    A handler that other code installs meanwhile is displaced: it takes effect only at `close`.
    One from Python is never in force before then. One from C is, until the next `reclaim`.
    """

    def __init__(self, signals: Iterable[int] | int, on_signal: Callable[[str], None]) -> None:
        numbers = [signals] if isinstance(signals, (int, str)) else signals
        try:
            self.signals = frozenset(map(signal.Signals, numbers))
        except (TypeError, ValueError) as error:
            raise ValueError(f"signals must be members of signal.Signals: {error}") from None
        self._on_signal = on_signal
        self._before: dict[int, _Handler] = {}
        self._ours: dict[int, _Action] = {}
        self._after: dict[int, _Handler] = {}
        self._wrappers = contextlib.ExitStack()
        self.pending: dict[int, FrameType | None] = {}

    def open(self) -> None:
        if not self.signals:
            return
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError(
                "a PreemptionGuard can catch signals only on the main thread; on another thread, "
                "pass signals=()"
            )
        _open_traps.append(self)
        for number in self.signals:
            try:
                action = _Action(number)
                previous = _set_handler(number, self._handle)
            except (OSError, ValueError) as error:
                self.close()
                raise ValueError(f"{number.name} cannot be caught: {error}") from None
            self._before[number] = self._after[number] = _Handler(previous, action)
            self._ours[number] = _Action(number)
        self._wrappers.enter_context(wrapping(_signal, "signal", self._displace))
        self._wrappers.enter_context(wrapping(_signal, "getsignal", self._apparent_handler))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self in _open_traps:
            self.pending[number] = frame
            self._on_signal(signal.Signals(number).name)
        # Code that took the signal over has kept this handler, and has put it back or chains to it.
        elif _get_handler(number) == self._handle:
            self._before[number].install(number)
            signal.raise_signal(number)
        elif callable(previous := self._before[number].in_python):
            previous(number, frame)

    def _apparent_handler(self, getsignal: Callable[[int], Any], number: int) -> Any:
        if number not in self._after:
            return getsignal(number)
        handler = self._after[number].in_python
        return self._handle if handler is self._before[number].in_python else handler

    def _displace(self, install: Callable[[int, Any], Any], number: int, handler: Any) -> Any:
        is_valid = callable(handler) or handler in (signal.SIG_DFL, signal.SIG_IGN)
        is_allowed = threading.current_thread() is threading.main_thread()
        if not (number in self._after and is_valid and is_allowed):
            return install(number, handler)
        previous = self._apparent_handler(_get_handler, number)
        self._after[number] = self._before[number] if handler == self._handle else _Handler(handler)
        return previous

    def reclaim(self) -> None:
        """Take each signal back from a handler that C code has installed since."""
        for number, ours in self._ours.items():
            now = _Action(number)
            if now.handler != ours.handler and _get_handler(number) == self._handle:
                ours.restore()
                self._after[number] = self._after[number]._replace(in_system=now)
                _logger.error(
                    "C code, such as jax.distributed.initialize, took over %s inside the "
                    "PreemptionGuard, so the guard has missed any such signal since then. The "
                    "guard has now restored its handler. To miss no signal, enter the guard after "
                    "that code has run",
                    signal.Signals(number).name,
                )

    def finish_pending(self) -> None:
        """Give the signals that came to the displaced Python handlers, and to nobody else."""
        try:
            for number, frame in list(self.pending.items()):
                handler = self._apparent_handler(_get_handler, number)
                if callable(handler) and handler != self._handle:
                    handler(number, frame)
        finally:
            self.pending.clear()  # Only now, since a handler may chain to ours.

    def close(self) -> None:
        self.reclaim()
        self._ours.clear()
        self._wrappers.close()
        while self._after:
            number, after = self._after.popitem()
            before = self._before[number]
            _Handler(before.in_python, after.in_system).install(number)
            if after.in_python is not before.in_python:
                # Through the module, so that a trap around this one displaces it in turn.
                _signal.signal(number, after.in_python)
                if after.in_system is not None:
                    after.in_system.restore()
        if self in _open_traps:
            _open_traps.remove(self)
        pending, self.pending = self.pending, {}
        for number in pending:
            signal.raise_signal(number)

    def close_in_child(self) -> None:
        # A handler from C may need threads that the child does not have, as JAX's does.
        self._after = {number: _Handler(after.in_python) for number, after in self._after.items()}
        self._ours.clear()
        self.pending.clear()
        self.close()


_forking = threading.local()


def _block_for_fork() -> None:
    """Python drops a signal that reaches a child before its fork handlers have run."""
    trapped = [number for trap in _open_traps for number in trap.signals]
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, trapped) if trapped else None


def _unblock() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _release_child() -> None:
    """A forked child must still die when it is told to."""
    for trap in _open_traps[::-1]:
        trap.close_in_child()
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_for_fork, after_in_parent=_unblock, after_in_child=_release_child
    )
