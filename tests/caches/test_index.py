"""The decision tree and the order of eviction, against a list that is searched from end to end."""

import gc
import random
import sys

import pytest

import hotscope

VARIABLES = [hotscope.Var(f"index.v{i}", 0) for i in range(5)]
# -1 and -2 have one hash, as have 1, 1.0 and True.
VALUES = [0, 1, 1.0, True, -1, -2]


def typed(value):
    return type(value), value


def orderly(x, randomly):
    """Each value decides what is read next."""
    i = x % 2
    while i < len(VARIABLES):
        yield VARIABLES[i]
        i += 1 + VALUES.index(VARIABLES[i].get()) % 3


def shuffled(x, randomly):
    """The same reads, in any order, as when threads make them."""
    with hotscope.untracked():
        chosen = list(orderly(x, randomly))
    return randomly.sample(chosen, len(chosen))


@pytest.mark.parametrize("maxsize", [1, 7, 40, None])
@pytest.mark.parametrize("reads", [orderly, shuffled])
@pytest.mark.parametrize("seed", range(3))
def test_a_cache_hits_exactly_when_a_list_of_its_entries_would(seed, reads, maxsize):
    randomly, model = random.Random(seed), []

    def function(x):
        return typed(x), {variable: typed(variable.get()) for variable in reads(x, randomly)}

    cached = hotscope.trace_cache(maxsize)(function)
    for _ in range(1500):
        x = randomly.choice([0, 1, True])
        with hotscope.scope({v: randomly.choice(VALUES[: 2 + 2 * seed]) for v in VARIABLES}):
            expected, hits = function(x), cached.cache_info().hits
            assert cached(x) == expected
        assert cached.cache_info().hits - hits == (expected in model)
        model = [*(entry for entry in model if entry != expected), expected][-(maxsize or 0) :]
        assert cached.cache_info().currsize == len(model)


def test_an_entry_is_found_whose_reads_begin_another_entrys(var, other):
    """A function that is not pure can read more one time than another."""
    extra = [other]
    cached = hotscope.trace_cache(lambda: [variable.get() for variable in (var, *extra)])
    assert other.scope(1)(cached)() == ["default", 1]
    extra.clear()
    assert other.scope(2)(cached)() == other.scope(3)(cached)() == ["default"]
    assert cached.cache_info() == (1, 2, 128, 2)


def test_a_bounded_cache_keeps_no_branch_for_sources_that_it_no_longer_has():
    cached = hotscope.trace_cache(maxsize=2)(lambda: builders[-1].key())

    def blocks_after(count):
        for _ in range(count):
            builders[:] = [hotscope.KeyBuilder(VARIABLES[0])]
            with VARIABLES[0].scope(object()):
                cached()
        gc.collect()
        # The interpreter's attribute cache keeps hundreds of the names that `reprlib` makes up.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return sys.getallocatedblocks()

    builders = []
    before = blocks_after(100)
    assert blocks_after(500) - before < 200
