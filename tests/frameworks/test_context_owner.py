"""Context-owned variables under the compilers."""

import asyncio

import jax
import pytest
import torch
from support import unique_name
from torch.utils.checkpoint import checkpoint

import hotscope
import hotscope.integrations.jax
import hotscope.integrations.torch
from hotscope import _pickling


@pytest.fixture
def scale():
    return hotscope.Var(unique_name("scale"), 1.0, owner="context")


def in_tasks(scale, function):
    async def call(value):
        with scale.scope(value):
            await asyncio.sleep(0)
            return float(function())

    async def main():
        return await asyncio.gather(call(2.0), call(3.0), call(2.0))

    return asyncio.run(main())


def test_jax_refuses_to_follow_one_and_specialize_does(scale):
    with pytest.raises(ValueError, match=f"{scale.name}.*specialize"):
        hotscope.integrations.jax.follow(scale)
    inner = jax.jit(lambda x: x * scale.get())

    @hotscope.specialize(jax.jit)
    def model(x):
        outside = inner(x)
        with scale.scope(100.0):
            inside = inner(x)
            scale.set(1000.0)
            return outside + inside + inner(x)

    assert in_tasks(scale, lambda: model(1.0)) == [1102, 1103, 1102]
    assert model.cache_info().misses == 2


def test_a_stand_in_that_jax_follows_keeps_its_owner():
    stand_in = _pickling.load_variable(1, unique_name(), "__main__", "Var", True, None)
    hotscope.integrations.jax.follow(stand_in)
    with pytest.raises(ValueError, match="JAX follows it"):
        hotscope.Var(stand_in.name, owner="context")
    assert stand_in.owner is None


def test_tensorflow_follows_one(tf, integration, scale):
    integration.follow(scale)
    function = tf.function(lambda: tf.constant(scale.get()))
    assert in_tasks(scale, function) == [2, 3, 2]
    assert function.experimental_get_tracing_count() == 2
    for refused in (lambda: scale.set([]), hotscope.scope({scale: []}).__enter__):
        with pytest.raises(TypeError, match=scale.name):
            refused()
    assert scale.get() == 1


def test_pytorch_compiles_and_recomputes_under_one(scale):
    class Options(hotscope.Config, name=unique_name(), owner="context"):
        factor: int = 1

    @torch.compile(backend="eager", fullgraph=True)
    def model(x):
        with options.scope(factor=10):
            return x * scale.value * options.factor

    options = Options()
    hotscope.integrations.torch.install()
    assert in_tasks(scale, lambda: model(torch.ones(()))) == [20, 30, 20]

    w = torch.ones((), requires_grad=True)
    with scale.scope(3.0):
        y = checkpoint(lambda w: w * scale.get() * w, w, use_reentrant=False)
    y.backward()
    assert w.grad == 6
