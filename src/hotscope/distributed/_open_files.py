"""Staged files, archives and uploads that the body has left open, or could not close."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import io
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._core.shared.handoffs import wrap_method
from ._blocks import Work, open_blocks, still_open

# Each writes its ending only as it is closed, and may outlast the file that it writes to. The
# last item is its attribute that holds that file.
_ARCHIVES = [
    ("bz2", "BZ2File", "_fp"),
    ("compression.zstd", "ZstdFile", "_fp"),
    ("gzip", "GzipFile", "fileobj"),
    ("lzma", "LZMAFile", "_fp"),
    ("tarfile", "_Stream", "fileobj"),
    ("zipfile", "ZipFile", "fp"),
]
_CLOSE_ERRORS = "_hotscope_close_errors"

Function = Callable[..., Any]


@functools.cache
def install() -> None:
    for module, name, attribute in _ARCHIVES:
        with contextlib.suppress(ImportError):  # CPython can be built without some of them.
            cls = getattr(importlib.import_module(module), name)
            wrap_method(cls, "__init__", functools.partial(_note_archive, attribute))


@functools.cache
def watch_uploads() -> None:
    wrap_method(sys.modules["fsspec"].AbstractFileSystem, "open", _note_upload)


def _note_archive(
    attribute: str, initialize: Function, archive: Any, /, *args: Any, **kwargs: Any
) -> None:
    initialize(archive, *args, **kwargs)
    if open_blocks() and (
        archive.writable() if hasattr(archive, "writable") else archive.mode != "r"
    ):
        file = getattr(archive, attribute)
        name = getattr(file, "path", None) or getattr(file, "name", None)
        if isinstance(name := name or getattr(archive, "name", None), (str, bytes, os.PathLike)):
            _note(archive, "the archive", os.path.abspath(os.fsdecode(name)))


def _note_upload(method: Function, fs: Any, path: Any, mode: str = "rb", *a: Any, **kw: Any) -> Any:
    file = method(fs, path, mode, *a, **kw)
    # A file in memory is stored as it is written, and a text wrapper lies over one that is noted.
    if open_blocks() and mode.strip("rbt") and not isinstance(file, (io.BytesIO, io.TextIOWrapper)):
        _note(file, "the upload", str(path))
    return file


def _note(file: Any, kind: str, name: str) -> None:
    if not (blocks := [block for block in open_blocks() if block.is_named_by(name)]):
        return
    errors: list[BaseException] = []
    if _watch_closing(cls := type(file)):  # type: ignore[arg-type]
        vars(file).setdefault(_CLOSE_ERRORS, []).append(errors)
    # Weakly, since the body may leave the closing to a finalizer.
    reference = weakref.ref(file)

    def is_open() -> bool:
        if (file := reference()) is None:
            return False
        return not file.closed if hasattr(file, "closed") else file.fp is not None

    work = Work(f"{kind} {name!r}", is_open, lambda: next(iter(errors), None), is_file=True)
    for block in blocks:
        block.add((cls, name), work)  # A second attempt takes the place of one that failed.


@functools.cache
def _watch_closing(cls: type) -> bool:
    def close(method: Function, file: object, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(file, *args, **kwargs)
        except Exception as error:
            for errors in getattr(file, _CLOSE_ERRORS, ()):
                errors.append(error)
            raise

    try:
        wrap_method(cls, "close", close)
    except TypeError:  # It is written in C.
        return False
    return True


def check_closed(path: str, staged: Mapping[str, os.stat_result]) -> None:
    """Raise if this process has any of `staged` open for writing, other than as a memory map."""
    if descriptors := _descriptors_for_writing(staged):
        # A map keeps a descriptor of its own, but holds no data back.
        for name in descriptors - _maps_for_writing():
            raise still_open(path, repr(name))


def _descriptors_for_writing(staged: Mapping[str, os.stat_result]) -> collections.Counter[str]:
    found: collections.Counter[str] = collections.Counter()
    if sys.platform == "win32":  # where the rename fails instead
        return found
    import fcntl

    names = {(status.st_dev, status.st_ino): name for name, status in staged.items()}
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with contextlib.suppress(OSError):  # It has been closed since.
            status = os.fstat(descriptor)
            name = names.get((status.st_dev, status.st_ino))
            if name and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                found[name] += 1
    return found


def _maps_for_writing() -> collections.Counter[str]:
    maps = Path("/proc/self/maps")
    rows = (line.split(None, 5) for line in maps.read_bytes().splitlines()) if maps.exists() else ()
    return collections.Counter(os.fsdecode(row[-1]) for row in rows if row[1] == b"rw-s")
