"""Workers on threads, with an agreement of the documented form, and other helpers for saves."""

import contextlib
import functools
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotscope.distributed import Worker, atomic_write

from . import run


def ranked(rank, size):
    return Worker("worker", rank, rank, size, rank == 0)


@contextlib.contextmanager
def refused(path, complaint):
    """A save to the file `path` that must fail, and leave that as it was."""
    with pytest.raises(OSError, match=complaint), atomic_write(path) as staging:
        yield staging
    assert (path.read_text(), list(path.parent.glob(".*"))) == ("old", [])


def in_a_mount_namespace(code, folder):
    if not shutil.which("unshare") or run("unshare", "-rm", "true", check=False).returncode:
        pytest.skip("needs a mount namespace")
    return run("unshare", "-rm", sys.executable, "-c", code, cwd=folder).stdout


class Team:
    def __init__(self, size=3):
        self.barrier, self.numbers = threading.Barrier(size, timeout=30), [None] * size
        self.lengths = set()

    def agree(self, rank, numbers):
        self.numbers[rank] = numbers
        self.lengths.add(len(numbers))
        self.barrier.wait()
        largest = list(map(max, *self.numbers))
        self.barrier.wait()
        return largest

    def run(self, work):
        """Return what `work(worker, agree)` raised on each, or None."""
        size = len(self.numbers)
        with ThreadPoolExecutor(size) as pool:
            futures = [
                pool.submit(work, ranked(rank, size), functools.partial(self.agree, rank))
                for rank in range(size)
            ]
        assert len(self.lengths) == 1 and not self.barrier.broken
        return [future.exception() for future in futures]
