"""`trace_cache(weak=True)` and `trace_cache(unhashable="call")`."""

import gc
import weakref

import pytest
from support import Value, both_owners

from hotscope import trace_cache, tracked

pytestmark = both_owners


class Equal:
    """All are equal, and none is hashable."""

    def __init__(self, size=0):
        self.size = size

    def __eq__(self, other):
        return True

    @property
    @tracked
    def current_size(self):
        return self.size

    @trace_cache(weak=True)
    def build(self, *args, **kwargs):
        return self.current_size, Value()


@pytest.fixture(autouse=True)
def with_no_collector():
    Equal.build.cache_clear()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("args", [(), (1,), tuple(range(12))])
def test_an_instance_is_told_apart_by_identity_and_freed_with_its_entries(args):
    a, b = Equal(1), Equal(2)
    assert a.build(*args, x=1) is a.build(*args, x=1) and b.build(*args, x=1)[0] == 2
    a.size = 3
    size, result = a.build(*args, x=1)
    alive = weakref.ref(a), weakref.ref(result)
    del a, result
    assert (size, [reference() for reference in alive]) == (3, [None, None])
    assert Equal.build.cache_info() == (1, 3, 128, 1)


def test_a_new_instance_at_a_dead_ones_address_misses():
    assert [Equal(size).build()[0] for size in range(50)] == [*range(50)]
    assert Equal.build.cache_info().currsize == 0


def test_an_instance_that_lives_on_keeps_no_evicted_or_cleared_result():
    owner, build = Value(), trace_cache(1, weak=True)(lambda owner, n: Value())
    results = [weakref.ref(build(owner, n)) for n in range(2)]
    assert [result() is None for result in results] == [True, False]
    build.cache_clear()
    assert results[1]() is None


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda f: f(1), "int cannot be weakly referenced"),
        (lambda f: f(owner=Value()), "has no positional argument"),
    ],
)
def test_a_first_argument_that_cannot_be_held_weakly_is_refused(call, problem):
    with pytest.raises(TypeError, match=f"weak=True.*{problem}"):
        call(trace_cache(weak=True)(lambda owner: owner))


@pytest.mark.parametrize("is_weak", [False, True])
def test_an_unhashable_argument_may_run_uncached_with_its_reads_handed_up(var, other, is_weak):
    @trace_cache(unhashable="call", weak=is_weak, depends_on=[other])
    def inner(owner, items):
        return owner, len(items), var.get()

    owner, outer = Value(), trace_cache(lambda: inner(owner, items=[1]))
    assert [outer(), var.scope(2)(outer)()] == [(owner, 1, "default"), (owner, 1, 2)]
    other.scope(1)(outer)()
    assert (outer.cache_info().misses, inner.cache_info().currsize) == (3, 0)
    assert "an argument was unhashable" in inner.explain()
    assert inner(owner, (1,)) is inner(owner, (1,))


def test_a_type_error_of_the_function_itself_is_raised_once():
    calls = []
    with pytest.raises(TypeError, match="unhashable type"):
        trace_cache(unhashable="call")(lambda: calls.append(1) or hash([]))()
    assert calls == [1]


@pytest.mark.parametrize("option", [{"weak": 1}, {"unhashable": "skip"}])
def test_a_bad_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        trace_cache(**option)


def test_a_property_over_a_weak_cache_replaces_a_cached_property(var):
    class Layer:
        @property
        @trace_cache(maxsize=None, weak=True)
        def dtype(self):
            return [var.get()]

    layer = Layer()
    assert layer.dtype is layer.dtype
    with var.scope("other"):
        assert layer.dtype == ["other"]
    with pytest.raises(AttributeError):
        layer.dtype = None
