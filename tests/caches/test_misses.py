"""Each branch of a miss, on a cache's first one and on a warm one.

A warm miss shares the newest entry's key and reuses its thread's recording, so it runs other code.
"""

import dataclasses
import gc
import logging
import threading
import weakref

import pytest
from support import both_owners, unique_name

import hotscope
from hotscope import trace_cache, tracked
from hotscope._core import core

pytestmark = both_owners


class Thing:
    pass


WARM_UP = Thing()


@pytest.fixture(params=["first", "warm"])
def cached(request, var):
    """Caches a body. `.runs` has the arguments of each miss."""

    def decorate(body, **settings):
        runs = []

        @trace_cache(**settings)
        def function(*args, **kwargs):
            if args and args[0] is WARM_UP:
                return var.get()
            runs.append(args)
            return body(*args, **kwargs)

        if request.param == "warm":
            function(WARM_UP), function(WARM_UP, 1)
        function.runs = runs
        return function

    return decorate


def follows(function, variable, *args, **kwargs):
    """Whether `function` gives the variable's value, and runs once for each."""
    before, results = len(function.runs), []
    for value in ("default", "a", "default", "a"):
        with variable.scope(value):
            results.append(function(*args, **kwargs))
    return results == ["default", "a"] * 2 and len(function.runs) == before + 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: (),
        lambda: (int("1000"),),
        lambda: (-1,),
        lambda: (10 ** int("30"),),
        lambda: (str(1000),),
        lambda: (float("nan"),),
        lambda: (complex("nan"),),
        lambda: ((1, str(1000)),),
        lambda: (((1, (float("nan"),)), None),),
        lambda: tuple(range(12)),
    ],
)
def test_equal_arguments_share_an_entry_for_each_value(cached, var, make):
    function = cached(lambda *args: var.get())
    assert follows(function, var, *make())
    function(*make())
    assert len(function.runs) == 2


def test_arguments_that_pack_alike_stay_apart(cached):
    function = cached(lambda *args, **kwargs: (args, kwargs))
    calls = [((1,), {}), (((1,),), {}), (((1, None),), {}), ((1, None), {}), ((), {"x": 1})]
    calls += [((), {"y": 1}), ((1, ("x",)), {}), ((True,), {}), ((1.0,), {}), (((None,),), {})]
    for _ in range(2):
        assert repr([function(*args, **kwargs) for args, kwargs in calls]) == repr(calls)
    assert len(function.runs) == len(calls)


def test_a_miss_that_reads_nothing_does_not_take_the_newest_key(cached, var):
    function = cached(lambda x: x)
    function(1)
    with var.scope("a"):
        function(1)
    assert len(function.runs) == 1


def test_a_miss_that_reads_another_variable_with_the_same_value_follows_that(cached, other):
    assert follows(cached(lambda x: other.get()), other, 1)


@pytest.mark.parametrize("count", [15, 16, 17, 32, 33, 200])
def test_each_of_many_reads_counts(cached, each_owner, count):
    variables = [hotscope.Var(unique_name(), 0, owner=each_owner) for _ in range(count)]
    function = cached(lambda x: sum(variable.get() for variable in variables * 2))
    assert (function(1), function(2), function(1)) == (0, 0, 0)
    for variable in variables:
        with variable.scope(1):
            assert function(2) == 2
    assert len(function.runs) == count + 2


def test_a_value_that_the_call_bound_is_not_in_its_key(cached, var):
    function = cached(var.scope("inner")(lambda x: var.get()))
    function(1)
    with var.scope("a"):
        assert function(1) == "inner"
    assert len(function.runs) == 1


@pytest.mark.parametrize("is_inner_warm", [False, True])
def test_an_inner_call_hands_up_its_reads(cached, var, is_inner_warm):
    inner = trace_cache(lambda: var.get())
    if is_inner_warm:
        inner()
    assert follows(cached(lambda x: inner()), var, 1)


def test_a_read_on_a_worker_counts(cached, var):
    def body(x):
        results = []
        worker = threading.Thread(target=hotscope.propagate(lambda: results.append(var.get())))
        worker.start()
        worker.join()
        return results[0]

    assert follows(cached(body), var, 1)


def test_a_dependency_counts_unread(cached, var):
    assert follows(cached(lambda x: untracked_value(var), depends_on=[var]), var, 1)


def untracked_value(variable):
    with hotscope.untracked():
        return variable.get()


def test_a_key_function_decides_what_is_equal(cached, each_owner):
    length = hotscope.Var(unique_name(), "ab", key=len, owner=each_owner)
    function = cached(lambda x: len(length.get()))
    function(1), function(2)
    with length.scope("cd"):
        assert function(2) == 2
    with length.scope("abc"):
        assert function(2) == 3
    assert len(function.runs) == 3


def test_a_value_that_changes_in_place_is_seen(cached, var):
    function = cached(lambda x: len(var.get()))
    with var.scope(items := []):
        assert (function(1), function(2)) == (0, 0)
        items.append(1)
        assert function(2) == 1


def test_a_getter_is_asked_again(cached):
    state = [0]
    getter = tracked(lambda: state[0])
    function = cached(lambda x: getter())
    assert (function(1), function(1)) == (0, 0)
    state[0] = 1
    assert function(1) == 1 and len(function.runs) == 2


def test_a_hit_replays_the_effects_of_its_miss(cached, var):
    graphs, replays = hotscope.Stack(unique_name(), owner="thread"), []
    function = cached(lambda x: (var.get(), core.replay_on_hits(graphs, lambda: replays.append(x))))
    function(1), function(2), function(2), function(1)
    assert replays == [2, 1]


