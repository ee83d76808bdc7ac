"""A cache hears of the reads that are made in its caller's context, on whichever thread."""

import asyncio
import contextvars
import gc
import weakref

import greenlet
import pytest
from support import Value, native_only, on_new_thread, unique_name

import hotscope
from hotscope import trace_cache


def through_to_thread(function):
    return asyncio.run(asyncio.to_thread(function))


def results_under(variable, values, function):
    return [variable.scope(value)(function)() for value in values]


READERS = {
    "get": lambda var: var.get,
    "an inner cache": lambda var: trace_cache(lambda: var.get()),
    "a key": lambda var: lambda keys=hotscope.KeyBuilder(var): keys.key().items()[0][1],  # noqa: B008
    "a snapshot's listing": lambda var: lambda: dict(hotscope.snapshot().items())[var.name],
    "a snapshot": lambda var: lambda: on_new_thread(hotscope.propagate(var.get)),
    "only": lambda var: lambda: on_new_thread(hotscope.propagate(var.get, only=[var])),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_read_through_to_thread_counts(var, reader):
    read = READERS[reader](var)
    results_under(var, [1, 2], read)
    cached = trace_cache(lambda: through_to_thread(read))
    assert results_under(var, [1, 2, 1, 2], cached) == [1, 2, 1, 2]
    assert cached.cache_info().hits == 2


def test_a_scope_inside_the_call_hides_its_variable_there_too(var, stack):
    @trace_cache
    def cached():
        with var.scope("own"), stack.push("own"):
            return through_to_thread(lambda: (var.get(), stack.get()))

    assert results_under(var, [1, 2], cached) == [("own", ("own",))] * 2
    assert cached.cache_info().hits == 1
    assert stack.push("outer")(cached)() == ("own", ("outer", "own"))


def test_untracked_holds_through_to_thread(var):
    cached = trace_cache(hotscope.untracked()(lambda: through_to_thread(var.get)))
    assert results_under(var, [1, 2], cached) == [1, 1]


@pytest.mark.parametrize(
    "elsewhere",
    [
        lambda read: contextvars.Context().run(read),
        lambda read: greenlet.greenlet(read).switch(),
        lambda read, taken=hotscope.snapshot(): through_to_thread(lambda: taken.run(read)),  # noqa: B008
    ],
    ids=["a new context", "a greenlet", "a snapshot on a thread"],
)
def test_a_read_in_an_unrelated_context_depends_on_the_default_alone(var, elsewhere):
    inner = trace_cache(lambda: elsewhere(var.get))
    cached = trace_cache(lambda: through_to_thread(inner))
    inner()
    assert results_under(var, ["default", 2], cached) == ["default"] * 2
    assert cached.cache_info().hits == 1
    var.set_default("changed")
    assert results_under(var, ["default"], cached) == ["changed"]


def test_a_distant_descendant_of_a_worker_still_tells_of_the_defaults_it_reads(var, other):
    unrelated = hotscope.snapshot()

    def worker():
        context = unrelated.run(contextvars.copy_context)
        for i in range(100):
            context = context.run(other.scope(i)(contextvars.copy_context))
        return context

    cached = trace_cache(
        lambda: on_new_thread(on_new_thread(hotscope.propagate(worker)).run, var.get)
    )
    assert cached() == var.set_default("changed")
    assert cached() == "changed"


def test_a_set_in_a_child_of_the_call_does_not_keep_it_out_of_the_cache(var):
    cached = trace_cache(lambda: through_to_thread(lambda: var.set(1) or var.get()))
    assert (results_under(var, [2, 3], cached), cached.cache_info().hits) == ([1, 1], 1)


@pytest.mark.parametrize("count", [1, 20])
def test_one_key_and_one_cache_hold_both_owners(count):
    variables = [
        hotscope.Var(unique_name(), 0, owner=owner) for owner in ["thread", "context"] * count
    ]
    keys = hotscope.KeyBuilder(*variables)
    cached = trace_cache(lambda: sum(variable.get() for variable in variables))

    def total():
        assert keys.key() is keys.key()
        assert sum(value for _, value in keys.key().items()) == cached()
        return cached()

    with variables[-1].scope(1):
        context = contextvars.copy_context()
    for _ in range(2):
        assert (total(), context.run(total)) == (0, 1)
        with variables[0].scope(10):
            assert (total(), context.run(total)) == (10, 11)
    assert cached.cache_info().misses == 4
    variables[-2].set_default(100)
    assert (total(), context.run(total)) == (100, 101)


def test_many_keys_of_one_context_do_not_mix():
    variables = [hotscope.Var(unique_name(), owner="context") for _ in range(40)]
    builders = [hotscope.KeyBuilder(variable) for variable in variables]
    with hotscope.scope({variable: i for i, variable in enumerate(variables)}):
        assert [keys.key().items()[0][1] for keys in builders * 2] == [*range(40)] * 2


def test_a_builder_that_a_worker_made_in_the_calls_context_is_a_source_for_the_call(var, other):
    made = []

    @trace_cache
    def count():
        made[:] = made or [on_new_thread(contextvars.copy_context().run, hotscope.KeyBuilder, var)]
        return len(made[0].key().items())

    assert count() == 1
    made[0].add(other)
    assert count() == 2


@native_only
def test_a_block_that_is_dropped_while_open_keeps_no_value(var):
    on_thread = hotscope.Var(unique_name(), owner="thread")
    value, block = Value(), hotscope.record()
    with on_thread.scope(value), pytest.warns(ResourceWarning):
        block.__enter__(), on_thread.get()
        del block
    reference, value = weakref.ref(value), None
    gc.collect()
    assert reference() is None
