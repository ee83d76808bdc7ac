"""Putting a finished checkpoint in place on a file system, and deleting only what it replaces."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from . import _staging, _syscalls
from ._storage import is_real_directory, remove_local

_NUMBER = re.compile("[0-9]+")
_logger = logging.getLogger("hotscope")


def _needs_exchange(path: str) -> bool:
    return os.path.isdir(path) and (os.path.islink(path) or bool(os.listdir(path)))


def check_replaceable(prefix: str, path: str) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OSError(f"{path!r} is neither a file nor a directory")
    if _is_mount_point(path):
        raise OSError(
            errno.EBUSY,
            "atomic_write cannot replace a mount point; mount a folder, and save to a name inside "
            "it",
            path,
        )
    if _needs_exchange(path):
        _probe(prefix, os.mkdir, _syscalls.exchange, _staging.cannot_replace_directory(path))
    else:
        # Some mounts of object stores have no rename.
        problem = (
            f"the file system of {path!r} cannot rename files, which atomic_write needs. If it is "
            "a mounted object store, pass its URL instead"
        )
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


def _is_mount_point(path: str) -> bool:
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fdinfo"):
        return os.path.ismount(path)
    # `ismount` misses a bind mount from the same file system.
    return os.path.lexists(path) and _mount_of(path) != _mount_of(os.path.dirname(path))


def _mount_of(path: str) -> list[str]:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        return re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
    finally:
        os.close(descriptor)


def put_in_place(staging: str, path: str) -> None:
    """Afterwards, all that lies at `staging` may be deleted."""
    folder, name = os.path.split(path)
    kept, source = os.path.join(folder, _staging.new_kept_name(name)), staging
    try:
        new = _entries(staging)
        if _unmatched_entries(_entries(path), new):
            # The swap leaves the old directory under this name, where no sweep deletes it.
            os.rename(staging, kept)
            source = kept
            _syscalls.sync(folder)
        _swap(source, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.rename(source, kept)
            source = kept
        raise _staging.not_committed(path, source, error) from error
    # Entries may have come since we looked.
    if source == staging and _unmatched_entries(_entries(staging), new):
        os.rename(staging, kept)
    # The old checkpoint may go only once the new name is on the disk.
    _syscalls.sync(folder)
    if is_real_directory(kept):
        _remove_replaced(kept, new, path)


def _swap(source: str, path: str) -> None:
    is_directory = os.path.isdir(source)
    if os.path.exists(path):
        if os.path.isdir(path) != is_directory:
            raise _staging.wrong_kind(path, os.path.isdir(path))
        with contextlib.suppress(OSError):
            shutil.copymode(path, source)
    if not (is_directory and (os.path.islink(path) or _needs_exchange(path))):
        if sys.platform == "win32" and is_real_directory(path):
            os.rmdir(path)  # It is empty, and Windows renames over no directory.
        try:
            os.replace(source, path)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # or another writer was first
                raise
    _syscalls.exchange(source, path)


def _entries(folder: str) -> set[str]:
    """The name of a folder ends with a slash."""
    if not is_real_directory(folder):
        return set()
    with os.scandir(folder) as entries:
        return {f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries}


def _series(entries: set[str]) -> dict[str, list[str]]:
    """Group the files whose names differ only in numbers."""
    series: dict[str, list[str]] = {}
    for name in entries:
        series.setdefault(name if name.endswith("/") else _NUMBER.sub("0", name), []).append(name)
    return series


def _is_replaced(old: list[str], new: list[str]) -> bool:
    """Shards may be numbered anew. But `epoch_3.pt` does not replace both of the two before it."""

    def numbers(name: str) -> list[int]:
        return list(map(int, _NUMBER.findall(name)))

    return len(old) <= len(new) or (bool(new) and min(map(numbers, new)) <= max(map(numbers, old)))


def _unmatched_entries(old: set[str], new: set[str]) -> set[str]:
    """Return the entries of `old` that `new` does not replace."""
    if old <= new:
        return set()
    counterparts = _series(new)
    return {
        name
        for pattern, names in _series(old).items()
        if not _is_replaced(names, counterparts.get(pattern, []))
        for name in names
    }


def _remove_replaced(old: str, new: set[str], path: str) -> None:
    others = _unmatched_entries(entries := _entries(old), new)
    with contextlib.suppress(OSError):  # The save has succeeded, whatever is left over here.
        for name in entries - others:
            remove_local(os.path.join(old, name.removesuffix("/")))
        os.rmdir(old)
    if others:
        message = (
            "the old checkpoint %r also held %r, which the new one lacks; these were kept in %r"
        )
        _logger.warning(message, path, sorted(others), old)