def test_an_error_is_not_cached_and_leaves_no_read_behind(cached, var, other):
    function = cached(lambda x: var.get() if x else other.get() / 0)
    for _ in range(2):
        with pytest.raises(TypeError):
            function(0)
    function(1)
    with other.scope("a"):
        function(1)
    assert function.runs == [(0,), (0,), (1,)]


def test_a_call_that_sets_a_variable_is_not_cached_and_the_next_is(cached, var):
    function = cached(lambda x: var.get() if x else var.set("set"))
    for _ in range(2):
        with var.scope("outer"):
            function(0)
            assert var.get() == "set"
    assert "not cached" in function.explain()
    assert follows(function, var, 1)


def test_a_call_that_leaves_a_scope_open_is_not_cached(cached, var):
    scope = var.scope("open")
    function = cached(lambda x: scope.__enter__())
    for _ in range(2):
        function(1)
        assert var.get() == "open"
        scope.__exit__(None, None, None)
    assert len(function.runs) == 2


@pytest.mark.parametrize("result", [None, (1, "a"), {"a": [1]}, list(range(100)), Thing()])
def test_any_result_is_the_same_object_on_a_hit(cached, result):
    function = cached(lambda x: result)
    assert function(1) is function(1) is result
    assert len(function.runs) == 1


def test_the_least_recently_used_entry_makes_room(cached, var):
    function = cached(lambda x: (var.get(), Thing())[1], maxsize=2)
    first, second = weakref.ref(function(1)), weakref.ref(function(2))
    function(1), function(3)
    assert (first() is None, second() is None) == (False, True)


def test_no_room_means_no_entry(cached):
    function = cached(lambda x: x, maxsize=0)
    assert (function(1), function(1), function.cache_info().currsize) == (1, 1, 0)
    assert len(function.runs) == 2


def test_a_result_that_is_evicted_may_use_the_cache_as_it_is_freed(cached, var):
    seen = []

    class Caller:
        def __del__(self):
            seen.append(function(0))

    function = cached(lambda x: (var.get(), Caller())[1] if x == 1 else var.get(), maxsize=1)
    function(1)
    assert function(2) == "default" and seen == ["default"]
    assert function.cache_info().currsize == 1


def test_the_cache_may_be_cleared_during_its_miss(cached, var):
    function = cached(lambda x: (function.cache_clear(), var.get())[1])
    assert (function(1), function(1), len(function.runs)) == ("default", "default", 1)


def test_a_call_with_its_own_arguments_inside_it_leaves_one_entry(cached, var):
    turns = [1]
    function = cached(lambda x: function(x) if turns and turns.pop() else var.get())
    before = function.cache_info().currsize
    assert (function(1), function(1)) == ("default", "default")
    assert (function.cache_info().currsize - before, len(function.runs)) == (1, 2)


def test_arguments_with_one_hash_stay_apart(cached, var):
    @dataclasses.dataclass
    class Colliding:
        number: int

        def __hash__(self):
            return 1

    function = cached(lambda x: (x.number, var.get()))
    for value in "abab":
        with var.scope(value):
            assert [function(Colliding(i)) for i in range(3)] == [(i, value) for i in range(3)]
    assert len(function.runs) == 6


def test_an_unhashable_argument_raises_or_runs_uncached(cached):
    with pytest.raises(TypeError, match="list"):
        cached(len)([1])
    function = cached(len, unhashable="call")
    assert (function([1]), function([1]), len(function.runs)) == (1, 1, 2)


@pytest.mark.parametrize("others", [(), tuple(range(12))])
def test_a_weak_first_argument_takes_its_entries_along(cached, var, others):
    function = cached(lambda *args: var.get(), weak=True)
    before, owner = function.cache_info().currsize, Thing()
    assert follows(function, var, owner, *others)
    function.runs.clear()
    del owner
    gc.collect()
    assert function.cache_info().currsize == before


def test_each_miss_has_a_reason_and_is_logged(cached, var, caplog):
    function = cached(lambda x: var.get())
    with caplog.at_level(logging.DEBUG, "hotscope"):
        function(1)
        assert function.explain() == "no entry for these arguments"
        with var.scope("a"):
            function(1)
    assert var.name in function.explain()
    assert len(caplog.records) == 2


@pytest.mark.parametrize("place", ["argument", "result", "value", "key"])
def test_a_cycle_through_any_part_of_an_entry_is_collected(cached, var, each_owner, place):
    thing = Thing()
    pending, reference = [thing], weakref.ref(thing)
    keyed = hotscope.Var(unique_name(), 0, key=lambda value: reference(), owner=each_owner)
    bodies = {"result": lambda x: pending[0], "key": lambda x: keyed.get()}
    thing.function = cached(bodies.get(place, lambda x: var.get() is None))
    with var.scope(thing if place == "value" else "default"), keyed.scope(1):
        thing.function(thing if place == "argument" else 1)
    pending.clear(), thing.function.runs.clear()
    del thing
    gc.collect()
    assert reference() is None


def test_a_finished_miss_keeps_nothing_alive(cached, var):
    function = cached(lambda x: var.get())
    argument, value = Thing(), Thing()
    with var.scope(value):
        function(argument)
    references = weakref.ref(argument), weakref.ref(value)
    function.cache_clear()
    function.runs.clear()
    del argument, value
    assert [reference() for reference in references] == [None, None]
