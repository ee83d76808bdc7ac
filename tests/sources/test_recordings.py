"""Which reads reach which call, when calls nest, cross threads or end out of order."""

import contextlib
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Value, both_owners, on_new_thread, unique_name

import hotscope
from hotscope import propagate, snapshot, trace_cache, untracked
from hotscope._core import core

pytestmark = both_owners


def under_each(var, function, values="ABA"):
    return [var.scope(value)(function)() for value in values]


def misses(function):
    return function.cache_info().misses


def test_each_call_of_a_nest_depends_on_what_was_bound_outside_it():
    a, b, c, d = (hotscope.Var(unique_name(), 0) for _ in range(4))
    inner = trace_cache(d.scope(4)(lambda: (a.get(), b.get(), c.get(), d.get())))
    outer = trace_cache(b.scope(2)(lambda: inner()))
    with a.scope(1):
        assert outer() == hotscope.scope({b: 9, d: 9})(outer)() == (1, 2, 0, 4)
        assert (misses(outer), misses(inner)) == (1, 1)
        assert c.scope(3)(outer)() == (1, 2, 3, 4)
        assert hotscope.scope({b: 9, d: 9})(inner)() == (1, 9, 0, 4)


def test_each_call_of_a_nest_depends_on_the_items_beneath_its_own(stack):
    inner = trace_cache(stack.push("inner")(stack.get))
    outer = trace_cache(stack.push("outer")(lambda: inner()))
    for _ in range(2):
        assert [stack.push(x)(outer)() for x in "AB"] == [(x, "outer", "inner") for x in "AB"]
    assert (misses(outer), misses(inner)) == (2, 2)


def test_the_top_item_counts_unless_the_call_pushed_it(stack):
    own, outer = trace_cache(stack.push("own")(stack.top)), trace_cache(stack.top)
    assert [stack.push(x)(lambda: (own(), outer()))() for x in "AB"] == [("own", x) for x in "AB"]
    assert misses(own) == 1


def test_leaving_an_older_scope_during_a_call_loses_none_of_its_reads(var, other):
    inner = trace_cache(lambda older: (var.get(), older.__exit__(None, None, None))[0])
    outer = trace_cache(lambda: inner(scopes.pop()))
    for value in "AB":
        scopes = [other.scope(0)]
        scopes[0].__enter__()
        assert var.scope(value)(outer)() == value


def test_a_snapshot_that_outlives_an_inner_call_still_reports_to_the_outer(var):
    inner = trace_cache(maxsize=0)(lambda: propagate(var.get))
    outer = trace_cache(lambda: on_new_thread(inner()))
    assert (under_each(var, outer), misses(outer)) == (["A", "B", "A"], 2)


def test_a_call_that_ends_before_one_inside_it_takes_its_reads_so_far(var):
    has_read, may_end, seen = threading.Event(), threading.Event(), []

    @trace_cache(maxsize=0)
    def inner(_):
        seen.append(var.get())
        has_read.set()
        assert may_end.wait(30)

    @trace_cache
    def middle():
        futures.append(pool.submit(propagate(inner), len(futures)))
        assert has_read.wait(30)
        has_read.clear()
        return seen[-1]

    futures, outer = [], trace_cache(lambda: middle())
    with ThreadPoolExecutor(3) as pool:
        try:
            assert under_each(var, outer) == ["A", "B", "A"]
        finally:
            may_end.set()
    assert [future.result() for future in futures] == [None] * 2


def test_a_call_is_kept_if_the_straggler_of_an_inner_one_ends_in_time(var):
    started, may_end = threading.Event(), threading.Event()
    straggler = trace_cache(maxsize=0)(lambda: (started.set(), may_end.wait(30), var.get())[2])

    @trace_cache(maxsize=0)
    def middle(pool):
        future = pool.submit(propagate(straggler))
        assert started.wait(30)
        return future

    @trace_cache
    def outer():
        started.clear(), may_end.clear()
        with ThreadPoolExecutor(1) as pool:
            future = middle(pool)
            may_end.set()
            return future.result()

    assert (under_each(var, outer), misses(outer)) == (["A", "B", "A"], 2)


def test_a_workers_own_untracked_does_not_silence_the_call_it_works_for(var):
    cached = trace_cache(lambda: on_new_thread(untracked()(propagate(var.get))))
    assert (under_each(var, cached), misses(cached)) == (["A", "B", "A"], 2)


def test_a_snapshot_taken_in_untracked_is_silent(var):
    cached = trace_cache(lambda: on_new_thread(untracked()(propagate)(var.get)))
    assert under_each(var, cached) == ["A"] * 3


def test_a_workers_own_cached_call_and_the_one_it_works_for_each_hear_their_part(var):
    local = hotscope.Var(unique_name(), "default", propagate=False)
    inner = trace_cache(lambda: (var.get(), local.get()))
    workers = trace_cache(lambda task: task())
    callers = trace_cache(lambda: on_new_thread(local.scope("worker's")(workers), propagate(inner)))
    with local.scope("caller's"):
        assert under_each(var, callers) == [(value, "worker's") for value in "ABA"]
    assert var.scope("A")(callers)() == ("A", "worker's")
    assert misses(callers) == 2


