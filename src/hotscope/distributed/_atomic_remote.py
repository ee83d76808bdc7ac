"""`atomic_write` on an object store, which can replace one object at a time and no more."""

from __future__ import annotations

import contextlib
import logging
import os
import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath

from . import _background, _staging
from ._storage import RemoteStorage
from ._worker import Worker

_logger = logging.getLogger("hotscope")


class RemoteTarget:
    """The place of a checkpoint."""

    def __init__(self, storage: RemoteStorage, folder: str, name: str) -> None:
        self._storage, self._folder, self._name = storage, folder, name
        self._url = folder + name
        self._path = storage.inner_path(self._url)
        if "//" in self._path:
            raise ValueError(f"{self._url!r} has a folder with no name, which cannot be listed")
        if self._url.count("://") > 1:
            raise ValueError(f"{self._url!r} names a place inside a file, which cannot be replaced")

    def staging(self, prefix: str) -> str:
        return self._folder + _staging.staging_name(prefix, self._name)

    def has_shared_staging(self, prefix: str) -> bool:
        self._storage.fs.invalidate_cache()
        return bool(self._storage.fs.exists(self._probes(prefix)[0]))

    def sync(self, prefix: str) -> None:
        """An object is stored once it is closed."""

    @contextlib.contextmanager
    def write(self, worker: Worker, is_shared: bool = False) -> Iterator[str]:
        """Give the prefix of a staging path, which is committed if `worker` is the chief."""
        storage, path = self._storage, self._path
        storage.make_directory(self._folder)
        existing = _files(storage, path) if worker.is_chief else {}
        if existing.keys() - {path}:
            raise _staging.cannot_replace_directory(self._url)
        if existing and is_shared:
            raise _staging.wrong_kind(self._url, is_directory=False)
        # With no locks to tell dead writers by, only leftovers of this very path are ours to sweep.
        for prefix, names in _own_names(storage, path, worker).items():
            if {_staging.staging_name(prefix, self._name), *self._probe_names(prefix)} & {*names}:
                _discard(storage, path, names)

        prefix = _staging.new_prefix(worker)
        process = os.getpid()  # A child that is forked in the body leaves the write to its parent.
        try:
            if worker.is_chief:
                self._check_copying(prefix)
            if is_shared:
                storage.make_directory(self.staging(prefix))
            yield prefix
            if worker.is_chief and os.getpid() == process:
                names = _own_names(storage, path, worker).get(prefix, [])
                written = [name for name in names if name not in self._probe_names(prefix)]
                _commit(storage, self.staging(prefix), self._url, written)
                storage.forget_copies(path)
        finally:
            try:
                if os.getpid() == process:
                    _discard(storage, path, _own_names(storage, path, worker).get(prefix, []))
            except Exception as error:
                _logger.warning("could not remove %s: %s", self.staging(prefix), error)

    def _probes(self, prefix: str) -> list[str]:
        staging = self._storage.inner_path(self.staging(prefix))
        return [f"{staging}.probe", f"{staging}.probe2"]

    def _probe_names(self, prefix: str) -> list[str]:
        return [posixpath.basename(probe) for probe in self._probes(prefix)]

    def _check_copying(self, prefix: str) -> None:
        first, second = self._probes(prefix)
        self._storage.fs.pipe_file(first, b"probe")
        try:
            self._storage.fs.cp_file(first, second)
        except NotImplementedError:
            raise OSError(
                f"the storage of {self._url!r} cannot copy on the server, so it cannot replace a "
                "checkpoint in one step; write locally, and upload that"
            ) from None


def _files(storage: RemoteStorage, path: str) -> dict[str, int]:
    """Map each file at or below `path` to its size."""
    storage.fs.invalidate_cache()
    found = storage.fs.find(path, detail=True)
    return {name: info["size"] for name, info in found.items() if not name.endswith("/")}


def _own_names(storage: RemoteStorage, beside: str, worker: Worker) -> dict[str, list[str]]:
    storage.fs.invalidate_cache()
    try:
        paths = storage.fs.ls(posixpath.dirname(beside), detail=False)
    except FileNotFoundError:
        paths = []
    return _staging.by_prefix(worker, (posixpath.basename(path.rstrip("/")) for path in paths))


def _discard(storage: RemoteStorage, beside: str, names: list[str]) -> None:
    for name in names:
        storage.remove(posixpath.join(posixpath.dirname(beside), name))


def _commit(storage: RemoteStorage, staging_url: str, url: str, names: list[str]) -> None:
    staging, path = storage.inner_path(staging_url), storage.inner_path(url)
    written, existing = _files(storage, staging), _files(storage, path)
    if not any(written.values()):
        raise _staging.nothing_written(url, staging_url)
    _staging.check_no_companions(url, posixpath.basename(staging), names)
    folders = {str(folder) for file in written for folder in PurePosixPath(file).parents}
    inside = sorted(folder for folder in folders if folder.startswith(f"{staging}/"))
    _background.check_finished(url, [*inside, *written], storage.fs.cat_file)
    if existing.keys() - {path}:
        raise _staging.cannot_replace_directory(url)
    if staging in written:
        storage.fs.cp_file(staging, path)
        return
    if existing:
        raise _staging.wrong_kind(url, is_directory=False)
    try:
        # Readers of `torch.distributed.checkpoint` take its index to mean that the rest is there.
        for file in sorted(written, key=lambda file: file.endswith("/.metadata")):
            target = path + file.removeprefix(staging)
            storage.make_inner_directory(posixpath.dirname(target))
            storage.fs.cp_file(file, target)
    except BaseException:
        storage.remove(path)
        raise
