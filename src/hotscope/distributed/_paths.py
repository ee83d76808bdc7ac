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
    """Return the directory that this worker should write in, and create it if necessary.

    The chief gets `dirpath` itself. Every other worker gets its own temporary directory inside
    `dirpath`, which it should remove with `remove_temp_dirpath` after the save.

    Args:
        dirpath: A local path or a URL.
        strategy: Which worker this process is: a `Worker`, such as `current_worker()`, or a
            `tf.distribute` strategy. `None` means TensorFlow's current multi-worker strategy if
            there is one, and otherwise that this is the only process.

    Raises:
        ValueError: `strategy` is `None`, but this process is one of several workers and is not in a
            TensorFlow multi-worker strategy.
        OSError: The directory could not be created.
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
    """Return the path at which this worker should write the file `filepath`, a path or a URL.

    The chief gets `filepath` itself. Every other worker gets the same file name in a temporary
    directory, which it should remove with `remove_temp_dir_with_filepath` after the save. The
    directory is created if necessary. `strategy` and the errors are as for `write_dirpath`.
    """
    directory, name = _directory_of(as_text(filepath))
    scratch = prepare(directory, strategy, storage_for)
    return filepath if scratch is None else like(filepath, join(scratch, name))


def remove_temp_dirpath(dirpath: StrPath, strategy: Any = None) -> None:
    """Remove the temporary directory that `write_dirpath` made. On the chief, do nothing.

    `dirpath` is either the path that you passed to `write_dirpath` or the one that it returned.
    Pass the same `strategy`. Errors from the storage, such as `PermissionError`, propagate.
    """
    remove(as_text(dirpath), strategy, storage_for)


def remove_temp_dir_with_filepath(filepath: StrPath, strategy: Any = None) -> None:
    """Remove the temporary directory that `write_filepath` made. On the chief, do nothing.

    `filepath` is either the path that you passed to `write_filepath` or the one that it returned.
    Pass the same `strategy`. Errors from the storage, such as `PermissionError`, propagate.
    """
    remove(_directory_of(as_text(filepath))[0], strategy, storage_for)
