import asyncio
import gc
import sys

import pytest
from support import Value, both_owners, native_only, on_new_thread, run_example, unique_name
from support.states import LEVEL, set_level, using_level

import hotscope
from hotscope import KeyBuilder, record, trace_cache, tracing

pytestmark = both_owners


def recorded(function):
    with record() as reads:
        function()
    return reads


def test_it_lists_what_the_block_read_from_outside_by_name(var, other, flag, stack):
    cached, keys = trace_cache(lambda: other.get()), KeyBuilder(flag)
    cached()
    with stack.push("outer"), using_level(1):
        with record() as reads, var.scope("own"), stack.push("own"), using_level(2):
            var.get(), stack.get(), LEVEL.get(), keys.key()
            on_new_thread(hotscope.propagate(cached))
        assert reads.variables == (flag, other, stack, LEVEL)
        expected = KeyBuilder(*reads.variables).key()
    assert reads.key() == expected
    assert [value for _, value in expected.items()] == [False, "default", ("outer",), 1]


def test_a_block_that_reads_nothing_has_the_empty_key(var):
    reads = recorded(hotscope.untracked()(var.get))
    assert (reads.variables, reads.key()) == ((), KeyBuilder().key())


def test_a_derived_value_stands_for_its_variables():
    reads = recorded(tracing.execution_context)
    keys = KeyBuilder(*reads.variables)
    with tracing.device("cpu:0"):
        assert keys.key() != reads.key()
    assert keys.key() == reads.key()


UNCACHEABLE = {
    "a set": lambda var: var.set(var.get()),
    "a default that changes": lambda var: (var.get(), var.set_default(1), var.get()),
    "a read under a snapshot from elsewhere": lambda var, s=hotscope.snapshot(): s.run(var.get),  # noqa: B008
    "listing a snapshot": lambda var: (var.get(), hotscope.snapshot().items()),
    "an external that is left changed": lambda var: (var.get(), set_level(LEVEL.get() + 1)),
}


@pytest.mark.parametrize("way", UNCACHEABLE)
def test_there_is_no_key_where_the_variables_are_not_enough(var, way):
    with using_level(0):
        reads = recorded(lambda: UNCACHEABLE[way](var))
    assert var in reads.variables and reads.key() is None


def test_the_key_is_taken_when_the_block_ends_and_refuses_what_a_builder_would():
    keyed, plain = hotscope.Var(unique_name(), [1], key=tuple), hotscope.Var(unique_name(), [1])
    reads, before = recorded(keyed.get), KeyBuilder(keyed).key().digest()
    keyed.get().append(2)
    assert reads.key().digest() == before
    reads = recorded(plain.get)
    assert reads.variables == (plain,)
    with pytest.raises(TypeError, match=f"{plain.name}.*key="):
        reads.key()


def test_the_reads_count_for_a_cache_around_it_and_after_an_exception(var):
    @trace_cache
    def cached():
        with pytest.raises(KeyError), record() as reads:
            raise KeyError(var.get())
        return reads.key().items()[0][1]

    assert (cached(), var.scope(1)(cached)()) == ("default", 1)


def test_it_is_for_one_block_and_for_after_it(var):
    with record() as reads:
        with pytest.raises(RuntimeError, match="only after"):
            reads.key()
    with pytest.raises(hotscope.ScopeError, match="one block"), reads:
        pass
    assert (recorded(var.get).variables, reads.variables) == ((var,), ())


@native_only
def test_nested_blocks_that_are_dropped_while_open_are_collected(var):
    value = Value()
    references, blocks = sys.getrefcount(value), [record(), record()]
    with var.scope(value), pytest.warns(ResourceWarning):
        blocks[0].__enter__(), blocks[1].__enter__(), var.get()
        blocks.clear()
    gc.collect()
    assert sys.getrefcount(value) == references


def test_a_block_that_awaits_hears_other_tasks_unless_it_is_isolated(var, other):
    async def build():
        with record() as reads:
            var.get()
            await asyncio.sleep(0)
        return reads.variables

    async def beside_another_task(function):
        async def another():
            other.get()

        return (await asyncio.gather(function(), another()))[0]

    assert other in asyncio.run(beside_another_task(build))
    assert asyncio.run(beside_another_task(hotscope.isolated(build))) == (var,)


def test_the_disk_cache_outlives_its_process(tmp_path):
    def run(seed, **options):
        env = {"PYTHONHASHSEED": str(seed), **options}
        return run_example("disk_cache.py", tmp_path, env=env).split(maxsplit=1)

    (first, kernel), second = run(1), run(2)
    assert (first, second) == ("compiled", ["loaded", kernel])
    assert run(3, KERNELS_VERBOSE="1") == ["loaded", kernel]
    assert run(4, KERNELS_DTYPE="float16") == ["compiled", kernel.replace("32", "16")]
    assert run(5) == ["loaded", kernel]


def test_it_lists_externals_and_tracked_reads_which_are_not_vars(var):
    get = hotscope.tracked({"dpi": 100}.get)
    reads = recorded(lambda: (var.get(), get("dpi"), LEVEL.get()))
    assert len(reads.variables) == 3
    assert [read for read in reads.variables if isinstance(read, hotscope.Var)] == [var]
