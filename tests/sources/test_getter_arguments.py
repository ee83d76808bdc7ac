"""How a tracked read holds its arguments, and the objects that a call makes for itself."""

import dataclasses
import functools
import gc
import weakref

import pytest
from support import Value

import hotscope
from hotscope import trace_cache, tracked


class Row:
    """Equal by its name, which it hashes through a getter."""

    def __init__(self, size=0, table=None):
        self._size, self._table, self.cycle = size, table, [self]

    @property
    @tracked
    def name(self):
        return "row"

    @tracked
    def size(self):
        return self._size if self._table is None else self._table["size"]

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


@pytest.mark.parametrize("ask", [Row.size, tracked(lambda row: row._size)])
def test_equal_objects_are_told_apart_and_never_hashed(var, ask):
    rows = [Row(1), Row(1)]
    read = trace_cache(var.scope(1)(lambda i: ask(rows[i])))
    read(0), read(1)
    rows[1]._size = 2
    assert (read(0), read(1), read.cache_info().hits) == (1, 2, 1)


@pytest.mark.parametrize("nest", [lambda names: names, lambda names: [names]])
def test_a_call_that_gives_a_getter_an_iterator_is_not_cached(nest):
    get = tracked(lambda names: len(list(names)))
    used_up, by_tuple = trace_cache(lambda: get(nest(iter("a")))), trace_cache(lambda: get(("a",)))
    assert (used_up(), used_up.cache_info().currsize) == (1, 0)
    assert "given an iterator" in used_up.explain() and "pass a tuple" in used_up.explain()
    assert (by_tuple(), by_tuple.cache_info().currsize) == (1, 1)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_container_counts_by_its_contents_at_the_read(is_kept):
    flags, kept = {}, []
    at = tracked(lambda path: flags.get(".".join(path)))

    @trace_cache
    def inherited():
        kept[:] = [path := []] if is_kept else [(path := []).copy()]
        return [path.append(part) or at(path) for part in "ab"]

    assert inherited() == inherited() == [None, None]
    assert inherited.cache_info().hits == (not is_kept)
    flags["a"] = 1
    assert inherited() == [1, None]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("nest", [lambda table: table, lambda table: {"inner": table}])
def test_a_container_that_the_program_holds_is_asked_as_it_is_now(size, nest):
    tables = [dict.fromkeys(range(size), 0) for _ in range(2)]
    get = tracked(lambda table, key: table.get("inner", table)[key])
    read = trace_cache(lambda i: get(nest(tables[i]), 0))
    assert (read(0), read(1), tables[1].update({0: 1}), read(0), read(1)) == (0, 0, None, 0, 1)
    assert read.cache_info().hits == 1


@pytest.mark.parametrize("make", [dict, lambda: {"a": [1]}, Row, lambda: Key("a"), lambda: ([],)])
def test_a_fresh_argument_does_not_make_a_compiler_trace_again(make):
    table, traces = {}, []
    get = tracked(lambda name, default: table.get(name, 2))

    @hotscope.specialize(functools.cache)
    def step(x):
        traces.append(x)
        return x * get("scale", make())

    assert [step(x) for x in (1, 2) * 3] == [2, 4] * 3 and traces == [1, 2]
    assert (table.update(scale=3), step(2)) == (None, 6)


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_object_that_the_call_made_is_kept_to_ask_again(is_nested):
    table = {"size": 1}
    size = trace_cache(weak=True)(lambda row: row.size()) if is_nested else Row.size
    read = trace_cache(lambda: size(Row(table=table)))
    read(), gc.collect()
    assert read() == 1
    assert (table.update(size=2), read(), read.cache_info().hits) == (None, 2, 1)


def test_temporaries_over_different_state_are_told_apart():
    tables = [{"size": 1}, {"size": 1}]
    read = trace_cache(lambda i: Row(table=tables[i]).size())
    assert (read(0), read(1), tables[1].update(size=2), read(0), read(1)) == (1, 1, None, 1, 2)


def test_a_temporary_that_the_getter_knows_by_identity_stands_for_itself():
    sizes = weakref.WeakKeyDictionary()
    size = tracked(lambda thing: sizes[thing])
    read = trace_cache(lambda i: sizes.setdefault(thing := Value(), i) + size(thing))
    assert [read(i) for i in (1, 2, 1, 2)] == [2, 4, 2, 4] and read.cache_info().hits == 2


def test_a_call_that_changes_its_own_object_is_cached_from_its_second_miss():
    @trace_cache
    def grow():
        before = (row := Row(1)).size()
        row._size += 1
        return before, row.size()

    assert [grow() for _ in range(4)] == [(1, 2)] * 4 and grow.cache_info().hits == 2


def test_a_call_that_changes_the_state_behind_its_own_object_is_never_cached():
    table = {}
    count = trace_cache(lambda: table.update(size=Row(table=table).size() + 1))
    for _ in range(4):
        table["size"] = 0
        count()
    assert count.cache_info().currsize == 0


def test_variants_on_temporaries_are_found_without_asking_each():
    class View:
        @tracked
        def size(self):
            asked.append(None)
            return table["size"]

    table, asked, read = {}, [], trace_cache(None)(lambda: View().size())
    for table["size"] in (*range(200), *range(200)):
        assert read() == table["size"]
    assert read.cache_info().hits == 200 and len(asked) < 10 * 400


def test_an_object_that_is_gone_stops_no_other_call_from_being_cached():
    @trace_cache(weak=True)
    def draw(row, is_small):
        before, row._size = row._size, 1 if is_small else row._size
        size, row._size = row.size(), before
        return size

    draw(Row(5), True)
    gc.collect()
    row = Row(5)
    assert [draw(row, False) for _ in range(3)] == [5] * 3 and draw.cache_info().hits == 2
