"""The names of unfinished writes.

    .<scratch name>.<token>-<the checkpoint's name>     the staging path
    .<scratch name>.<token>.lock                        locked while its writer lives
    <the staging path>.probe, .probe2                   what a URL's storage is tried with
    kept.<time>.<token>-<the checkpoint's name>         what a save must not delete; never swept

A later release must go on recognizing these, or what a kill left behind would stay for good.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterable

from ._worker import Worker, scratch_name

_MAX_NAME_BYTES = 160
# A token must pass through an agreement, as a signed 64-bit int.
TOKEN_LIMIT = 2**62


def new_prefix(worker: Worker) -> str:
    return prefix_of(worker, secrets.randbelow(TOKEN_LIMIT))


def prefix_of(worker: Worker, token: int) -> str:
    return f".{scratch_name(worker)}.{token:016x}"


def token_of(prefix: str) -> int:
    return int(prefix.rpartition(".")[2], 16)


def staging_name(prefix: str, name: str) -> str:
    """A long name has its start replaced by a digest, and so keeps its suffix."""
    tail = name
    while len(os.fsencode(tail)) > _MAX_NAME_BYTES:
        tail = tail[1:]
    digest = "" if tail == name else hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    return f"{prefix}-{digest}{tail}"


def new_kept_name(name: str) -> str:
    """It does not start as `name` does, so that a search for the latest checkpoint misses it."""
    return staging_name(f"kept.{time.strftime('%Y%m%dT%H%M%S')}.{secrets.token_hex(4)}", name)


def by_prefix(worker: Worker, names: Iterable[str]) -> dict[str, list[str]]:
    """Group those of `names` that are this worker's by the write that they belong to."""
    pattern = re.compile(rf"\.{re.escape(scratch_name(worker))}\.[0-9a-f]{{16}}(?=-|\.lock\Z)")
    groups: dict[str, list[str]] = {}
    for name in names:
        if match := pattern.match(name):
            groups.setdefault(match.group(), []).append(name)
    return groups


def nothing_written(path: str, staging: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"nothing was written at the staging path {staging!r}, so {path!r} is unchanged. If your "
        "library adds a suffix to file names, as numpy.save adds .npy, include that suffix in the "
        "path that you give to atomic_write"
    )


def check_no_siblings(path: str, staging_name: str, names: Iterable[str]) -> None:
    """Raise if files were written beside the staging path, since the commit would lose them."""
    if siblings := sorted(name for name in names if name != staging_name):
        raise OSError(
            f"{siblings[0]!r} was written beside the staging path, so {path!r} is unchanged. "
            "For a checkpoint of several files, make the staging path a directory"
        )


def not_committed(path: str, kept: str, error: Exception) -> OSError:
    reason = getattr(error, "strerror", None) or error
    message = f"cannot put the checkpoint at {path!r} ({reason}). The new one is kept as {kept!r}"
    if not isinstance(error, OSError):
        return OSError(message)
    return type(error)(message) if error.errno is None else OSError(error.errno, message)


def cannot_replace_directory(path: str) -> OSError:
    return OSError(
        f"this operating system or file system cannot replace the directory {path!r} atomically; "
        "write each checkpoint under a new name"
    )


def wrong_kind(path: str, is_directory: bool) -> OSError:
    if is_directory:
        return IsADirectoryError(
            f"{path!r} is a directory, and atomic_write cannot replace it with a file"
        )
    return NotADirectoryError(
        f"{path!r} is a file, and atomic_write cannot replace it with a directory"
    )
