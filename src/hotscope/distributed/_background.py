"""Noting the threads, futures and processes that the body of an `atomic_write` begins."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent import futures
from multiprocessing.pool import ApplyResult, IMapIterator
from multiprocessing.process import BaseProcess
from typing import Any

from .._core.shared.handoffs import add_carrier, is_part_of_pool, wrap_method
from ._blocks import Block, Work, open_blocks, run_for

# What these hand to a thread or a pool ends by itself, so a block waits for it.
_KNOWN_PACKAGES = "torch.distributed.checkpoint.", "orbax.", "fsspec.asyn"
# Attributes that are put on futures and processes.
_IS_UNREAD, _HAS_PATH = "_hotscope_is_unread", "_hotscope_has_path"

Function = Callable[..., Any]


@functools.cache
def install() -> None:
    add_carrier(_carry_blocks, "threading", "concurrent.futures.thread")
    wrap_method(futures.ThreadPoolExecutor, "submit", _note_submission)
    wrap_method(futures.ProcessPoolExecutor, "submit", _note_submission)
    wrap_method(threading.Thread, "start", _forget_unless_started)
    wrap_method(futures.Future, "__init__", _note_future)
    for name in {"result", "exception", "_get_snapshot"}.intersection(vars(futures.Future)):
        wrap_method(futures.Future, name, _note_reading)  # asyncio calls the last, from 3.15 on.
    wrap_method(ApplyResult, "__init__", _note_pools_result)
    wrap_method(ApplyResult, "get", _note_reading)
    wrap_method(ApplyResult, "successful", _note_reading)
    wrap_method(IMapIterator, "__init__", _note_pools_results)
    wrap_method(BaseProcess, "start", _note_process)
    for name in ("terminate", "kill"):
        wrap_method(BaseProcess, name, _note_outcome_known)
    exit_code = functools.partial(_note_outcome_known, vars(BaseProcess)["exitcode"].fget)
    BaseProcess.exitcode = property(exit_code)  # type: ignore[assignment, method-assign]
    wrap_method(subprocess.Popen, "__init__", _note_program)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_note_fork)


def _callers_are_known() -> list[bool]:
    """For each frame outside this package, from the innermost."""
    modules = (
        str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = f"{__name__.rsplit('.', 2)[0]}."
    return [module.startswith(_KNOWN_PACKAGES) for module in modules if not module.startswith(ours)]


def _blocks_awaiting(worker: Any) -> list[Block]:
    """A daemon, such as a library's helper, counts only if it is given a staged path."""
    given = vars(worker).values()
    return [block for block in open_blocks() if not worker.daemon or block.is_given_to(*given)]


def _carry_blocks(function: Function, thread: threading.Thread | None) -> Function:
    if not (blocks := open_blocks()):
        return function
    if thread is None:
        return functools.partial(run_for, blocks, function)
    errors: list[BaseException] = []

    def run() -> None:
        try:
            run_for(blocks, function)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                errors.append(error)
            raise

    def is_running() -> bool:
        is_cancelled = isinstance(thread, threading.Timer) and thread.finished.is_set()
        return (thread.ident is None or thread.is_alive()) and not is_cancelled

    wait = thread.join if any(_callers_are_known()) else None
    work = Work(f"the thread {thread.name!r}", is_running, lambda: next(iter(errors), None), wait)
    for block in _blocks_awaiting(thread):
        block.add(thread, work)
    return run


def _forget_unless_started(start: Function, thread: threading.Thread) -> None:
    try:
        start(thread)
    finally:
        for block in open_blocks() if thread.ident is None else ():
            block.forget(thread)


def _note_submission(submit: Function, pool: object, /, *args: Any, **kwargs: Any) -> Any:
    future = submit(pool, *args, **kwargs)
    if any(block.is_given_to(*args, kwargs) for block in open_blocks()):
        setattr(future, _HAS_PATH, True)
    return future


def _note_future(initialize: Function, future: futures.Future[Any]) -> None:
    initialize(future)
    if not (blocks := open_blocks()):
        return
    is_known = _callers_are_known()
    if is_known[0]:
        return  # It is in no pool, so nothing says that it will ever be done.

    setattr(future, _IS_UNREAD, True)

    def lost_error() -> BaseException | None:
        if not getattr(future, _IS_UNREAD):
            return None
        is_dropped = future.cancelled() and hasattr(future, _HAS_PATH)
        return futures.CancelledError() if is_dropped else getattr(future, "_exception", None)

    def wait() -> None:
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        done.wait()

    work = Work("a future", lambda: not future.done(), lost_error, wait if any(is_known) else None)
    for block in blocks:
        block.add(future, work)


def _note_pools_result(initialize: Function, result: Any, *args: Any, **kwargs: Any) -> None:
    initialize(result, *args, **kwargs)

    def lost_error() -> BaseException | None:
        return result._value if getattr(result, _IS_UNREAD) and not result._success else None

    for block in open_blocks():
        setattr(result, _IS_UNREAD, result._error_callback is None)
        block.add(result, Work("a pool's task", lambda: not result.ready(), lost_error))


def _note_pools_results(initialize: Function, results: Any, *args: Any, **kwargs: Any) -> None:
    initialize(results, *args, **kwargs)

    def lost_error() -> BaseException | None:
        return next(
            (value for has_succeeded, value in [*results._items] if not has_succeeded), None
        )

    for block in open_blocks():
        work = Work("a pool's task", lambda: results._index != results._length, lost_error)
        block.add(results, work)


def _note_reading(read: Function, future: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return read(future, *args, **kwargs)
    finally:
        if hasattr(future, _IS_UNREAD):
            is_done = future.ready() if isinstance(future, ApplyResult) else future.done()
            setattr(future, _IS_UNREAD, not is_done)
        del future  # as in wrap_method


def _note_process(start: Function, process: Any) -> None:
    blocks = [] if is_part_of_pool(process) else _blocks_awaiting(process)
    run_for((), start, process)  # It is judged here, and not as any other fork.
    if not blocks:
        return
    child = process._popen  # which outlasts `close`
    setattr(process, _IS_UNREAD, True)

    def lost_error() -> BaseException | None:
        has_failed = child.poll() and getattr(process, _IS_UNREAD)
        return ChildProcessError(f"exit code {child.poll()}") if has_failed else None

    work = Work(f"the process {process.name!r}", lambda: child.poll() is None, lost_error)
    for block in blocks:
        block.add(process, work)


def _note_outcome_known(method: Function, process: Any) -> Any:
    answer = method(process)
    if hasattr(process, _IS_UNREAD) and (answer or method.__name__ != "exitcode"):
        setattr(process, _IS_UNREAD, False)
    return answer


def _note_program(initialize: Function, child: Any, *args: Any, **kwargs: Any) -> None:
    initialize(child, *args, **kwargs)
    words = child.args if isinstance(child.args, (list, tuple)) else [child.args]
    for block in open_blocks():
        if block.is_named_by(*words, kwargs.get("cwd")):
            block.add(child, Work(f"process {child.pid}", lambda: child.poll() is None))


def _note_fork() -> None:
    for block in open_blocks():
        block.has_forked = True
