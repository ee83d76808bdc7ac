"""Writing a checkpoint so that a kill at any moment leaves the old one or the new one."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from ._atomic_local import write_local
from ._atomic_remote import write_remote
from ._storage import RemoteStorage, StrPath, as_text, is_url, like, split
from ._worker import worker_of

P = TypeVar("P", bound=pathlib.PurePath)


@overload
def atomic_write(path: P, strategy: Any = None) -> contextlib.AbstractContextManager[P]: ...
@overload
def atomic_write(path: str, strategy: Any = None) -> contextlib.AbstractContextManager[str]: ...
@overload
def atomic_write(
    path: StrPath, strategy: Any = None
) -> contextlib.AbstractContextManager[StrPath]: ...
def atomic_write(path: StrPath, strategy: Any = None) -> contextlib.AbstractContextManager[Any]:
    """Return a context manager that gives a staging path, at which to create a file or directory.

    That path lies beside `path` and keeps its suffix. On success the chief's is synced and put in
    place, and other workers' are discarded. `strategy` is as for `write_dirpath`.
    """
    return _atomic_write(path, strategy)


@contextlib.contextmanager
def _atomic_write(path: StrPath, strategy: Any) -> Iterator[Any]:
    text, worker = as_text(path), worker_of(strategy)
    remote = RemoteStorage(text) if is_url(text) else None
    if remote is not None and remote.is_local:
        text, remote = remote.inner_path(text), None
    folder, name = split(text)
    if name in ("", os.curdir, os.pardir) or folder.endswith("://"):
        raise ValueError(f"{text!r} does not end in the name of a file or a directory to write")
    if remote is None:
        writing = write_local(folder, name, worker)
    else:
        writing = write_remote(remote, folder, name, worker)
    with writing as staging:
        yield like(path, staging)
