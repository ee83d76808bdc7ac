"""How work scales from one thread to two, without the GIL."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Case, Measurement, Target, has_gil

import hotscope

var = hotscope.Var("bench.threads", 0)
keys = hotscope.KeyBuilder(var)
CALLS = 200_000


def on_threads(threads, name, statement, names):
    """The time for each call when `threads` call at once, each inside a scope."""

    def work(timer, barrier):
        with var.scope(1):
            barrier.wait()
            return timer.timeit(CALLS // 20)

    def sample():
        barrier = threading.Barrier(threads)
        timers = [Case(name, statement, names).timer for _ in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            return max(pool.map(work, timers, [barrier] * threads)) * 1e9 / CALLS / threads

    return Measurement(f"{name}, on {threads} thread{'s' * (threads > 1)}", sample)


def miss_among_hits():
    cached, done = hotscope.trace_cache(None)(lambda x: var.get()), threading.Event()

    def hit():
        while not done.is_set():
            cached(0)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(hit)
        elapsed = 0
        for i in range(1, 41):
            time.sleep(0.002)
            start = time.perf_counter_ns()
            cached(i)
            elapsed += time.perf_counter_ns() - start
        done.set()
    return elapsed / 40


def nothing():
    pass


def targets():
    if has_gil():
        return
    with var.scope(2):
        snapshot = hotscope.snapshot()
    caches = hotscope.trace_cache, hotscope.trace_cache(maxsize=None), functools.lru_cache
    cached, unbounded, peer = (cache(lambda x: var.get()) for cache in caches)
    for name, statement, subject, faster in [
        # These show how well the machine and the peers scale.
        ("a Python call", "x()", nothing, 1.8),
        ("a shared `dict.get`", "x.get(1)", {1: []}, 1.6),
        ("a shared `lru_cache` hit", "x(1)", peer, 1.6),
        ("a read", "x()", hotscope.in_save_context, 1.8),
        ("a global `KeyBuilder`'s `key()`", "x.key()", keys, 1.8),
        ("a shared cache's hit", "x(1)", cached, 1.6),
        ("hits on two entries of it", "x(1); x(2)", cached, 1.6),
        ("hits on two of an unbounded one", "x(1); x(2)", unbounded, 1.6),
        ("a shared `snap.run`", "x.run(int)", snapshot, 1.6),
    ]:
        two, one = (on_threads(count, name, statement, {"x": subject}) for count in (2, 1))
        yield Target(two, one, faster=faster, max_rounds=21)
    limit = Measurement("1 ms", lambda: 1e6)
    yield Target(
        Measurement("a miss among 8 busy threads", miss_among_hits), limit, 1, max_rounds=5
    )
