"""Staged files that the body left open, or left to a finalizer to close."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import os
import sys
from collections.abc import Mapping
from typing import Any

# Each writes its ending only as it is closed. The last item is its attribute that holds the file.
_ARCHIVES = [
    ("bz2", "BZ2File", "_fp"),
    ("compression.zstd", "ZstdFile", "_fp"),
    ("gzip", "GzipFile", "fileobj"),
    ("lzma", "LZMAFile", "_fp"),
    ("tarfile", "_Stream", "fileobj"),
    ("zipfile", "ZipFile", "fp"),
]
_BUFFERED = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
_logger = logging.getLogger("hotscope")


def flush_those_open(path: str, staged: Mapping[str, os.stat_result]) -> bool:
    """Return whether this process had any of `staged` open for writing."""
    if not (names := _open_for_writing(staged)):
        return False
    archives = {
        getattr(sys.modules[module], name): attribute
        for module, name, attribute in _ARCHIVES
        if hasattr(sys.modules.get(module), name)
    }
    # Only the collector leads from a descriptor to its buffers. This is slow, and seldom needed.
    kinds = *_BUFFERED, *archives
    for thing in [thing for thing in gc.get_objects() if issubclass(type(thing), kinds)]:
        held = [getattr(thing, a, None) for cls, a in archives.items() if isinstance(thing, cls)]
        if (name := names.get(_descriptor_of(held[0] if held else thing))) is None:
            continue
        if held:
            raise OSError(
                f"the archive {name!r} is still open and lacks its ending, so {path!r} is "
                "unchanged. Close it inside the block"
            )
        try:
            thing.flush()
        except OSError as error:
            problem = f"{error.strerror} for a file that was left open, so {path!r} is unchanged"
            raise OSError(error.errno, problem, name) from error
        except ValueError:
            pass  # Another thread has closed it.
    for name in sorted(set(names.values())):
        _logger.warning(
            "%s is still open for writing. What it holds by now is committed to %s, and what comes "
            "later may be lost: close it inside the block",
            name,
            path,
        )
    return True


def _open_for_writing(staged: Mapping[str, os.stat_result]) -> dict[int, str]:
    if sys.platform == "win32":  # where the rename fails instead
        return {}
    import fcntl

    names = {(status.st_dev, status.st_ino): name for name, status in staged.items()}
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with contextlib.suppress(OSError):  # It has been closed since.
            status = os.fstat(descriptor)
            name = names.get((status.st_dev, status.st_ino))
            if name and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                found[descriptor] = name
    return found


def _descriptor_of(file: Any) -> int:
    try:
        return int(file.fileno() if hasattr(file, "fileno") else file.fd)  # as in tarfile
    except Exception:  # It is closed, in memory, or of a class that does something else.
        return -1
