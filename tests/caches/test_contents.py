"""Variables that hold a list, dict, set or mutable dataclass."""

import dataclasses
import functools
import types

import pytest
from support import Value, both_owners, on_new_thread, run_python, unique_name

import hotscope
from hotscope import trace_cache

pytestmark = both_owners
each_cache = pytest.mark.parametrize(
    "decorate", [trace_cache, hotscope.specialize(functools.cache)]
)


@dataclasses.dataclass(eq=False)
class Options:
    items: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    items: object


@each_cache
@pytest.mark.parametrize("nest", [lambda x: x, lambda x: {"a": (x,)}, Options, Frozen])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_change_in_place_is_seen(var, decorate, nest, is_bound):
    value = nest(items := [])
    inner = trace_cache(lambda: var.get() is value and len(items))
    read = decorate(lambda: inner())
    var.set(value) if is_bound else var.set_default(value)
    assert [read(), read(), items.append(1), read(), items.pop(), read()] == [0, 0, None, 1, 1, 0]
    assert read.cache_info().misses == 2


def test_the_change_is_explained_and_identity_still_counts(var):
    read = trace_cache(var.get)
    with var.scope(first := {1}):
        read(), first.add(2), read()
    assert read.explain() == f"{var.name}: {{1}} -> {{1, 2}}"
    with var.scope(second := {1, 2}):
        assert read() is second


def test_the_items_of_a_stack_and_a_value_with_a_key_count_too(each_owner):
    stack = hotscope.Stack(unique_name(), owner=each_owner)
    keyed = hotscope.Var(unique_name(), more := [], key=len, owner=each_owner)
    read = trace_cache(stack.push([])(lambda: (len(stack.get()[0]), len(keyed.get()))))
    with stack.push(items := []):
        seen = [read(), items.append(1) or read(), more.append(1) or read(), read()]
    assert (seen, read.cache_info().hits) == ([(0, 0), (1, 0), (1, 1), (1, 1)], 1)


@pytest.mark.parametrize("nest", [lambda x: x, lambda x: [x]])
def test_other_objects_are_handles(var, nest):
    read = trace_cache(var.get)
    with var.scope(nest(thing := Value())):
        read(), setattr(thing, "x", 1), read()
    assert read.cache_info().hits == 1


@pytest.mark.parametrize("value", [1, (1, ("a",)), Frozen(1), Value()])
def test_a_hit_on_other_values_polls_nothing(var, value):
    with var.scope(value), hotscope.record() as reads:
        var.get()
        assert reads._recording.notes.contents == {}


def test_a_call_that_changes_the_contents_is_not_cached_nor_are_those_around_it(var):
    inner = trace_cache(lambda: var.get().append(1))
    outer = trace_cache(lambda: inner())
    binding = trace_cache(lambda: var.scope([])(outer)())
    with var.scope(log := []):
        outer(), outer(), binding(), binding()
    assert (log, binding.cache_info().hits) == ([1, 1], 1)
    assert f"the contents of {var.name} changed during the call" in outer.explain()


def test_a_value_that_is_too_large_is_cached_only_with_a_key(each_owner):
    for key, size in ((None, 0), (id, 1)):
        read = trace_cache(
            hotscope.Var(unique_name(), [0] * 100_001, key=key, owner=each_owner).get
        )
        read()
        assert read.cache_info().currsize == size and ("key=" in read.explain()) == (key is None)


def test_under_key_id_a_call_that_changes_the_list_is_cached_for_that_list_alone(each_owner):
    log = hotscope.Var(unique_name(), key=id, owner=each_owner)
    write = trace_cache(lambda: log.get().append(1))
    for _ in range(5):
        with log.scope([]):
            assert (write(), write(), log.get()) == (None, None, [1])


def test_a_slow_key_function_may_remember_its_answer(each_owner):
    key = functools.cache(lambda thing: thing.size)
    var = hotscope.Var(unique_name(), key=key, owner=each_owner)
    read, things = trace_cache(lambda: var.get().size), [Value(), Value(), Value()]
    for thing, size in zip(things, (1, 2, 1), strict=True):
        thing.size = size
        with var.scope(thing):
            assert read() == read() == size
    assert (read.cache_info().misses, key.cache_info().misses) == (2, 3)


@each_cache
@pytest.mark.parametrize("make", [Value, types.SimpleNamespace])
def test_a_change_inside_another_object_is_seen_once_a_new_one_is_bound(var, decorate, make):
    read, old, new = decorate(lambda: var.get().size), make(), make()
    old.size, new.size = 1, 2
    with var.scope(old):
        assert (read(), setattr(old, "size", 2), read()) == (1, None, 1)
        assert var.scope(new)(read)() == 2


@each_cache
def test_a_variable_whose_key_is_constant_causes_no_miss(each_owner, decorate):
    level = hotscope.Var(unique_name(), 0, key=lambda level: None, owner=each_owner)
    read, keys = decorate(lambda: level.get()), hotscope.KeyBuilder(level)
    before = read(), keys.key()
    for value in (1, [2]):
        with level.scope(value):
            assert (read(), keys.key()) == before
            assert on_new_thread(hotscope.propagate(level.get)) is value
    assert read.cache_info().misses == 1


def test_a_records_key_has_the_contents(var):
    def key():
        with hotscope.record() as reads:
            var.get()
        return reads.key()

    with var.scope(options := Options(1)):
        before, again = key(), key()
        options.items = 2
        assert before == again != key()


def test_a_finalizer_at_shutdown_can_be_the_first_to_read_a_list():
    code = """
        import hotscope, os
        class Last:
            read = staticmethod(hotscope.trace_cache(hotscope.Var("tests.last", [1]).get))
            def __del__(self, write=os.write):
                write(1, b"%d" % self.read()[0])
        last = Last()
    """
    assert run_python(code).stdout == "1"


def test_binding_a_new_handle_is_seen_even_if_the_old_one_changed_to_match_it(each_owner):
    first, second = Value(), Value()
    first.x, second.x = 1, 2
    var = hotscope.Var(unique_name(), first, key=lambda thing: thing.x, owner=each_owner)
    read = trace_cache(lambda: var.get().x)
    assert read() == 1
    first.x = 2
    with var.scope(second):
        assert read() == 2


def test_a_records_key_refuses_a_list_unless_its_variable_has_a_key(each_owner):
    def key_of(**options):
        with hotscope.record() as reads:
            hotscope.Var(unique_name(), [1], owner=each_owner, **options).get()
        return reads.key()

    with pytest.raises(TypeError, match="key="):
        key_of()
    assert key_of(key=tuple) is not None


@each_cache
def test_a_key_sees_a_change_inside_any_object(each_owner, decorate):
    value = Value()
    var = hotscope.Var(unique_name(), None, key=lambda v: v and v.size, owner=each_owner)
    inner = decorate(lambda: var.get().size)
    outer = trace_cache(lambda: inner())
    value.size = 1
    with var.scope(value):
        assert [inner(), inner(), outer(), outer()] == [1] * 4
        value.size = 2
        assert (outer(), inner()) == (2, 2)