def test_a_stack_whose_default_changed_twice_between_reads_is_not_kept(stack):
    @trace_cache
    @stack.push("pushed")
    def read():
        first = stack.get()
        stack.set_default([Value()])
        stack.set_default([Value()])  # which is likely to get the first default's address
        return first, stack.get()

    for _ in range(20):
        stack.set_default([Value()])
        read()
    assert read.cache_info().currsize == 0


def test_a_call_around_an_uncacheable_one_is_kept_only_if_it_hid_the_change(var, other):
    @trace_cache
    def inner():
        first = var.get()
        var.set_default(object())
        return first, var.get()

    exposed, hidden = trace_cache(lambda: inner()), trace_cache(var.scope(1)(lambda: inner()))
    exposed(), hidden()
    assert (exposed.cache_info().currsize, hidden.cache_info().currsize) == (0, 1)


def test_cached_tasks_that_start_tasks_keep_few_recordings_alive():
    def recordings():
        gc.collect()
        return sum(type(thing) is core.Recording for thing in gc.get_objects())

    step, before, taken = trace_cache(maxsize=0)(snapshot), recordings(), snapshot()
    for _ in range(200):
        taken = taken.run(step)
    assert recordings() - before < 10


def test_a_snapshot_from_deep_recursion_reports_and_is_freed(var):
    descend = trace_cache(maxsize=0)(lambda n: descend(n - 1) if n else propagate(var.get))
    outer = trace_cache(lambda: descend(150)())
    assert (under_each(var, outer), misses(outer)) == (["A", "B", "A"], 2)


@pytest.mark.parametrize("how", ["raised", "evicted", "other reads"])
def test_an_explanation_keeps_no_value_alive(var, other, how):
    @trace_cache(maxsize=1 if how == "evicted" else 8)
    def read():
        if how == "raised" and var.get() != "default":
            raise KeyError
        return None if how == "other reads" and var.get() == 1 else (var.get(), other.get())[:0]

    value = Value()
    alive = weakref.ref(value)
    if how == "evicted":
        var.scope(value)(read)()
        read()
    else:
        read()
        with hotscope.scope({var: 1, other: value}):
            try:
                read()
            except KeyError:
                assert how == "raised"
    del value
    assert alive() is None
    assert read.explain().count("Value object") == 1


@pytest.mark.parametrize("hiding", [untracked, hotscope.snapshot().scope])
def test_a_call_is_not_stale_if_what_hid_it_ends_during_an_inner_one(var, hiding):
    def held_open():
        with hiding():
            yield

    inner = trace_cache(lambda generator: (list(generator), var.get())[1])

    @trace_cache
    def outer():
        next(generator := held_open())
        return inner(generator)

    assert under_each(var, outer) == ["A", "B", "A"]


@pytest.mark.parametrize("around", [contextlib.nullcontext, untracked])
def test_a_builder_that_the_call_made_is_no_source_for_it(var, other, around):
    @trace_cache
    def build():
        with around():
            keys = hotscope.KeyBuilder(var)
        narrow = trace_cache(keys.key)()
        keys.add(other)
        return narrow, keys.key()

    first, second, third = under_each(other, build)
    assert first is third and first != second


def test_a_builder_that_was_made_elsewhere_during_the_call_is_a_source_for_it(var, other):
    made = []

    @trace_cache
    def count():
        made[:] = made or [on_new_thread(hotscope.KeyBuilder, var)]
        return len(made[0].key().items())

    assert count() == 1
    made[0].add(other)
    assert count() == 2


def test_a_call_depends_on_a_value_that_a_builder_refused(var):
    keys = hotscope.KeyBuilder(var)

    @trace_cache
    def is_hashable():
        try:
            return bool(keys.key().items())
        except TypeError:
            return False

    assert under_each(var, is_hashable, [[], (), []]) == [False, True, False]


def test_a_key_function_does_not_fail_a_call_that_skips_its_variable(flag):
    options = hotscope.Var(unique_name(), None, key=lambda given: given["size"])
    cached = trace_cache(lambda: flag.get() and options.get()["size"])
    assert hotscope.scope({flag: True, options: {"size": 1}})(cached)() == 1
    assert cached() is cached() is False


def test_an_explanation_shows_a_keyed_value_as_it_was():
    options, given = hotscope.Var(unique_name(), [], key=len), [1]
    cached = trace_cache(options.get)
    cached(), options.scope(given)(cached)()
    given.clear()
    assert cached.explain() == f"{options.name}: [] -> [1]"


def test_a_snapshot_that_outlives_a_call_does_not_report_to_the_next(var):
    earlier = trace_cache(snapshot)()
    cached = trace_cache(lambda: on_new_thread(earlier.run, var.get))
    assert len(set(under_each(var, cached))) == misses(cached) == 1


def test_the_call_after_an_uncacheable_one_is_cached(var):
    uncacheable, sound = trace_cache(lambda: var.set(1)), trace_cache(lambda: None)
    with var.scope(0):
        uncacheable(), sound()
    assert (uncacheable.cache_info().currsize, sound.cache_info().currsize) == (0, 1)
