"""The reads of work that a cached call hands to a standard pool or a new thread."""

import gc
import multiprocessing.pool
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Value, both_owners, on_new_thread, run_python, thread_owner_only

import hotscope
import hotscope.concurrent
from hotscope import trace_cache, tracked

pytestmark = both_owners


@pytest.fixture(params=["thread", "executor", "hotscope's", "multiprocessing"])
def hand_over(request):
    """Its pools have threads already."""
    if request.param == "thread":
        yield on_new_thread
    elif request.param == "multiprocessing":
        with multiprocessing.pool.ThreadPool(1) as pool:
            yield pool.apply
    else:
        is_standard = request.param == "executor"
        with (ThreadPoolExecutor if is_standard else hotscope.concurrent.ThreadPoolExecutor)(
            1
        ) as pool:
            pool.submit(int).result()
            yield lambda function: pool.submit(function).result()


def test_their_reads_count(hand_over, var):
    state = {"size": 1}
    size = tracked(lambda: state["size"])
    read = trace_cache(lambda: hand_over(lambda: (size(), var.get())))
    assert read() == read() == (1, "default")
    assert (state.update(size=2), read()) == (None, (2, "default"))
    var.set_default("new")
    assert (read(), read.cache_info().hits) == ((2, "new"), 1)


def test_they_get_no_values_and_untracked_hides_them(var):
    read = trace_cache(lambda: on_new_thread(var.get))
    hidden = trace_cache(hotscope.untracked()(lambda: on_new_thread(var.get)))
    assert (var.scope("bound")(read)(), hidden()) == ("default", "default")
    var.set_default("new")
    assert (read(), hidden()) == ("new", "default")


def test_a_thread_that_outlives_the_call_keeps_nothing_of_it(var, other):
    go, threads, seen = threading.Event(), [], []

    @trace_cache
    def start():
        threads.append(threading.Thread(target=lambda: go.wait(30) and seen.append(other.get())))
        threads[0].start()
        return var.get() is not None

    with var.scope(value := Value()):
        start()
    alive = weakref.ref(value)
    del value
    start.cache_clear(), gc.collect()
    assert alive() is None
    go.set(), threads[0].join()
    assert seen == ["default"]


@pytest.mark.parametrize("before", ["", "import threading"])
def test_a_call_that_imports_the_pool_itself_is_right(before):
    code = f"""
        import hotscope
        {before}
        state = {{"a": 1}}
        get = hotscope.tracked(state.get)
        @hotscope.trace_cache
        def read():
            import concurrent.futures
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                return pool.submit(get, "a").result()
        print([read() for state["a"] in (1, 2, 3, 3)], read.cache_info().hits)
    """
    assert run_python(code).stdout == "[1, 2, 3, 3] 1\n"


@thread_owner_only
@pytest.mark.parametrize(
    ("top", "is_enough"),
    [
        ("import concurrent.futures", False),
        ("from concurrent.futures import ThreadPoolExecutor", True),
    ],
)
@pytest.mark.parametrize(
    "use", ["cached(); print(cached.cache_info().currsize == 1)", "print(has_key())"]
)
def test_the_first_call_is_kept_if_the_pools_class_was_imported_at_the_top(top, is_enough, use):
    code = f"""
        import hotscope
        {top}
        def work():
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(int).result()
        def has_key():
            with hotscope.record() as reads:
                work()
            return reads.key() is not None
        cached = hotscope.trace_cache(work)
        {use}
    """
    assert run_python(code).stdout == f"{is_enough}\n"
