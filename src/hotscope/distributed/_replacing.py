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

_logger = logging.getLogger("hotscope")


def _needs_exchange(path: str) -> bool:
    return os.path.isdir(path) and (os.path.islink(path) or bool(os.listdir(path)))


def check_replaceable(prefix: str, path: str) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OSError(f"{path!r} is neither a file nor a directory")
    if _is_mount_point(path):
        raise OSError(
            errno.EBUSY,
            "nothing can be renamed over a mount point; mount a folder, and save to a name in it",
            path,
        )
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
        counterparts = _counterparts(staging)
        if _other_entries(path, counterparts):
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
    if source == staging and _other_entries(staging, counterparts):  # They came since we looked.
        os.rename(staging, kept)
    # The old checkpoint may go only once the new name is on the disk.
    _syscalls.sync(folder)
    if is_real_directory(kept):
        _remove_replaced(kept, counterparts, path)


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


def _pattern(folder: str, name: str) -> str:
    """A save may number its shards anew, but a numbered folder is another checkpoint."""
    return f"{name}/" if os.path.isdir(os.path.join(folder, name)) else re.sub("[0-9]+", "0", name)


def _entries(folder: str) -> list[str]:
    return os.listdir(folder) if is_real_directory(folder) else []


def _counterparts(folder: str) -> set[str]:
    return {_pattern(folder, name) for name in _entries(folder)}


def _other_entries(folder: str, counterparts: set[str]) -> list[str]:
    return sorted(name for name in _entries(folder) if _pattern(folder, name) not in counterparts)


def _remove_replaced(old: str, counterparts: set[str], path: str) -> None:
    others = _other_entries(old, counterparts)
    with contextlib.suppress(OSError):  # The save has succeeded, whatever is left over here.
        for name in os.listdir(old):
            if _pattern(old, name) in counterparts:
                remove_local(os.path.join(old, name))
        os.rmdir(old)
    if others:
        _logger.warning("%r also held %r, which no save replaced: see %r", path, others, old)
