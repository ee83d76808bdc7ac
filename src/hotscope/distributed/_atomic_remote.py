"""`atomic_write` on an object store, which can replace one object at a time and no more."""

from __future__ import annotations

import contextlib
import logging
import os
import posixpath
from collections.abc import Iterator

from . import _staging
from ._storage import RemoteStorage
from ._worker import Worker

_logger = logging.getLogger("hotscope")


@contextlib.contextmanager
def write_remote(storage: RemoteStorage, folder: str, name: str, worker: Worker) -> Iterator[str]:
    url, path = folder + name, storage.inner_path(folder + name)
    storage.make_directory(folder)
    if worker.is_chief and any(file != path for file in _files(storage, path)):
        raise _staging.cannot_replace_directory(url)
    # With no locks to tell dead writers by, only leftovers of this very path are ours to sweep.
    for prefix, names in _own_names(storage, path, worker).items():
        if _staging.staging_name(prefix, name) in names:
            _discard(storage, path, names)

    prefix = _staging.new_prefix(worker)
    staging_url = folder + _staging.staging_name(prefix, name)
    process = os.getpid()  # A child that is forked in the body leaves the write to its parent.
    try:
        yield staging_url
        if worker.is_chief and os.getpid() == process:
            _commit(storage, staging_url, url, _own_names(storage, path, worker).get(prefix, []))
    finally:
        try:
            if os.getpid() == process:
                _discard(storage, path, _own_names(storage, path, worker).get(prefix, []))
        except Exception as error:
            _logger.warning("could not remove %s: %s", staging_url, error)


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
    if existing.keys() - {path}:
        raise _staging.cannot_replace_directory(url)
    if staging in written:
        storage.fs.cp_file(staging, path)
        return
    if existing:
        raise _staging.wrong_kind(url, is_directory=False)
    try:
        for file in written:
            target = path + file.removeprefix(staging)
            storage.fs.makedirs(posixpath.dirname(target), exist_ok=True)
            storage.fs.cp_file(file, target)
    except BaseException:
        storage.remove(path)
        raise
