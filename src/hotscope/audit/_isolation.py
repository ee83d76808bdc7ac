"""Keeps a forked child from changing anything outside itself.

An audit hook ends the child at the first attempt that Python knows of. Extensions write without
telling Python, so the kernel must refuse that too. Linux's Landlock does. Without it, the child may
open no file, except for the moment in which Python opens one to read.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import logging
import mmap
import os
import resource
import stat
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_libc = ctypes.CDLL(None)
_open, _close, _dup2, _lseek, _stat = os.open, os.close, os.dup2, os.lseek, os.stat

_CHANGES = (
    "chflags chmod chown link mkdir remove removexattr rename rmdir setxattr symlink truncate utime"
)
_SIDE_EFFECTS = {
    **dict.fromkeys((f"os.{name}" for name in _CHANGES.split()), "it writes files"),
    **dict.fromkeys(("fcntl.flock", "fcntl.lockf", "os.lockf"), "it locks a file"),
    **dict.fromkeys(
        (
            "socket.__new__",
            "socket.getaddrinfo",
            "socket.gethostbyname",
            "socket.gethostbyaddr",
            "sqlite3.connect",
            "syslog.syslog",
        ),
        "it opens a connection",
    ),
    **dict.fromkeys(
        ("os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"),
        "it starts a process",
    ),
    **dict.fromkeys(("os.kill", "os.killpg"), "it sends a signal"),
}
_READS = "open", "import", "os.listdir", "os.scandir"

# Landlock's system calls have these numbers on every architecture.
_CREATE_RULESET, _RESTRICT_SELF, _PR_SET_NO_NEW_PRIVS = 444, 446, 38

# The usual limit on open files, while it is 0.
_file_limits: list[tuple[int, int]] = []


def isolate(kept: int, stop: Callable[[str], NoReturn]) -> None:
    """`kept` is a descriptor that stays as it is. `stop` gets the reason why the child must end."""
    gc.disable()  # The finalizers of the program's garbage are the parent's to run.
    sys.settrace(None), sys.setprofile(None)  # type: ignore[func-returns-value]
    sys.dont_write_bytecode = True
    # The parent showed these at the miss.
    warnings.simplefilter("ignore")
    logging.Logger.handle = lambda self, record: None  # type: ignore[method-assign]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _replace_descriptors(kept)
    _protect_shared_memory()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    if not _enter_landlock():
        _file_limits.append(resource.getrlimit(resource.RLIMIT_NOFILE))
        _forbid_opening()

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _SIDE_EFFECTS and not (event == "os.mkdir" and os.path.isdir(args[0])):
            stop(_SIDE_EFFECTS[event])
        if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            stop(_SIDE_EFFECTS["os.remove"])
        if event == "open" and _is_pipe(args[0]):
            stop("it reads from a pipe")
        if _file_limits and event in _READS:
            resource.setrlimit(resource.RLIMIT_NOFILE, _file_limits[0])
            sys.setprofile(_forbid_opening)  # Its next event is the end of that call.

    sys.addaudithook(hook)


def _is_pipe(path: Any) -> bool:
    """What the child read from one would be lost to the program."""
    try:
        return stat.S_ISFIFO(_stat(path).st_mode)
    except (OSError, ValueError):
        return False


def has_printed() -> bool:
    try:
        for stream in sys.stdout, sys.stderr:
            stream.flush()
    except OSError:
        return True
    except (AttributeError, ValueError):  # It is None, or closed.
        pass
    return False


def _forbid_opening(*_: object) -> None:
    sys.setprofile(None)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, _file_limits[0][1]))


@contextlib.contextmanager
def opening_files() -> Iterator[None]:
    """For the C library's own reading, as of a time zone."""
    for limits in _file_limits:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    try:
        yield
    finally:
        if _file_limits:
            _forbid_opening()


def _replace_descriptors(kept: int) -> None:
    """A child shares its parent's offsets, pipes and sockets. Each becomes its own, or fails."""
    descriptors = [int(name) for name in os.listdir("/dev/fd")]
    copies = {fd: _copy_for_reading(fd) for fd in descriptors if fd != kept}
    null = _open(os.devnull, os.O_WRONLY)
    for fd in copies.keys() - copies.values():
        _dup2(null, fd)
    has_printed()  # What the parent has yet to flush is not this call's.
    unread, broken = os.pipe()
    _close(unread)
    for fd in copies.keys() - copies.values():
        _dup2(broken if (copy := copies[fd]) is None else copy, fd)


def _copy_for_reading(descriptor: int) -> int | None:
    try:
        is_file = stat.S_ISREG(mode := _stat(descriptor).st_mode)
        if not (is_file or stat.S_ISDIR(mode) or (descriptor in (1, 2) and os.isatty(descriptor))):
            return None
        copy = _open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_NOCTTY)
        if is_file:
            _lseek(copy, _lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        return copy
    except OSError:
        return None


def _protect_shared_memory() -> None:
    with contextlib.suppress(FileNotFoundError), open("/proc/self/maps", "rb") as maps:
        for line in maps.read().splitlines():
            if b" rw-s " in line:
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                _libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)


def _enter_landlock() -> bool:
    """A ruleset with no rules refuses all that it handles."""
    if sys.platform != "linux":
        return False
    long = ctypes.c_long
    version = _libc.syscall(long(_CREATE_RULESET), None, long(0), long(1))
    if version < 3:  # Earlier ones let files be truncated.
        return False
    # Each way to change files; binding and connecting; abstract sockets and signals.
    handled = (ctypes.c_uint64 * 3)(0x7FF2, 3 * (version >= 4), 3 * (version >= 6))
    ruleset = _libc.syscall(long(_CREATE_RULESET), handled, long(ctypes.sizeof(handled)), long(0))
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
    return bool(ruleset >= 0 and _libc.syscall(long(_RESTRICT_SELF), long(ruleset), long(0)) == 0)
