"""How a guard protects the job's helper processes, which a launcher signals along with it.

A helper is a process of `multiprocessing` that serves its parent and ends with it: a daemon, as the
workers of a `DataLoader` or a `Pool` are, an executor's worker, or a manager's server. Any other
is left to die, or else the job would wait for it as it exits.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from multiprocessing import forkserver, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from .._frameworks import torch_loaders
from ._workers import ignore_notices, outlive, run_protected
from ._wrapping import wrapping

_HELPERS_THAT_ARE_NO_DAEMONS = {
    ("concurrent.futures.process", "_process_worker"),
    ("multiprocessing.managers", "_run_server"),
}

# The signals that each process outlives.
_protected: weakref.WeakKeyDictionary[BaseProcess, set[int]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def protecting_helpers(signals: frozenset[int]) -> Iterator[None]:
    """Make helpers outlive `signals`. Raises `RuntimeError` if running ones cannot be made to."""
    if not signals or sys.platform == "win32":
        yield
        return
    with (
        wrapping(BaseProcess, "start", functools.partial(_start, signals)),
        wrapping(forkserver, "connect_to_new_process", functools.partial(_connect, signals)),
    ):
        _protect_running(signals)
        yield


def _start(signals: frozenset[int], start: Callable[[Any], None], process: Any) -> None:
    target = getattr(process, "_target", None)
    name = getattr(target, "__module__", None), getattr(target, "__name__", None)
    if not (getattr(process, "daemon", False) or name in _HELPERS_THAT_ARE_NO_DAEMONS):
        return start(process)
    if _start_method(process) != "fork":
        resource_tracker.ensure_running()  # Starting it later would unblock SIGTERM.

    own_run = vars(process).get("run")
    process.run = functools.partial(run_protected, process.run, signals)
    # The child inherits the mask, so no signal can reach it before it is ready.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals | {signal.SIGURG})
    try:
        start(process)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        del process.run
        if own_run is not None:
            process.run = own_run
    _protected.setdefault(process, set()).update(signals)
    process.terminate = functools.partial(_terminate, weakref.ref(process))


def _terminate(reference: Callable[[], Any]) -> None:
    """While a helper starts, a SIGTERM is lost if a notice is pending. SIGURG tells it of that."""
    process = reference()
    if process.exitcode is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGURG)
    type(process).terminate(process)


def _start_method(process: BaseProcess) -> str | None:
    return getattr(process, "_start_method", None) or multiprocessing.get_start_method()


def _connect(signals: frozenset[int], connect: Callable[[Any], Any], fds: Any) -> Any:
    blocked = frozenset(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    if signals <= blocked:
        connect = _fork_server(os.getpid(), blocked).connect_to_new_process
    return connect(fds)


@functools.cache
def _fork_server(process: int, blocked: frozenset[int]) -> forkserver.ForkServer:
    """Return a server for helpers alone, which will inherit the mask and pass it on to them.

    The usual one would die of a notice, and its children would then count as dead.
    """
    server = forkserver.ForkServer()
    server.set_forkserver_preload(vars(forkserver)["_forkserver"]._preload_modules)
    return server


def _protect_running(signals: frozenset[int]) -> None:
    children = multiprocessing.active_children()
    exposed = {child for child in children if not signals <= _protected.get(child, set())}
    if not exposed:
        return
    # Nothing leads from a process to its owner.
    objects = gc.get_objects()
    # The usual fork server cannot be protected, and its children count as dead once it is.
    doomed = {child for child in exposed if _start_method(child) == "forkserver"}
    for pool, workers in _open_pools(objects):
        if (doomed if pool._initializer is ignore_notices else exposed).intersection(workers):
            raise RuntimeError(
                f"a preemption signal would kill the workers of a {type(pool).__name__} that was "
                "started before the PreemptionGuard: start it inside the guard, or close it "
                "first. With the fork or spawn start method, you can instead give the pool "
                "initializer=hotscope.preemption.ignore_notices"
            )
    for worker, call in torch_loaders.running_workers(objects):
        if worker in doomed:
            raise RuntimeError(
                "a preemption signal would kill the fork server of a DataLoader whose workers "
                "were started before the PreemptionGuard. Do not iterate over the loader until "
                'you are inside the guard, or give it multiprocessing_context="spawn"'
            )
        if worker in exposed:
            call(functools.partial(outlive, signals))
            _protected.setdefault(worker, set()).update(signals)


def _open_pools(objects: list[Any]) -> Iterator[tuple[Any, list[BaseProcess]]]:
    if module := sys.modules.get("multiprocessing.pool"):
        for pool in objects:
            if issubclass(type(pool), module.Pool) and pool._state == module.RUN:
                yield pool, list(pool._pool)
    if module := sys.modules.get("concurrent.futures.process"):
        for pool in objects:
            if issubclass(type(pool), module.ProcessPoolExecutor):
                yield pool, list((getattr(pool, "_processes", None) or {}).values())
