"""`atomic_write` on a local or mounted file system."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _background, _open_files, _staging, _syscalls
from ._storage import is_real_directory, remove_local
from ._worker import Worker

_logger = logging.getLogger("hotscope")


class LocalTarget:
    """The place of a checkpoint. `on_commit` is called with its path once it has changed."""

    def __init__(self, folder: str, name: str, on_commit: Callable[[str], None] | None) -> None:
        self._given_folder = folder or os.curdir
        # The real path outlasts a change of directory or of a link.
        self._folder = os.path.realpath(self._given_folder)
        self._name = name
        self._path = os.path.join(self._folder, name)
        self._on_commit = on_commit

    def staging(self, prefix: str) -> str:
        return os.path.join(self._folder, _staging.staging_name(prefix, self._name))

    def has_shared_staging(self, prefix: str) -> bool:
        # NFS remembers for a while that a folder was missing. An attempt to make it ends that.
        with contextlib.suppress(OSError):
            os.makedirs(self._folder)
        return os.path.isdir(self.staging(prefix))

    def sync(self, prefix: str) -> None:
        """A worker cannot tell its own files from the others', which may come and go meanwhile."""
        self._flush(prefix, is_changing=True)

    def _flush(self, prefix: str, is_changing: bool = False) -> dict[str, os.stat_result]:
        staging = self.staging(prefix)
        staged = _sync_tree(staging, is_changing) if os.path.lexists(staging) else {}
        if _open_files.flush_those_open(self._path, staged):
            return _sync_tree(staging, is_changing)
        return staged

    @contextlib.contextmanager
    def write(self, worker: Worker, is_shared: bool = False) -> Iterator[str]:
        """Give the prefix of a staging path, which is committed if `worker` is the chief."""
        folder, path = self._folder, self._path
        with contextlib.ExitStack() as cleanup:
            try:
                _make_folder(self._given_folder)
                _sweep(folder, self._name, worker)
                prefix = cleanup.enter_context(_claim_prefix(folder, worker))
            except OSError as error:
                raise OSError(error.errno, f"cannot write here ({error.strerror})", path) from error
            if worker.is_chief:
                _check_replaceable(os.path.join(folder, prefix), path)
            if is_shared:
                if os.path.isfile(path):
                    raise _staging.wrong_kind(path, is_directory=False)
                os.mkdir(self.staging(prefix))

            process = os.getpid()
            yield prefix
            # A child that was forked in the body leaves the write to its parent.
            if worker.is_chief and os.getpid() == process:
                self._commit(worker, prefix)

    def _commit(self, worker: Worker, prefix: str) -> None:
        path, staging = self._path, self.staging(prefix)
        _check_room(os.path.join(self._folder, f"{prefix}-probe1"), path)
        staged = self._flush(prefix)
        if not any(stat.S_ISREG(status.st_mode) and status.st_size for status in staged.values()):
            raise _staging.nothing_written(path, staging)
        names = set(_own_names(self._folder, worker, prefix))
        if f"{prefix}.lock" not in names:
            raise OSError(f"another job swept {staging!r} away, so {path!r} is unchanged")
        _staging.check_no_companions(path, os.path.basename(staging), names - {f"{prefix}.lock"})
        _background.check_finished(path, [e for e in staged if e != staging], _read_if_file)
        _put_in_place(staging, path)
        if self._on_commit is not None:
            self._on_commit(os.path.join(self._given_folder, self._name))


def _make_folder(folder: str) -> None:
    missing, ancestor = [], os.path.realpath(folder)
    while not os.path.exists(ancestor) and ancestor not in missing:
        missing.append(ancestor)
        ancestor = os.path.dirname(ancestor)
    os.makedirs(folder, exist_ok=True)
    for created in missing:
        _syscalls.sync(os.path.dirname(created))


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
            if name.endswith(".lock"):
                return


def _sweep(folder: str, name: str, worker: Worker) -> None:
    """Remove what this worker's dead predecessors left. Independent jobs may share a folder."""
    for prefix, names in _staging.by_prefix(worker, os.listdir(folder)).items():
        lock_path = os.path.join(folder, f"{prefix}.lock")
        try:
            if sys.platform == "win32":
                os.unlink(lock_path)  # which fails for as long as its writer has it open
                _discard(folder, names)
                continue
            with open(lock_path, "r+b") as lock:
                is_dead = _syscalls.try_lock(lock.fileno())
                if is_dead or (is_dead is None and _staging.staging_name(prefix, name) in names):
                    _discard(folder, names)
        except FileNotFoundError:
            _discard(folder, names)
        except OSError:
            continue  # another user's, or a live writer's


def _needs_exchange(path: str) -> bool:
    return os.path.isdir(path) and (os.path.islink(path) or bool(os.listdir(path)))


def _check_replaceable(prefix: str, path: str) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OSError(f"{path!r} is neither a file nor a directory")
    if _needs_exchange(path):
        _probe(prefix, os.mkdir, _syscalls.exchange, _staging.cannot_replace_directory(path))
    else:
        # Some mounts of object stores have no rename.
        problem = f"the file system of {path!r} cannot rename; for an object store, pass its URL"
        _probe(prefix, lambda probe: open(probe, "xb").close(), os.replace, OSError(problem))


def _probe(
    prefix: str, make: Callable[[str], None], move: Callable[[str, str], None], refusal: OSError
) -> None:
    probes = f"{prefix}-probe1", f"{prefix}-probe2"
    for probe in probes:
        make(probe)
    try:
        move(*probes)
    except OSError as error:
        if error.errno in _syscalls.UNSUPPORTED:
            raise refusal from error
        raise
    finally:
        for probe in probes:
            remove_local(probe)


def _check_room(probe: str, path: str) -> None:
    """If a finalizer closes a file, nobody is told that its last flush has failed."""
    try:
        try:
            Path(probe).write_bytes(b"1")
        finally:
            remove_local(probe)
    except OSError as error:
        problem = (
            f"{error.strerror}, so a file may be cut short. Free some space; this is unchanged"
        )
        raise OSError(error.errno, problem, path) from error


def _read_if_file(path: str) -> bytes:
    return Path(path).read_bytes() if os.path.isfile(path) else b""


def _sync_tree(path: str, is_changing: bool = False) -> dict[str, os.stat_result]:
    """Flush everything at and below `path`, and return the status of each. It follows no link."""
    found = {}
    try:
        found[path] = os.lstat(path)
        is_directory = stat.S_ISDIR(found[path].st_mode)
        for name in os.listdir(path) if is_directory else ():
            found.update(_sync_tree(os.path.join(path, name), is_changing))
        if is_directory or stat.S_ISREG(found[path].st_mode):
            _syscalls.sync(path)
    except FileNotFoundError as error:
        # An error with no file name is from fsync itself, and not from finding the file.
        if not is_changing or error.filename is None:
            raise
    return found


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
        if sys.platform == "win32" and is_real_directory(path):
            os.rmdir(path)  # It is empty, and Windows renames over no directory.
        os.replace(staging, path)
    # The old checkpoint may go only once the new name is on the disk.
    _syscalls.sync(os.path.dirname(path))
