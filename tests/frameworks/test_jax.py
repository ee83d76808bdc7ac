import copy
import functools
import pickle

import jax
import jax.numpy as jnp
import pytest
from support import run_example, unique_name

import hotscope
from hotscope import specialize


@pytest.fixture
def scale():
    return hotscope.Var(unique_name(), 1.0)


def under_each(scale, function, *args, **kwargs):
    return [scale.scope(value)(function)(*args, **kwargs).tolist() for value in (2.0, 3.0, 2.0)]


def test_specialize_follows_the_context_where_jit_goes_stale(scale, other):
    traces = []

    def forward(x):
        traces.append(scale.get())
        return x * scale.get()

    fast = specialize(jax.jit)(forward)
    assert under_each(scale, fast, 1.0) == under_each(scale, other.scope(0)(fast), 1.0) == [2, 3, 2]
    assert traces == [2, 3]
    assert under_each(scale, jax.jit(forward), 1.0) == [2, 2, 2]


def test_keyword_static_and_donated_arguments(scale):
    @specialize(functools.partial(jax.jit, static_argnames="repeats", donate_argnames="x"))
    def forward(x, repeats, *, bias):
        return jnp.stack([x * scale.get() + bias for _ in range(repeats)])

    assert under_each(scale, lambda: forward(jnp.ones(()), 1, bias=1)) == [[3], [4], [3]]
    assert under_each(scale, lambda: forward(bias=0, repeats=2, x=jnp.ones(())))[1] == [3, 3]


def test_methods(scale):
    class Layer:
        def __init__(self, bias):
            self.bias = bias

        @specialize(functools.partial(jax.jit, static_argnums=0))
        def forward(self, x):
            return x * scale.get() + self.bias

    assert under_each(scale, Layer(0).forward, 1.0) == [2, 3, 2]
    assert under_each(scale, Layer(10).forward, 1.0) == [12, 13, 12]


def test_an_outer_function_depends_on_what_a_warm_inner_one_read(scale):
    inner = specialize(jax.jit)(lambda x: x * scale.get())
    outer = specialize(jax.jit)(lambda x: inner(x) + 1)
    under_each(scale, inner, 1.0)
    assert under_each(scale, outer, 1.0) == [3, 4, 3]


def test_grad_and_vmap_on_either_side(scale):
    def forward(x):
        return x * x * scale.get()

    for gradient in (
        jax.grad(specialize(jax.jit)(forward)),
        specialize(jax.jit)(jax.grad(forward)),
    ):
        assert under_each(scale, gradient, 1.0) == [4, 6, 4]
        assert under_each(scale, jax.vmap(gradient), jnp.arange(2.0)) == [[0, 4], [0, 6], [0, 4]]


def test_only_a_later_shape_reads_the_variable(scale):
    fast = specialize(jax.jit)(lambda x: x * scale.get() if x.ndim else x)
    assert under_each(scale, fast, 1.0) == [1, 1, 1]
    assert under_each(scale, fast, jnp.ones(1)) == [[2], [3], [2]]
    assert fast.cache_info() == (3, 3, 128, 2)


def test_a_trace_that_is_abandoned_is_not_kept_by_jax(scale):
    @specialize(functools.partial(jax.jit, static_argnums=0))
    def fast(depth):
        return depth and scale.get() + scale.scope(10.0)(fast)(depth - 1)

    fast(0)
    assert under_each(scale, fast, 2) == [12, 13, 12]
    assert under_each(scale, fast, 1) == [2, 3, 2]


def test_lower_follows_the_context(scale):
    fast = specialize(jax.jit)(lambda x: x * scale.get())
    assert under_each(scale, lambda: fast.lower(1.0).compile()(1.0)) == [2, 3, 2]


def test_depends_on_covers_a_backward_pass(scale):
    @jax.custom_vjp
    def identity(x):
        return x

    identity.defvjp(lambda x: (x, None), lambda _, gradient: (gradient * scale.get(),))
    fast = specialize(jax.jit, depends_on=[scale])(lambda x: identity(x))
    assert under_each(scale, jax.grad(fast), 1.0) == [2, 3, 2]


class Holder:
    def __init__(self, name):
        self.bias, self.forward = 1, getattr(self, name)

    @functools.partial(jax.jit, static_argnums=0)
    def jitted(self, x):
        return x + self.bias

    @specialize(functools.partial(jax.jit, static_argnums=0))
    def specialized(self, x):
        return x + self.bias


@pytest.mark.parametrize("name", ["jitted", "specialized"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_copy_of_an_object_calls_its_own_method_as_with_jit(name, duplicate):
    twin = duplicate(Holder(name))
    twin.bias = 2
    assert twin.forward(0) == 2


@pytest.mark.slow
def test_the_example():
    assert run_example("jax_specialize.py").splitlines() == [
        "stock:    float32, then float32",
        "hotscope: float32, then float16",
        "retraced because demo.dtype: 'float32' -> 'float16'",
    ]
