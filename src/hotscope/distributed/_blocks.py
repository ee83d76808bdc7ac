"""What the body of an `atomic_write` has begun, and must have ended before the commit."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
import gc
import itertools
import os
import threading
import types
from collections.abc import Callable
from typing import Any

# A ContextVar, so that a block does not count what other tasks of its event loop begin. It is
# never reset, since a block may end in another context. Those that have ended are skipped.
_blocks: contextvars.ContextVar[tuple[Block, ...]] = contextvars.ContextVar("hotscope.blocks")
_HOLDERS = tuple, list, dict, functools.partial, types.CellType, types.MethodType
_MAX_SEARCHED = 200


@dataclasses.dataclass(eq=False)
class Work:
    """A thread, future, process or open file."""

    name: str
    is_unfinished: Callable[[], bool]
    # A failure that the body was not told of.
    lost_error: Callable[[], BaseException | None] = lambda: None
    # Only for work that is known to end by itself.
    wait: Callable[[], object] | None = None
    is_file: bool = False


class Block:
    """The body of one `atomic_write`. `prefix` is part of each path in its staging."""

    def __init__(self, path: str, prefix: str) -> None:
        self.path, self.prefix = path, prefix
        self.thread, self.has_forked = threading.get_ident(), False
        self._process: int | None = os.getpid()
        self._work: dict[object, Work] = {}
        self._prune_at = 1
        _blocks.set((*open_blocks(), self))

    @property
    def is_open(self) -> bool:
        """A child that was forked in the body leaves the block to its parent."""
        return self._process == os.getpid()

    def close(self) -> None:
        self._process = None
        self._work.clear()
        _blocks.set(open_blocks())

    def is_named_by(self, *arguments: object) -> bool:
        paths = (str(it) for it in arguments if isinstance(it, (str, bytes, os.PathLike)))
        return any(self.prefix in path for path in paths)

    def is_given_to(self, *things: object) -> bool:
        """Return whether a staged path lies near by, as among arguments or in a closure."""
        near = list(things)
        for thing in itertools.islice(near, _MAX_SEARCHED):  # which grows as we go
            if self.is_named_by(thing):
                return True
            if isinstance(thing, types.FunctionType):  # but not its globals
                near += thing.__closure__ or (), thing.__defaults__
            elif isinstance(thing, types.CoroutineType):
                near += thing.cr_frame.f_locals.values() if thing.cr_frame else ()
            elif isinstance(thing, _HOLDERS):
                near += gc.get_referents(thing)[:_MAX_SEARCHED]
        return False

    def add(self, key: object, work: Work) -> None:
        """Note `work`, in place of any with that key."""
        # A future holds its result, which may be a whole shard.
        if len(self._work) >= self._prune_at:
            for old_key, old in self._work.copy().items():
                if not (old.is_unfinished() or old.lost_error()):
                    self.forget(old_key)
            self._prune_at = 2 * len(self._work) + 1
        self._work[key] = work

    def forget(self, key: object) -> None:
        self._work.pop(key, None)

    def finish(self) -> None:
        """Wait for the saves that are known. Raise if other work is unfinished, or has failed."""
        if self._work.pop(threading.current_thread(), None):
            # A save's own callback is ending the block, and the rest of that save waits for it.
            self._work = {key: work for key, work in self._work.copy().items() if not work.wait}
        while waits := [w.wait for w in self._work.copy().values() if w.wait and w.is_unfinished()]:
            for wait in waits:
                wait()
        for work in self._work.copy().values():
            if work.is_unfinished():
                raise (still_open if work.is_file else still_running)(self.path, work.name)
            if error := work.lost_error():
                remedy = "Close it" if work.is_file else "Handle that error"
                if isinstance(error, asyncio.CancelledError):  # We cannot tell if it was caught.
                    remedy = "Let it finish"
                raise OSError(
                    f"{work.name} failed with {error!r}, so {self.path!r} is unchanged. "
                    f"{remedy} inside the block"
                ) from error


def open_blocks() -> tuple[Block, ...]:
    """Return the blocks that the calling code works for."""
    blocks = _blocks.get(())
    return blocks and tuple(block for block in blocks if block.is_open)


def run_for(
    blocks: tuple[Block, ...], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call `function`, and count the work that it begins as that of `blocks`."""
    token = _blocks.set(blocks)
    try:
        return function(*args, **kwargs)
    finally:
        _blocks.reset(token)


def still_open(path: str, name: str) -> OSError:
    return OSError(
        f"{name} is still open for writing, so {path!r} is unchanged. Close it inside the block"
    )


def still_running(path: str, name: str) -> OSError:
    return OSError(
        f"{name} was started in the atomic_write block and is still running, so {path!r} is "
        "unchanged. Wait for it inside the block, or start it outside the block if it is not part "
        "of the save"
    )
