"""`atomic_write` on a local or mounted file system."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator

from . import _staging, _syscalls
from ._storage import is_real_directory, remove_local
from ._worker import Worker

_logger = logging.getLogger("hotscope")


@contextlib.contextmanager
def write_local(folder: str, name: str, worker: Worker) -> Iterator[str]:
    with contextlib.ExitStack() as cleanup:
        try:
            folder = _make_folder(folder or os.curdir)
            _sweep(folder, name, worker)
            prefix = cleanup.enter_context(_claim_prefix(folder, worker))
        except OSError as error:
            path = os.path.join(folder, name)
            raise OSError(error.errno, f"cannot write here ({error.strerror})", path) from error
        path = os.path.join(folder, name)
        if worker.is_chief:
            _check_replaceable(os.path.join(folder, prefix), path)

        staging, process = os.path.join(folder, _staging.staging_name(prefix, name)), os.getpid()
        yield staging
        # A child that was forked in the body leaves the write to its parent.
        if worker.is_chief and os.getpid() == process:
            if _sync_tree(staging) == 0:
                raise _staging.nothing_written(path, staging)
            names = set(_own_names(folder, worker, prefix))
            if f"{prefix}.lock" not in names:
                raise OSError(f"another job swept {staging!r} away, so {path!r} is unchanged")
            _staging.check_no_companions(
                path, os.path.basename(staging), names - {f"{prefix}.lock"}
            )
            _put_in_place(staging, path)


def _make_folder(folder: str) -> str:
    """Return its real path, which outlasts a change of directory or of a link."""
    missing, ancestor = [], os.path.realpath(folder)
    while not os.path.exists(ancestor) and ancestor not in missing:
        missing.append(ancestor)
        ancestor = os.path.dirname(ancestor)
    os.makedirs(folder, exist_ok=True)
    for created in missing:
        _syscalls.sync(os.path.dirname(created))
    return os.path.realpath(folder)


@contextlib.contextmanager
def _claim_prefix(folder: str, worker: Worker) -> Iterator[str]:
    """Hold a lock that tells sweepers to keep away, then remove all that has the prefix."""
    while True:
        prefix = _staging.new_prefix(worker)
        lock_path = os.path.join(folder, f"{prefix}.lock")
        lock = open(lock_path, "xb")  # noqa: SIM115
        # A sweeper may have come between the file and its lock.
        if _syscalls.try_lock(lock.fileno()) is not False and os.path.exists(lock_path):
            break
        lock.close()
    process = os.getpid()
    try:
        yield prefix
    finally:
        lock.close()
        if os.getpid() == process:
            with contextlib.suppress(FileNotFoundError):
                _discard(folder, _own_names(folder, worker, prefix))


def _own_names(folder: str, worker: Worker, prefix: str) -> list[str]:
    return _staging.by_prefix(worker, os.listdir(folder)).get(prefix, [])


def _discard(folder: str, names: list[str]) -> None:
    # The lock goes first. Should its writer be alive after all, it then knows not to commit.
    for name in sorted(names, key=lambda name: not name.endswith(".lock")):
        try:
            remove_local(os.path.join(folder, name))
        except OSError as error:
            _logger.warning("could not remove %s: %s", os.path.join(folder, name), error)


def _sweep(folder: str, name: str, worker: Worker) -> None:
    """Remove what this worker's dead predecessors left. Independent jobs may share a folder."""
    for prefix, names in _staging.by_prefix(worker, os.listdir(folder)).items():
        try:
            with open(os.path.join(folder, f"{prefix}.lock"), "r+b") as lock:
                is_dead = _syscalls.try_lock(lock.fileno())
                if is_dead:
                    _discard(folder, names)
        except FileNotFoundError:
            _discard(folder, names)
        except OSError:
            continue  # another user's
        else:
            if is_dead is None and _staging.staging_name(prefix, name) in names:
                _discard(folder, names)


def _needs_exchange(path: str) -> bool:
    return os.path.isdir(path) and (os.path.islink(path) or bool(os.listdir(path)))


def _check_replaceable(prefix: str, path: str) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OSError(f"{path!r} is neither a file nor a directory")
    if not _needs_exchange(path):
        return
    probes = f"{prefix}-probe1", f"{prefix}-probe2"
    for probe in probes:
        os.mkdir(probe)
    try:
        _syscalls.exchange(*probes)
    except OSError as error:
        if error.errno in _syscalls.UNSUPPORTED:
            raise _staging.cannot_replace_directory(path) from error
        raise
    finally:
        for probe in probes:
            os.rmdir(probe)


def _sync_tree(path: str) -> int:
    """Flush everything at and below `path`, and return how many bytes its files hold."""
    if is_real_directory(path):
        size = sum(_sync_tree(os.path.join(path, name)) for name in os.listdir(path))
    elif os.path.isfile(path) and not os.path.islink(path):
        size = os.path.getsize(path)
    else:
        return 0
    _syscalls.sync(path)
    return size


def _put_in_place(staging: str, path: str) -> None:
    is_directory = os.path.isdir(staging)
    if os.path.exists(path):
        if os.path.isdir(path) != is_directory:
            raise _staging.wrong_kind(path, os.path.isdir(path))
        with contextlib.suppress(OSError):
            shutil.copymode(path, staging)
    if is_directory and (os.path.islink(path) or _needs_exchange(path)):
        _syscalls.exchange(staging, path)
    else:
        os.replace(staging, path)
    # The old checkpoint may go only once the new name is on the disk.
    _syscalls.sync(os.path.dirname(path))
