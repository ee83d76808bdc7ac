"""`atomic_write` on an object store, which can replace one object at a time and no more."""

from __future__ import annotations

import contextlib
import logging
import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from . import _formats, _open_files, _staging
from ._storage import RemoteStorage
from ._worker import Worker

_logger = logging.getLogger("hotscope")


class RemoteTarget:
    """The place of a checkpoint."""

    def __init__(self, storage: RemoteStorage, folder: str, name: str) -> None:
        self._storage, self._folder, self._name = storage, folder, name
        self._url, self._must_keep_staging = folder + name, False
        self._path = storage.inner_path(self._url)
        if "//" in self._path:
            raise ValueError(
                f"{self._url!r} has a folder with no name; remove the doubled '/' from its path"
            )
        if self._url.count("://") > 1:
            raise ValueError(
                f"{self._url!r} is a chained URL for a path inside a file, such as an archive, "
                "which atomic_write cannot replace"
            )

    def staging(self, prefix: str) -> str:
        return self._folder + _staging.staging_name(prefix, self._name)

    def has_shared_staging(self, prefix: str) -> bool:
        self._storage.fs.invalidate_cache()
        return bool(self._storage.fs.exists(self._beside(self._probe_names(prefix)[0])))

    def sync(self, prefix: str) -> None:
        """An object is stored once it is closed."""

    @contextlib.contextmanager
    def write(self, worker: Worker, is_shared: bool = False) -> Iterator[str]:
        """Give the prefix of a staging path, which is committed if `worker` is the chief."""
        storage, path = self._storage, self._path
        _open_files.watch_uploads()
        if storage.fs._intrans:
            raise OSError(
                f"an fsspec transaction is open, and would delay the files of {self._url!r} until "
                "after atomic_write has finished. If you need the transaction, begin it inside "
                "the block"
            )
        storage.make_directory(self._folder)
        leftovers = self._leftovers(worker)
        for old in leftovers if worker.is_chief else ():
            self._recover(self._beside(_staging.staging_name(old, self._name)))
        existing = storage.sizes(path) if worker.is_chief else {}
        if existing.keys() - {path}:
            raise _staging.cannot_replace_directory(self._url)
        if existing and is_shared:
            raise _staging.wrong_kind(self._url, is_directory=False)

        prefix = _staging.new_prefix(worker)
        process = os.getpid()  # A child that is forked in the body leaves the write to its parent.
        try:
            self._probe(prefix, worker)
            if is_shared:
                storage.make_directory(self.staging(prefix))
            yield prefix
            if os.getpid() == process:
                names = self._own_names(worker).get(prefix, [])
                written = self._check(prefix, names) if worker.is_chief else None
                # Only now, since a failed commit may have left the newest checkpoint among them.
                self._discard([name for names in leftovers.values() for name in names])
                if written:
                    self._commit(prefix, written)
        finally:
            try:
                if os.getpid() == process and not self._must_keep_staging:
                    self._discard(self._own_names(worker).get(prefix, []))
            except Exception as error:
                _logger.warning("could not remove %s: %s", self.staging(prefix), error)

    def _beside(self, name: str) -> str:
        return posixpath.join(posixpath.dirname(self._path), name)

    def _probe_names(self, prefix: str) -> list[str]:
        staging = _staging.staging_name(prefix, self._name)
        return [f"{staging}.probe", f"{staging}.probe2"]

    def _probe(self, prefix: str, worker: Worker) -> None:
        """On every worker, since a body that opens a file in a missing bucket may create that."""
        first, second = map(self._beside, self._probe_names(prefix))
        self._storage.fs.pipe_file(first, b"probe")
        try:
            if worker.is_chief:
                self._storage.copy(first, second)
        except NotImplementedError:
            raise OSError(
                f"the storage of {self._url!r} cannot copy on the server, so it cannot replace a "
                "checkpoint atomically. Write the checkpoint to a local path, then upload it"
            ) from None

    def _own_names(self, worker: Worker) -> dict[str, list[str]]:
        self._storage.fs.invalidate_cache()
        try:
            paths = self._storage.fs.ls(posixpath.dirname(self._path), detail=False)
        except FileNotFoundError:
            paths = []
        return _staging.by_prefix(worker, (posixpath.basename(path.rstrip("/")) for path in paths))

    def _discard(self, names: list[str]) -> None:
        for name in names:
            self._storage.remove(self._beside(name))

    def _leftovers(self, worker: Worker) -> dict[str, list[str]]:
        """With no locks to tell dead writers by, only leftovers of this very path are ours."""
        return {
            prefix: names
            for prefix, names in self._own_names(worker).items()
            if {_staging.staging_name(prefix, self._name), *self._probe_names(prefix)} & {*names}
        }

    def _recover(self, staging: str) -> None:
        """If a commit from `staging` was cut short, finish a file's, or undo a directory's."""
        storage = self._storage
        staged, copied = (
            {name.removeprefix(root): size for name, size in storage.sizes(root).items()}
            for root in (staging, self._path)
        )
        # Azure shows a copy that is pending, or has failed, as an empty file.
        whole = {name: size for name, size in copied.items() if size or staged.get(name) == 0}
        if copied and copied.keys() <= staged.keys() and whole.items() < staged.items():
            if "" not in staged:
                storage.remove(self._path)
            elif storage.await_copy(self._path):
                storage.copy(staging, self._path)

    def _check(self, prefix: str, names: list[str]) -> dict[str, int]:
        """Return the staged files, unless they are incomplete."""
        storage, name = self._storage, _staging.staging_name(prefix, self._name)
        staging = self._beside(name)
        written = storage.sizes(staging)
        if not any(written.values()):
            raise _staging.nothing_written(self._url, self.staging(prefix))
        _staging.check_no_siblings(self._url, name, {*names} - {*self._probe_names(prefix)})
        folders = {str(folder) for file in written for folder in PurePosixPath(file).parents}
        inside = sorted(folder for folder in folders if folder.startswith(f"{staging}/"))
        _formats.check_finished(self._url, [*inside, *written], storage.fs.cat_file)
        return written

    def _commit(self, prefix: str, written: Collection[str]) -> None:
        storage, name = self._storage, _staging.staging_name(prefix, self._name)
        staging = self._beside(name)
        try:
            existing = storage.sizes(self._path)
            if existing.keys() - {self._path}:
                raise _staging.cannot_replace_directory(self._url)
            if existing and staging not in written:
                raise _staging.wrong_kind(self._url, is_directory=False)
            self._copy(staging, written, self._path)
        except Exception as error:
            kept = _staging.new_kept_name(self._name)
            try:
                self._copy(staging, written, self._beside(kept))
            except Exception:
                kept, self._must_keep_staging = name, True
            raise _staging.not_committed(self._url, self._folder + kept, error) from error
        storage.forget_copies(self._path)

    def _copy(self, staging: str, files: Collection[str], target: str) -> None:
        storage = self._storage
        if staging in files:
            storage.copy(staging, target)
            return
        try:
            for file in _formats.markers_last(files):
                copy = target + file.removeprefix(staging)
                storage.make_inner_directory(posixpath.dirname(copy))
                storage.copy(file, copy)
        except BaseException:
            storage.remove(target)
            raise
