"""`trace_cache(key=...)`."""

import gc
import logging
import sys
import weakref

import cloudpickle
import pytest
from support import Value, both_owners
from support.arrays import Array

from hotscope import signature_of, trace_cache

pytestmark = both_owners
by_signature = trace_cache(key=signature_of)
both_keys = pytest.mark.parametrize("key", [signature_of, lambda *a, **k: signature_of(*a, **k)])


def test_the_key_stands_for_the_arguments_and_a_miss_gets_the_real_ones(var):
    cached = trace_cache(lambda items, *, scale: (items, var.get()), key=lambda x, scale: len(x))
    first = [1, 2]
    assert cached(first, scale=1)[0] is first and cached([3, 4], scale=2)[0] is first
    with var.scope("other"):
        assert cached([5, 6], scale=1) == ([5, 6], "other")
        assert cached.explain().endswith("-> 'other'")
    assert cached([7], scale=1)[0] == [7] and cached.explain() == "no entry for these arguments"
    assert cached.cache_info()[:2] == (1, 3)


@pytest.mark.parametrize("keys", [(1, (1,)), ((1, None), (1,)), (1, True), ((), None)])
def test_keys_compare_as_arguments_do(keys):
    cached = trace_cache(lambda i: i, key=keys.__getitem__)
    assert [cached(i) for i in (0, 1, 0, 1)] == [0, 1, 0, 1] and cached.cache_info().hits == 2


class Items(list):
    """Unlike a list, it takes a weak reference."""


@pytest.mark.parametrize("cls", [list, Items])
def test_under_id_a_new_argument_never_passes_for_a_freed_one(cls):
    first_of = trace_cache(lambda items: items[0], key=id)
    assert [first_of(cls([i])) for i in range(20)] == [*range(20)]
    kept = cls([7])
    assert first_of(kept) == first_of(kept) == 7 and first_of.cache_info().hits == 1


@pytest.mark.parametrize("weak", [False, True])
def test_under_id_an_argument_is_held_weakly_if_it_can_be(weak):
    first_of = trace_cache(lambda items: items[0], key=id, weak=weak)
    reference = weakref.ref(items := Items([7]))
    assert first_of(items) == 7
    del items
    assert reference() is None


@pytest.mark.parametrize("slots", [(), ("__weakref__",)])
def test_a_class_that_is_registered_with_id_counts_by_identity(slots):
    cls = type("Registered", (list,), {"__slots__": slots})
    signature_of.register(cls, id)
    first_of = by_signature(lambda items: items[0])
    assert [first_of(cls([i])) for i in range(20)] == [*range(20)]
    kept = cls([7])
    assert first_of(kept) == first_of(kept) == 7 and first_of.cache_info().hits == 1


@both_keys
def test_an_entry_does_not_keep_its_arrays(key):
    cached = trace_cache(lambda tree: tree["x"].shape, key=key)
    array = Array(3)
    reference = weakref.ref(array)
    assert cached({"x": array}) == (3,)
    del array
    assert reference() is None and cached({"x": Array(3)}) == (3,)
    assert cached.cache_info()[:2] == (1, 1)


def test_a_hit_counts_for_the_cache_around_it(var):
    inner = by_signature(lambda x: var.get())
    outer = trace_cache(lambda: inner(Array(1)))
    inner(Array(1)), outer()
    with var.scope("other"):
        assert outer() == "other"


def test_a_miss_is_explained_by_the_most_similar_recent_call(caplog):
    @by_signature
    def step(params, batch, *rest, mode="train"):
        pass

    step(Array(4), {"x": Array(8, 4)}, mode="train")
    assert step.explain() == "no entry for these arguments"
    step(Array(5), {"y": 1}, "secret")
    with caplog.at_level(logging.DEBUG, "hotscope"):
        step(Array(4), {"x": Array(9, 4)}, mode="train")
        assert step.explain() == "batch['x']: shape (8, 4) -> (9, 4)"
        step(Array(5), {"y": 1}, "other secret")
        assert step.explain() == "rest[0]: 'secret' -> 'other secret'"
    assert [line.rpartition(": ")[2] for line in caplog.messages] == [
        "batch changed",
        "rest[0] changed",
    ]
    step(Array(5), batch={"y": 1})
    step(Array(5), {"y": 1})
    assert step.explain() == "an argument moved between position and keyword"


