"""The background saves of `torch.distributed.checkpoint` and Orbax: waiting, and their marks."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

_SAVE_THREAD = re.compile(r"AsyncCheckpointExecutor_\d+|async_save|save_finalize")
# These two give their thread no name: its default one, and the module and class of its owner.
_DCP_PROCESS_MODE = (
    r"ThreadPoolExecutor-\d+_0",
    "torch.distributed.checkpoint._async_process_executor",
    "_ProcessBasedAsyncCheckpointExecutor",
)
_ORBAX_V1 = (
    r"Thread-\d+ \(_run_loop\)",
    "orbax.checkpoint.experimental.v1._src.synchronization.thread_utils",
    "BackgroundThreadRunner",
)
_SHARD = re.compile(r"__[0-9]+_[0-9]+\.distcp")
_INDEX = re.compile(r"(__[0-9]+)?\.metadata")
_UNCOMMITTED = re.compile(rb'"commit_timestamp_nsecs":\s*null')


@contextlib.contextmanager
def waiting_for_saves() -> Iterator[None]:
    """If the block succeeds, wait for the save threads that began in it."""
    before = set(threading.enumerate())
    yield
    new = {thread for thread in threading.enumerate() if thread not in before and thread.is_alive()}
    waits: dict[threading.Thread, Callable[[], object]]
    waits = {thread: thread.join for thread in new if _SAVE_THREAD.fullmatch(thread.name)}
    for owner in _owners(new, *_DCP_PROCESS_MODE):
        threads = getattr(getattr(owner, "_executor", None), "_threads", ())
        waits.update({thread: thread.join for thread in new.intersection(threads)})
    for owner in _owners(new, *_ORBAX_V1):
        thread: Any = getattr(getattr(owner, "_runner", None), "_thread", None)
        if thread in new and hasattr(owner, "_future"):  # This thread outlives its save.
            waits[thread] = functools.partial(futures.wait, [owner._future])
    # A save's own callback may end the block, and the other threads would wait for that.
    if threading.current_thread() not in waits:
        for wait in waits.values():
            wait()


def _owners(threads: set[threading.Thread], pattern: str, module: str, name: str) -> list[Any]:
    """Return the instances of a class, if one may have started any of `threads`. That is slow."""
    cls = getattr(sys.modules.get(module), name, None)
    if cls is None or not any(re.fullmatch(pattern, thread.name) for thread in threads):
        return []
    return [thing for thing in gc.get_referrers(cls) if type(thing) is cls]


def check_finished(path: str, entries: Iterable[str], read: Callable[[str], bytes]) -> None:
    """Raise if the staged files and folders in `entries` show a save that has not finished."""
    shards, indices = {}, {}
    for entry in entries:
        folder, _, name = entry.replace(os.sep, "/").rpartition("/")
        if _SHARD.fullmatch(name):
            shards[folder, name] = entry
        elif _INDEX.fullmatch(name):
            indices[folder, name] = entry
        is_uncommitted = name == "_CHECKPOINT_METADATA" and _UNCOMMITTED.search(read(entry))
        if is_uncommitted or ".orbax-checkpoint-tmp" in name or name == ".metadata.tmp":
            raise _unfinished(path, entry)
    indexed = {folder for folder, _ in indices}
    for (folder, _), entry in shards.items():
        if folder not in indexed:
            raise _unfinished(path, entry)
    for (folder, name), entry in indices.items():
        # The index is a pickle, which would run code if it were loaded.
        for shard in _SHARD.findall(read(entry).decode("latin-1")) if name == ".metadata" else ():
            if (folder, shard) not in shards:
                raise FileNotFoundError(
                    f"the checkpoint's .metadata names {shard!r}, which is not at the chief's "
                    f"staging path, so {path!r} is unchanged. For a checkpoint that several "
                    "workers write parts of, pass agree= on each"
                )


def _unfinished(path: str, entry: str) -> OSError:
    return OSError(
        f"{entry!r} belongs to a save that failed or has not finished, so {path!r} is unchanged. "
        "Wait for that save inside the block, where its own error will show"
    )
