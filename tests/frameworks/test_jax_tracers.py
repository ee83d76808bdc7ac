"""A `trace_cache` whose function is called under JAX's traces."""

import collections
import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import run_python, unique_name

import hotscope
from hotscope import trace_cache
from hotscope._caches.tracers import MAX_REFERENCES


def under_jit(function):
    results = []
    jax.eval_shape(lambda: results.append(function()))
    return results[0]


TRACES = {
    "jit": jax.jit,
    "grad of jit": lambda f: lambda x: jax.grad(jax.jit(f))(x) * x,
    "scan": lambda f: lambda x: jax.lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "checkpoint": jax.checkpoint,
    "specialize": hotscope.specialize(jax.jit),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_table_that_is_first_made_under_a_trace_serves_other_traces_and_eager_code(name):
    scale = hotscope.Var(unique_name(), 2.0)
    table = trace_cache(lambda n: jnp.arange(n) * scale.get())
    with jax.checking_leaks():
        assert [TRACES[name](lambda x: x * table(3).sum())(1.0) for _ in range(2)] == [6, 6]
    assert "held a tracer" in table.explain()
    assert table(3).tolist() == [0, 2, 4]
    assert under_jit(lambda: table(3)) is table(3)


@dataclasses.dataclass(slots=True)
class Slotted:
    item: object

    def method(self):
        pass


def cyclic(item):
    ring = [item]
    ring.append(ring)
    return ring


def object_array(item):
    array = np.empty(1, object)
    array[0] = item
    return array


HOLDERS = {
    "tuple": lambda x: (1, x),
    "dict": lambda x: {"a": [collections.deque([x])]},
    "attribute": lambda x: types.SimpleNamespace(x=x),
    "slot": Slotted,
    "bound method": lambda x: Slotted(x).method,
    "closure": lambda x: lambda: x,
    "default": lambda x: lambda y=x: y,
    "partial": lambda x: functools.partial(print, end=x),
    "cycle": cyclic,
    "array of objects": object_array,
    "closure of a jit": lambda x: jax.jit(lambda y: x * y),
    "constant of a jaxpr": lambda x: jax.make_jaxpr(lambda y: x * y)(1.0),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_tracer_is_found_wherever_it_is_held_and_an_array_there_is_cached(name):
    array = jnp.ones(2)
    for make, size in [(lambda: jnp.sin(jnp.ones(2)), 0), (lambda: array, 1)]:
        cached = trace_cache(lambda make=make: HOLDERS[name](make()))
        under_jit(cached)
        assert cached.cache_info().currsize == size


def test_graphs_compiled_functions_modules_classes_and_globals_are_not_searched():
    def build():
        tracer, jitted = jnp.sin(jnp.ones(2)), jax.jit(jnp.cos)
        module = types.ModuleType("holder")
        module.tracer = tracer
        graphs = jax.make_jaxpr(jax.nn.relu)(1.0), jitted.lower(1.0), jitted.lower(1.0).compile()
        function = eval("lambda: tracer", vars(module))
        return jitted(tracer).shape, jitted, graphs, module, function, type("C", (), {"x": tracer})

    cached = trace_cache(build)
    assert under_jit(cached) is cached()


def test_a_result_too_large_to_search_is_cached_only_outside_a_trace():
    cached = trace_cache(lambda size: [0.0] * size)
    assert under_jit(lambda: cached(MAX_REFERENCES - 1)) is cached(MAX_REFERENCES - 1)
    first = under_jit(lambda: cached(MAX_REFERENCES))
    assert "100,000 references" in cached.explain()
    assert cached(MAX_REFERENCES) is cached(MAX_REFERENCES) is not first


def test_an_outer_cache_still_depends_on_what_an_uncached_inner_call_read(var):
    inner = trace_cache(lambda: jnp.sin(jnp.ones(len(var.get()))))
    outer = trace_cache(lambda: under_jit(lambda: inner().shape))
    assert (outer(), var.scope("ab")(outer)(), outer.cache_info().currsize) == ((7,), (2,), 2)


def test_a_table_that_is_computed_at_compile_time_is_cached_under_a_trace():
    @trace_cache
    def fibonacci(n):
        with jax.ensure_compile_time_eval():
            return jnp.ones(()) if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert jax.jit(lambda: fibonacci(20))() == 10946 and fibonacci.cache_info().misses == 21


def test_where_its_tracers_cannot_be_told_nothing_that_may_be_one_is_cached():
    run_python("""
        import jax, hotscope
        from hotscope._frameworks import jax as internals

        del internals.search_rules
        ones = hotscope.trace_cache(lambda: jax.numpy.ones(2) + 1)
        jax.eval_shape(lambda: ones())
        assert ones.cache_info().currsize == 0
        assert ones() is ones()
    """)
