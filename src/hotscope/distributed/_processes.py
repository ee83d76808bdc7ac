"""Processes that began during a save and use its staging, however they were started. Linux only."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from pathlib import Path

from ._blocks import Block, still_running


def running() -> set[str]:
    return set(os.listdir("/proc")) if sys.platform == "linux" and os.path.isdir("/proc") else set()


def check(block: Block, earlier: set[str]) -> None:
    for process in running() - earlier:
        with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
            if process.isdigit() and _uses_staging(block, Path("/proc", process)):
                raise still_running(block.path, f"process {process}")


def _uses_staging(block: Block, process: Path) -> bool:
    arguments = (process / "cmdline").read_bytes()
    if arguments == Path("/proc/self/cmdline").read_bytes() and not block.has_forked:
        # Another thread forked it, say as a loader's worker. It has only inherited our open files.
        return False
    if block.is_named_by(arguments, os.readlink(process / "cwd")):
        return True
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            # The link's own mode shows how its file was opened.
            if block.is_named_by(os.readlink(link)) and link.lstat().st_mode & stat.S_IWUSR:
                return True
    return False