def test_a_cache_of_one_entry_explains_the_miss_that_evicts_it():
    cached = trace_cache(1, key=signature_of)(lambda x: None)
    cached(Array(1)), cached(Array(2))
    assert cached.explain() == "x: shape (1,) -> (2,)"


def test_the_reason_keeps_no_argument_of_a_call_that_failed():
    cached, leaf = by_signature(lambda x: 1 / x), Value()
    cached(1)
    reference = weakref.ref(leaf)
    with pytest.raises(TypeError):
        cached(leaf)
    del leaf
    gc.collect()
    assert reference() is None and cached.explain() == "no entry for these arguments"


@pytest.mark.parametrize("key", [signature_of, lambda self, x: x.shape])
def test_a_weak_first_argument_counts_by_identity_beside_the_key(key):
    class Model:
        __hash__ = None

        @trace_cache(key=key, weak=True)
        def compile(self, x):
            return id(self), x.shape

    one, other = Model(), Model()
    for model, size in [(one, 1), (other, 1), (one, 1), (one, 2)]:
        assert model.compile(Array(size)) == (id(model), (size,))
    assert Model.compile.cache_info()[:2] == (1, 3)
    if key is signature_of:
        assert Model.compile.explain() == "x: shape (1,) -> (2,)"
    del one, model
    assert Model.compile.cache_info().currsize == 1


def test_what_is_unhashable_is_refused_by_name_or_runs_uncached():
    def function(batch, *, axis):
        return batch, axis

    with pytest.raises(TypeError, match=r"^unhashable type: 'set', at batch\['x'\];"):
        by_signature(function)({"x": {1}}, axis=0)
    with pytest.raises(TypeError, match=r"^unhashable type: 'list', in what the key function of"):
        trace_cache(function, key=lambda batch, axis: [])(1, axis=0)
    for key in (signature_of, lambda batch, axis: []):
        lenient = trace_cache(function, key=key, unhashable="call")
        assert lenient({1}, axis=2) == ({1}, 2) and lenient.cache_info().currsize == 0


def test_the_remedy_for_an_unhashable_argument_works():
    with pytest.raises(TypeError, match=r"key=hotscope.signature_of"):
        trace_cache(len)([1, 2])
    assert by_signature(len)([1, 2]) == 2 and by_signature(max)([1, 2]) == 2


def test_the_error_of_a_key_function_is_not_taken_for_an_unhashable_argument():
    with pytest.raises(TypeError, match="has no len"):
        trace_cache(abs, key=len, unhashable="call")(1)
    with pytest.raises(TypeError, match="key must be a function"):
        trace_cache(key="shape")


def test_a_key_function_that_calls_its_cache_without_end_is_an_error():
    cached = trace_cache(abs, key=lambda x: cached(x))
    with pytest.raises(RecursionError):
        cached(1)


def test_a_leaf_may_clear_the_cache_while_it_is_compared():
    class Clearing:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            cached.cache_clear()
            return True

    cached = by_signature(lambda x: "result")
    assert [cached([Clearing()]) for _ in range(3)] == ["result"] * 3


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_not_defined():
    @by_signature
    def step(batch: Undefined):  # noqa: F821
        pass

    step(1), step(2)
    assert step.explain() == "batch: 1 -> 2"


def test_a_decorator_with_a_key_can_be_pickled():
    cached = cloudpickle.loads(cloudpickle.dumps(by_signature))(lambda x: x.shape)
    assert cached(Array(1)) == cached(Array(1)) and cached.cache_info().hits == 1
