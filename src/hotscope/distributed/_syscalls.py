"""What `os` lacks, or does not have everywhere."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import sys

from .._core import core

_AT_FDCWD = -100
_RENAME_EXCHANGE = _RENAME_SWAP = 2

UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


def exchange(a: str, b: str) -> None:
    """Swap two paths in one step. Where that cannot be done, the errno is in `UNSUPPORTED`."""
    libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    first, second = os.fsencode(a), os.fsencode(b)
    if libc and hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    elif libc and hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(first, second, _RENAME_SWAP)
    elif libc and (number := core.number_of_renameat2()) is not None:
        call, here, flags = map(ctypes.c_long, (number, _AT_FDCWD, _RENAME_EXCHANGE))
        failed = libc.syscall(call, here, first, here, second, flags)
    else:
        raise OSError(errno.ENOSYS, "this system cannot exchange two paths", b)
    if failed:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), b)


def sync(path: str) -> None:
    """Flush a file, or a directory's entries, to the disk."""
    is_directory = os.path.isdir(path)
    if sys.platform == "win32" and is_directory:
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":
            import fcntl

            # There fsync leaves the data in the drive's cache. Not every file system can do more.
            with contextlib.suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if not (is_directory and error.errno in UNSUPPORTED):
            raise
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool | None:
    """Lock a file until it is closed. False if another has it; None if there are no locks here."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
