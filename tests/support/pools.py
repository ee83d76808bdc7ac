"""Workers of one thread, each as a context manager that gives a function to run a task with."""

import concurrent.futures
import contextlib
import multiprocessing


@contextlib.contextmanager
def pool_of(executor):
    with executor:
        yield lambda task: executor.submit(task).result()


POOLS = {
    "threads": lambda: pool_of(concurrent.futures.ThreadPoolExecutor(1)),
    "spawn": lambda: pool_of(
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    ),
}
