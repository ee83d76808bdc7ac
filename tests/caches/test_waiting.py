"""Threads that miss together."""

import contextlib
import functools
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import both_owners, on_new_thread, run_python, unique_name, wait_until

from hotscope import propagate, trace_cache
from hotscope._core.shared import waiting
from hotscope.external import External

pytestmark = both_owners


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So that a test passes by the rule it is about, and not by the bounded wait."""
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 1000)


def together(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result(30) for future in [pool.submit(f) for f in functions]]


def await_waiters(count):
    wait_until(lambda: len(waiting._awaited_by_thread) >= count)


def test_threads_in_one_context_trace_once():
    @trace_cache
    def build():
        await_waiters(3)
        return object()

    assert len(set(together(*[build] * 4))) == 1
    assert build.cache_info() == (3, 1, 128, 1)


def test_a_waiter_checks_its_own_context(var):
    turns = [1]

    @trace_cache
    def build():
        if turns and turns.pop():
            await_waiters(1)
        return var.get()

    assert together(var.scope(1)(build), var.scope(2)(build)) == [1, 2]


def test_nobody_waits_for_a_trace_that_read_another_context(var):
    both_inside = threading.Barrier(2, timeout=20)
    build = trace_cache(lambda: (var.get(), both_inside.wait())[0])
    assert together(var.scope(1)(build), var.scope(2)(build)) == [1, 2]


def test_a_waiter_traces_after_the_first_thread_raised():
    outcomes = [1, 0]

    @trace_cache
    def build():
        if not (outcome := outcomes.pop()):
            await_waiters(1)
        return 1 / outcome

    def attempt():
        try:
            return build()
        except ZeroDivisionError:
            return 0

    assert sorted(together(attempt, attempt)) == [0, 1]


def test_threads_that_wait_in_a_cycle_finish():
    all_inside, met = threading.Barrier(3, timeout=20), threading.local()

    @trace_cache
    def build(i):
        if not hasattr(met, "others"):
            met.others = all_inside.wait()
            assert build((i + 1) % 3) == (i + 1) % 3
        return i

    assert together(*[lambda i=i: build(i) for i in range(3)]) == [0, 1, 2]


def test_a_thread_that_works_for_the_trace_does_not_wait_for_it():
    caller = threading.current_thread()

    @trace_cache
    def build():
        return on_new_thread(propagate(build)) if threading.current_thread() is caller else 1

    assert build() == 1


def test_a_wait_that_cannot_end_is_bounded(monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 0.05)
    caller = threading.current_thread()
    build = trace_cache(lambda: on_new_thread(build) if threading.current_thread() is caller else 1)
    assert build() == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_a_thread_it_lacks():
    run_python(
        """
        import os, threading, hotscope
        from hotscope._core.shared import waiting

        waiting.MAX_WAIT_SECONDS = 1000
        inside, done, parent = threading.Event(), threading.Event(), os.getpid()

        @hotscope.trace_cache
        def build():
            if os.getpid() == parent:
                inside.set()
                done.wait()
            return 7

        threading.Thread(target=build).start()
        inside.wait()
        if (child := os.fork()) == 0:
            os._exit(build())
        status = os.waitpid(child, 0)[1]
        done.set()
        assert os.waitstatus_to_exitcode(status) == 7
        """,
        timeout=60,
    )


def test_nobody_waits_for_a_trace_whose_inner_call_read_another_context(var):
    both_inside = threading.Barrier(2, timeout=20)
    inner = trace_cache(lambda _: (var.get(), both_inside.wait())[0])
    build = trace_cache(lambda: inner(object()))
    assert together(var.scope(1)(build), var.scope(2)(build)) == [1, 2]


def test_a_trace_that_never_ends_delays_only_the_first_waiter(monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 0.05)
    inside, may_end = threading.Event(), threading.Event()
    build = trace_cache(lambda: inside.is_set() or inside.set() or may_end.wait(60))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(build)
        assert inside.wait(30) and build()
        monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 1000)
        build.cache_clear()
        assert together(build) == [True]
        may_end.set()


def test_nobody_waits_for_a_trace_whose_worker_read_another_context(var):
    both_inside = threading.Barrier(2, timeout=20)
    inner = trace_cache(lambda _: (var.get(), both_inside.wait())[0])
    build = trace_cache(lambda: on_new_thread(propagate(inner), object()))
    assert together(var.scope(1)(build), var.scope(2)(build)) == [1, 2]


def test_nobody_waits_for_other_arguments_of_the_same_hash():
    both_inside = threading.Barrier(2, timeout=20)
    build = trace_cache(lambda x: (both_inside.wait(), x)[1])
    assert together(lambda: build(-1), lambda: build(-2)) == [-1, -2]


@pytest.mark.parametrize("kind", ["raises", "reads late", "maxsize=0"])
def test_a_miss_waits_for_one_other_at_most(var, kind):
    all_others_inside, calls = threading.Barrier(7, timeout=20), itertools.count()

    @trace_cache(0 if kind == "maxsize=0" else 128)
    def build():
        if next(calls) > 0:
            all_others_inside.wait()
        elif kind == "maxsize=0":
            wait_until(lambda: len(results) == 7)
        else:
            await_waiters(7)
        return 1 / 0 if kind == "raises" else var.get()

    def request(i):
        with var.scope(i), contextlib.suppress(ZeroDivisionError):
            assert build() == i
        results.append(i)

    results = []
    together(*[functools.partial(request, i) for i in range(8)])


def test_an_external_that_only_the_waiter_cannot_read_is_its_own_calls_to_catch():
    local, inside, may_end = threading.local(), threading.Event(), threading.Event()
    source = External(unique_name(), lambda: local.value, contextlib.nullcontext)

    @trace_cache
    def build():
        try:
            return source.get(), inside.set(), may_end.wait(30)
        except AttributeError:
            return "fallback"

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (setattr(local, "value", 1), build()))
        try:
            assert inside.wait(30) and build() == "fallback"
        finally:
            may_end.set()
