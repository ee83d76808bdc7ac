"""`specialize` over a minimal compiler. tests/frameworks has the real ones."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Value, both_owners, on_new_thread

import hotscope
import hotscope.tracing
from hotscope import specialize
from hotscope._core.shared import waiting

pytestmark = both_owners


class Compiled:
    """Traces once for each set of arguments, and knows nothing of the context."""

    def __init__(self, function):
        self.function, self.traces = function, {}

    def __call__(self, *args):
        if args not in self.traces:
            self.traces[args] = self.function(*args)
        return self.traces[args]

    def lower(self, *args):
        return "lowered", self(*args)


def test_each_context_is_compiled_once(var, other):
    fast = specialize(Compiled)(var.get)
    for value in "ABA":
        with var.scope(value), other.scope(object()):
            assert fast() == value
    assert fast.cache_info() == (1, 2, 128, 2)
    assert fast.explain() == f"{var.name}: 'A' -> 'B'"


def test_a_variant_is_keyed_anew_when_a_later_trace_reads_more(var):
    traces = []
    fast = specialize(Compiled)(lambda shape: (traces.append(shape), shape and var.get())[1])
    with var.scope("A"):
        assert (fast(0), fast(1), fast(0)) == (0, "A", 0)
    with var.scope("B"):
        assert fast(1) == "B"
    assert traces == [0, 1, 1]


def test_a_caller_already_inside_a_variant_never_gets_another_contexts_trace(var):
    inside, resume = threading.Event(), threading.Event()

    class Slow(Compiled):
        def __call__(self, shape):
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                assert resume.wait(30)
            return super().__call__(shape)

    fast = specialize(Slow)(lambda shape: shape and var.get())
    fast(0)
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(var.scope("theirs")(fast), 1)
        assert inside.wait(30)
        with var.scope("mine"):
            assert fast(1) == "mine"
        resume.set()
        assert theirs.result() == "theirs"


def test_recursion_under_another_context_works(var):
    @specialize(Compiled)
    def fast(depth):
        return depth and (var.get(), var.scope(depth)(fast)(depth - 1))

    fast(0)
    for value in "AB":
        with var.scope(value):
            assert (fast(2), fast(1)) == ((value, (2, 0)), (value, 0))


def test_a_trace_during_which_a_default_changed_is_not_reused(var):
    changes = []

    @specialize(Compiled)
    def fast(shape):
        first = var.get()
        if changes:
            var.set_default(changes.pop())
        return first, var.get()

    for shape in range(2):
        old = var.get()
        changes.append(object())
        fast(shape)
        var.set_default(old)
        assert fast(shape) == (old, old)


def test_the_compilers_methods_follow_the_context(var):
    fast = specialize(Compiled)(var.get)
    lower = fast.lower
    assert [var.scope(value)(lower)() for value in "AB"] == [("lowered", "A"), ("lowered", "B")]
    assert not hasattr(fast, "missing")


def test_methods_and_depends_on(var):
    class Layer:
        @specialize(Compiled, depends_on=[var])
        @hotscope.untracked()
        def call(self, x):
            return self, x, var.get()

    layer = Layer()
    assert [var.scope(value)(layer.call)(1) for value in "AB"] == [(layer, 1, v) for v in "AB"]
    assert (layer.call.__name__, layer.call.cache_info().misses) == ("call", 2)


def test_a_failed_trace_leaves_nothing(var):
    fast = specialize(Compiled)(lambda: 1 / var.get())
    with var.scope(0), pytest.raises(ZeroDivisionError):
        fast()
    assert fast.cache_info().currsize == 0


def test_an_evicted_variant_is_freed(var):
    fast = specialize(Compiled, maxsize=1)(lambda: (var.get(), Value())[1])
    alive = weakref.ref(fast())
    var.scope(1)(fast)()
    gc.collect()
    assert alive() is None


def test_the_compilers_own_scopes_count_as_inside_the_call(stack):
    def compiler(function):
        return Compiled(hotscope.tracing.trace_scope("graph")(stack.push("jit")(function)))

    def read(shape):
        return hotscope.tracing.is_tracing() and shape and stack.get()

    fast = specialize(compiler)(read)
    assert [fast(0), fast(1), fast(1)] == [0, ("jit",), ("jit",)]
    assert fast.cache_info() == (1, 2, 128, 1)
    assert stack.push("jit")(fast)(1) == ("jit", "jit")


def test_threads_that_miss_together_may_need_each_other_to_run(monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 1000)
    collective = threading.Barrier(2, timeout=20)

    class Collective(Compiled):
        def __call__(self):
            return super().__call__(), collective.wait()

    fast = specialize(Collective)(lambda: 1)
    with ThreadPoolExecutor(2) as pool:
        assert {f.result() for f in [pool.submit(fast), pool.submit(fast)]} == {(1, 0), (1, 1)}


def test_an_entry_that_its_variant_has_left_behind_is_replaced():
    fast = specialize(Compiled)(lambda: Value())
    first = fast()
    # What two threads leave when they store their traces in the opposite order.
    fast._dispatcher.cache.find().result.entry = None
    second = fast()
    assert second is not first and fast() is second
    assert (fast.cache_info().misses, fast.cache_info().currsize) == (2, 1)


def test_a_compiler_may_cache_with_trace_cache(var):
    fast = specialize(hotscope.trace_cache)(lambda: var.get())
    assert [var.scope(value)(fast)() for value in "ABA"] == ["A", "B", "A"]
    assert fast.cache_info() == (1, 2, 128, 2)


class Model:
    def __init__(self, bias):
        self.bias = bias
        self.stored = self.decorated
        self.wrapped = specialize(Compiled, maxsize=7)(self.plain)

    @specialize(Compiled)
    def decorated(self, x):
        return x + self.bias

    def plain(self, x):
        return x + self.bias


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_copy_of_an_object_calls_its_own_specialized_methods(duplicate):
    original = Model(1)
    assert original.stored(0) == original.wrapped(0) == 1
    twin = duplicate(original)
    twin.bias = 2
    assert (twin.stored(0), twin.wrapped(0), twin.wrapped.cache_info().maxsize) == (2, 2, 7)
    assert duplicate(Model.decorated) is Model.decorated


def test_a_compiler_may_trace_inside_a_cached_call_on_another_thread(var):
    def compiler(function):
        cached = hotscope.trace_cache(function)
        return lambda: on_new_thread(hotscope.propagate(cached))

    fast = specialize(compiler)(lambda: var.get())
    assert [var.scope(value)(fast)() for value in "ABA"] == ["A", "B", "A"]
    assert fast.cache_info() == (1, 2, 128, 2)
