"""Workers on threads, with an agreement of the documented form."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

from hotscope.distributed import Worker


def ranked(rank, size):
    return Worker("worker", rank, rank, size, rank == 0)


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
