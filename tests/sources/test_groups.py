"""Calls with many tracked reads, whose entries share runs of them."""

import gc

from support import Value

from hotscope import trace_cache, tracked
from hotscope._core import core


def chain_over(table):
    get = tracked(table.get)
    total = trace_cache(None)(lambda n: get(n) + total(n - 1) if n else 0)
    return total


def test_a_chain_of_calls_sees_each_change_and_names_it():
    total = chain_over(table := dict.fromkeys(range(200), 1))
    assert [total(n) for n in range(200)] == list(range(200))
    table[199] = 2
    assert (total(199), total.explain()) == (200, "dict.get(199): 1 -> 2")
    table[199], table[190] = 1, 3
    assert (total(199), total(189)) == (201, 189)
    table[190], misses = 1, total.cache_info().misses
    assert (total(199), total.cache_info().misses) == (199, misses)


def sources_held():
    gc.collect()
    return sum(len(each.sources) for each in gc.get_objects() if type(each) is core.Selection)


def test_the_memory_of_a_chain_grows_with_its_length():
    total = chain_over(dict.fromkeys(range(450), 1))
    for n in range(450):
        if n == 150:
            before = sources_held()
        total(n)
    # With no groups, each of these entries would hold 300 sources on average.
    assert 0 < (sources_held() - before) / 300 < 150


def test_an_entry_with_many_reads_follows_variables_and_goes_with_any_object(var):
    things, size = [Value() for _ in range(300)], tracked(lambda thing: len(vars(thing)))
    read = trace_cache(lambda: (sum(map(size, things)), var.get()))
    assert read() == read() != var.scope("bound")(read)()
    assert read.cache_info()[:2] == (1, 2)
    del things[150]
    assert read.cache_info().currsize == 0
