"""Noting the tasks of asyncio and trio, and the greenlets of gevent, that a body begins."""

from __future__ import annotations

import asyncio
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from .._core.shared.handoffs import wrap_method
from ._blocks import Block, Work, open_blocks


def install() -> None:
    """Call as each block begins, since a library may have been imported since the last."""
    _watch_loops(asyncio.BaseEventLoop)
    if uvloop := sys.modules.get("uvloop"):
        _watch_loops(uvloop.Loop)
    if gevent := sys.modules.get("gevent"):
        gevent.Greenlet.add_spawn_callback(_note_greenlet)
    if trio := sys.modules.get("trio"):
        try:
            trio.lowlevel.add_instrument(_TRIO_INSTRUMENT)
        except RuntimeError:  # It is not running here.
            return


def _own_blocks() -> list[Block]:
    """A loop on another thread, such as fsspec's, has tasks that are its own affair."""
    return [block for block in open_blocks() if block.thread == threading.get_ident()]


@functools.cache
def _watch_loops(cls: type) -> None:
    wrap_method(cls, "create_task", _note_future)
    wrap_method(cls, "run_in_executor", _note_future)


def _note_future(begin: Callable[..., Any], loop: object, *args: Any, **kwargs: Any) -> Any:
    writes = {block: block.is_given_to(*args) for block in _own_blocks()}
    future = begin(loop, *args, **kwargs)
    for block, has_path in writes.items():
        lost_error = functools.partial(_lost_error, future, has_path)
        block.add(future, Work("a task", lambda: not future.done(), lost_error))
    return future


def _lost_error(future: Any, has_path: bool) -> BaseException | None:
    if future.cancelled():
        return asyncio.CancelledError() if has_path else None
    return future._exception if future._log_traceback else None  # as asyncio itself would log


def _note_greenlet(greenlet: Any) -> None:
    for block in open_blocks():
        block.add(greenlet, Work("a greenlet", lambda: not greenlet.dead))


class _TrioInstrument:
    """A task's error goes to its nursery, so only one that still runs is of concern."""

    def task_spawned(self, task: Any) -> None:
        for block in _own_blocks():
            work = Work(f"the task {task.name!r}", lambda: task.coro.cr_frame is not None)
            block.add(task, work)


_TRIO_INSTRUMENT = _TrioInstrument()
