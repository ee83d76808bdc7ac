"""What reads and scopes allocate."""

import threading
import tracemalloc

import hotscope

var = hotscope.Var("bench.memory", 0)


def allocated(action):
    """Return the bytes that are still allocated after `action`, and those at its peak."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def peak_on_new_thread(action):
    peaks = []
    thread = threading.Thread(target=lambda: peaks.append(allocated(action)[1]))
    thread.start()
    thread.join()
    return peaks[0]


def open_scopes(count):
    for i in range(count):
        with var.scope(i):
            pass


def cache_distinct_values(cached, values):
    for value in values:
        with var.scope(value):
            cached()


def bytes_for_each_entry(call, count=10_000):
    numbers = list(range(count))  # which are the caller's
    cached = hotscope.trace_cache(maxsize=None)(lambda x: var.get())
    return allocated(lambda: [call(cached, number) for number in numbers] and None)[0] // count


def rows():
    """Yield what was measured, its bytes, and the most that it may be."""
    extra = peak_on_new_thread(var.get) - peak_on_new_thread(int)
    yield "a thread that only reads", extra, 0
    open_scopes(1)
    yield "left after ten million scopes", allocated(lambda: open_scopes(10**7))[0], 1024
    cached = hotscope.trace_cache(var.get)
    thousand = allocated(lambda: cache_distinct_values(cached, range(1000)))[0]
    million = allocated(lambda: cache_distinct_values(cached, range(1000, 10**6)))[0]
    yield "a full cache after a million distinct values", million, thousand * 3 // 2
    getter = hotscope.tracked(abs)
    cached = hotscope.trace_cache(lambda x: getter(x))
    thousand, million = (
        allocated(lambda n=n: all(map(cached, range(n, 2 * n))))[0] for n in (1000, 10**6)
    )
    yield "a full cache after a million distinct tracked reads", million, thousand * 3 // 2
    yield "an entry, for new arguments", bytes_for_each_entry(lambda f, x: f(x)), 300
    yield "an entry, for a new value", bytes_for_each_entry(lambda f, x: var.scope(x)(f)(0)), 300
