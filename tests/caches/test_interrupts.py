"""A miss can fail at any step, and the cache must work on afterwards."""

import contextlib
import functools
import itertools
import os
import random
import signal
import sys
import threading
import time

import pytest
from support import both_owners, native_only, on_new_thread, run_python, unique_name
from support.faults import fail_by_interrupt

import hotscope
from hotscope import trace_cache
from hotscope._core.shared import waiting

pytestmark = both_owners


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """A miss that never released its claim then hangs the test, and does not just delay it."""
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 1000)


class Label:
    """Its Python methods give the native core's miss steps at which to fail."""

    def __init__(self, number):
        self.number = number

    def __hash__(self):
        return self.number % 2

    def __eq__(self, other):
        return self.number == other.number

    def __repr__(self):
        return f"Label({self.number})"


class Program:
    """Two nested caches that are full, so that a miss also splits, hands up and evicts."""

    def __init__(self, variables):
        self.var, self.keyed = variables
        self.inner = trace_cache(maxsize=3)(lambda x: (x.number, self.var.get().number))
        self.outer = trace_cache(maxsize=3, depends_on=[self.keyed])(lambda x: self.inner(x))

    def call(self, x, value):
        with self.var.scope(Label(value)):
            return self.outer(Label(x))

    def assert_works(self, x, value):
        assert not hotscope._core.core.audience()
        assert on_new_thread(self.call, x, value) == self.call(x, value) == (x, value)
        fresh = [(x, 10), (x, 11), (12, value)]
        assert [self.call(*pair) for pair in fresh] == fresh
        before = self.outer.cache_info()
        assert [self.call(*pair) for pair in fresh] == fresh
        assert self.outer.cache_info() == (before.hits + 3, before.misses, 3, 3)
        assert self.call(x, value) == (x, value)
        assert self.outer.cache_info().misses == before.misses + 1
        for cached in (self.outer, self.inner):
            cached.cache_clear()
        assert self.call(*fresh[-1]) == fresh[-1]
        assert self.outer.cache_info() == self.inner.cache_info() == (0, 1, 3, 1)


def fail_by_memory(step, function, argument):
    testcapi = pytest.importorskip("_testcapi")
    if sys.version_info >= (3, 12):
        pytest.skip("this interpreter crashes on a failed allocation, with the pure core too")
    testcapi.set_nomemory(step, step + 1)
    try:
        function(argument)
    except MemoryError:
        return True
    finally:
        testcapi.remove_mem_hooks()
    return False


def fail_by_recursion(step, function, argument):
    def depth():
        try:
            return depth() + 1
        except RecursionError:
            return 0

    def descend(levels):
        return descend(levels - 1) if levels else function(argument)

    try:
        descend(depth() - step)
    except RecursionError:
        return True
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fail", [fail_by_interrupt, fail_by_memory, fail_by_recursion])
@pytest.mark.parametrize("seed", range(3))
def test_a_cache_hits_evicts_and_clears_after_a_fault_at_each_step_of_a_miss(fail, seed):
    variables = hotscope.Var(unique_name()), hotscope.Var(unique_name(), 0, key=lambda x: x)
    randomly = random.Random(seed)
    *history, (x, value) = randomly.sample(list(itertools.product(range(3), repeat=2)), 5)
    faults = calm_steps = 0
    for step in itertools.count():
        program = Program(variables)
        for pair in history:
            program.call(*pair)
        with program.var.scope(Label(value)):
            has_failed = fail(step, program.outer, Label(x))
        program.assert_works(x, value)
        faults += has_failed
        # Some steps recover by themselves, so one that passes is not yet the end.
        calm_steps = 0 if has_failed else calm_steps + 1
        if calm_steps == 20:
            break
    assert faults >= 2


@pytest.mark.parametrize("step", range(12))
def test_a_read_whose_report_was_interrupted_counts_the_next_time(var, step):
    @trace_cache
    def read():
        fail_by_interrupt(step, lambda _: var.get(), None)
        return var.get()

    assert [var.scope(value)(read)() for value in "AB"] == ["A", "B"]


def test_a_call_that_survives_a_fault_in_an_inner_one_is_never_stale(var):
    for step in itertools.count():
        seen, failed = [], []
        inner = trace_cache(lambda _, seen=seen: seen.append(var.get()))

        @trace_cache
        def outer(step=step, inner=inner, seen=seen, failed=failed):
            seen.clear()
            failed.append(fail_by_interrupt(step, inner, len(failed)))
            return tuple(seen)

        assert {*var.scope("A")(outer)()} <= {"A"}
        assert {*var.scope("B")(outer)()} <= {"B"}
        if not failed[0]:
            break
    assert step > 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_real_interrupt_in_a_loop_of_misses_harms_none_of_3000_caches(var):
    if threading.current_thread() is not threading.main_thread() or not can_handle_signals():
        pytest.skip("needs the main thread of the main interpreter")
    randomly, is_armed, generation, i = random.Random(0), False, 0, 0

    def interrupt(number, frame):
        nonlocal is_armed
        if is_armed:
            is_armed = False
            raise KeyboardInterrupt

    # On 3.13, an interrupt at the end of a loop escapes a `try` in the same function.
    def miss_until_interrupted(cached):
        nonlocal is_armed, i
        is_armed, deadline = True, time.monotonic() + 0.02
        signal.setitimer(signal.ITIMER_REAL, randomly.uniform(1e-5, 2e-4))
        while is_armed and time.monotonic() < deadline:
            cached(i := i + 1)
        is_armed = False

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(3000):
            cached = trace_cache(maxsize=4)(lambda x: (x, var.get(), generation))  # noqa: B023
            i = 0
            with contextlib.suppress(KeyboardInterrupt):
                miss_until_interrupted(cached)
            assert cached(-1) is cached(-1)
            cached.cache_clear()
            generation += 1
            assert {cached(x)[2] for x in range(i - 4, i + 1)} == {generation}
            assert cached.cache_info() == (0, 5, 4, 4)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def can_handle_signals():
    try:
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
    except ValueError:
        return False
    return True


@functools.cache
def survives_recursion(decorator, depth):
    code = f"""
        import functools, sys, hotscope
        sys.setrecursionlimit(100_000)
        var = hotscope.Var("var", 1)
        descend = {decorator}(lambda n: n and descend(n - 1) + var.get())
        assert descend({depth}) == {depth}
    """
    return run_python(code, check=False).returncode == 0


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="it makes our frames alone larger")
@pytest.mark.skipif(
    hotscope.backend == "pure" and sys.version_info < (3, 11), reason="each frame takes C stack"
)
def test_recursion_goes_as_deep_as_under_lru_cache():
    depths = [14_000, 13_000, 10_000, 3000, 700, 300]
    deepest = next(depth for depth in depths if survives_recursion("functools.lru_cache", depth))
    assert survives_recursion("hotscope.trace_cache", deepest)


@native_only
@pytest.mark.parametrize("error", ["KeyboardInterrupt", "SystemExit"])
def test_an_interrupt_in_the_warning_about_a_dropped_scope_is_only_unraisable(error):
    code = f"""
        import sys, warnings, hotscope

        def interrupt(*warning):
            raise {error}

        warnings.simplefilter("always")
        warnings.showwarning = interrupt
        sys.unraisablehook = lambda unraisable: print(unraisable.exc_type.__name__)
        var = hotscope.Var("var", 0)
        var.scope(1).__enter__()
        print(var.get())
    """
    result = run_python(code)
    assert (result.stdout.split(), result.stderr) == ([error, "0"], "")
