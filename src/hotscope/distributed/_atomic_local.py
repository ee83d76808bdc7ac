"""`atomic_write` on a local or mounted file system."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _formats, _open_files, _replacing, _staging, _syscalls
from ._storage import remove_local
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

    def sync(self, prefix: str) -> dict[str, os.stat_result]:
        """Flush what is staged, and return the status of each entry. Raise if one may be short."""
        staging = self.staging(prefix)
        try:
            staged = _list_tree(staging) if os.path.lexists(staging) else {}
            _open_files.check_closed(self._path, staged)
            _check_size_limit(self._path, staged)
            for entry, status in reversed(staged.items()):
                if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
                    _syscalls.sync(entry)
        except FileNotFoundError as error:
            if error.filename is None:  # It is from fsync itself.
                raise
            raise OSError(
                "files in the staging path were still being deleted when the atomic_write block "
                f"ended, so {self._path!r} is unchanged. Finish that work inside the block, for "
                "example by closing Orbax's CheckpointManager"
            ) from error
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
                _replacing.check_replaceable(os.path.join(folder, prefix), path)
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
        staged = self.sync(prefix)
        _check_room(os.path.join(self._folder, f"{prefix}-probe1"), path)
        if not any(stat.S_ISREG(status.st_mode) and status.st_size for status in staged.values()):
            raise _staging.nothing_written(path, staging)
        names = set(_own_names(self._folder, worker, prefix))
        if f"{prefix}.lock" not in names:
            raise OSError(
                f"another job removed {staging!r}, mistaking it for what a crashed save left "
                f"behind, so {path!r} is unchanged"
            )
        _staging.check_no_siblings(path, os.path.basename(staging), names - {f"{prefix}.lock"})
        _formats.check_finished(path, [e for e in staged if e != staging], _read_if_file)
        _replacing.put_in_place(staging, path)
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


def _check_room(probe: str, path: str) -> None:
    """Raise if the disk is full: a file closed by a finalizer may have failed to flush unseen."""
    try:
        try:
            Path(probe).write_bytes(b"1")
        finally:
            remove_local(probe)
    except OSError as error:
        problem = (
            f"{error.strerror}, so a file of the new checkpoint may be truncated. Free some space "
            "and save again. The destination is unchanged"
        )
        raise OSError(error.errno, problem, path) from error


def _check_size_limit(path: str, staged: dict[str, os.stat_result]) -> None:
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        for entry, status in staged.items():
            if status.st_size == limit and stat.S_ISREG(status.st_mode):
                problem = (
                    f"{entry!r} has reached the file size limit (`ulimit -f`), so it may be "
                    "truncated"
                )
                raise OSError(
                    errno.EFBIG,
                    f"{problem}. Raise that limit and save again. The destination is unchanged",
                    path,
                )


def _read_if_file(path: str) -> bytes:
    return Path(path).read_bytes() if os.path.isfile(path) else b""


def _list_tree(path: str) -> dict[str, os.stat_result]:
    """Return the status of everything at and below `path`, parents first. It follows no link."""
    found = {path: os.lstat(path)}
    for name in os.listdir(path) if stat.S_ISDIR(found[path].st_mode) else ():
        found.update(_list_tree(os.path.join(path, name)))
    return found
