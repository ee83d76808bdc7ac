"""Where each worker writes: the chief at the path itself, the others in a scratch directory."""

from __future__ import annotations

import errno
import os
import pathlib
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ._storage import Storage, StrPath, as_text, join, like, split, storage_for
from ._worker import scratch_name
from ._writers import worker_of

P = TypeVar("P", bound=pathlib.PurePath)
FindStorage = Callable[[str], Storage]


def _scratch_of(directory: str, name: str) -> str:
    parent, last = split(directory)
    return parent + last if last == name else join(directory, name)


def _directory_of(file: str) -> tuple[str, str]:
    parent, name = split(file)
    if name in ("", os.curdir, os.pardir):
        raise ValueError(f"{file!r} does not end in the name of a file")
    return parent, name


def prepare(directory: str, strategy: Any, find_storage: FindStorage) -> str | None:
    """Make the directory that this worker writes in. Return it if it is a scratch directory."""
    worker, storage = worker_of(strategy), find_storage(directory)
    if worker.is_chief:
        storage.make_directory(directory)
        return None
    scratch = _scratch_of(directory, scratch_name(worker))
    if storage.is_link(scratch):
        raise FileExistsError(
            errno.EEXIST,
            "this worker's scratch directory is a symbolic link; remove the link",
            scratch,
        )
    storage.make_directory(scratch)
    return scratch


def remove(directory: str, strategy: Any, find_storage: FindStorage) -> None:
    worker = worker_of(strategy)
    if not worker.is_chief:
        find_storage(directory).remove_directory(_scratch_of(directory, scratch_name(worker)))


@overload
def write_dirpath(dirpath: P, strategy: Any = None) -> P: ...
@overload
def write_dirpath(dirpath: str, strategy: Any = None) -> str: ...
@overload
def write_dirpath(dirpath: StrPath, strategy: Any = None) -> StrPath: ...
def write_dirpath(dirpath: StrPath, strategy: Any = None) -> Any:
    """Return the directory that this worker should write in. It exists afterwards.

    That is `dirpath` for the chief, and a scratch directory inside it for the others. `strategy`
    is a `Worker` or a `tf.distribute` strategy. `None` means TensorFlow's current multi-worker
    strategy, or else a lone process, and is a `ValueError` in any other job of several workers.
    """
    scratch = prepare(as_text(dirpath), strategy, storage_for)
    return dirpath if scratch is None else like(dirpath, scratch)


@overload
def write_filepath(filepath: P, strategy: Any = None) -> P: ...
@overload
def write_filepath(filepath: str, strategy: Any = None) -> str: ...
@overload
def write_filepath(filepath: StrPath, strategy: Any = None) -> StrPath: ...
def write_filepath(filepath: StrPath, strategy: Any = None) -> Any:
    """Return the file that this worker should write: `write_dirpath` of its directory.

    `filepath` is a path or a URL, and `strategy` is as for `write_dirpath`. The storage's own
    errors, such as `PermissionError`, pass through.
    """
    directory, name = _directory_of(as_text(filepath))
    scratch = prepare(directory, strategy, storage_for)
    return filepath if scratch is None else like(filepath, join(scratch, name))


def remove_temp_dirpath(dirpath: StrPath, strategy: Any = None) -> None:
    """Remove this worker's scratch directory, given it or the path that it was made for.

    `dirpath` is a path or a URL, and `strategy` is as for `write_dirpath`. The storage's own
    errors, such as `PermissionError`, pass through.
    """
    remove(as_text(dirpath), strategy, storage_for)


def remove_temp_dir_with_filepath(filepath: StrPath, strategy: Any = None) -> None:
    """Remove the scratch directory that `write_filepath` made, given either file's path.

    `filepath` is a path or a URL, and `strategy` is as for `write_dirpath`. The storage's own
    errors, such as `PermissionError`, pass through.
    """
    remove(_directory_of(as_text(filepath))[0], strategy, storage_for)
