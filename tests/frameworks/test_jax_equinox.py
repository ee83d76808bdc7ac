"""Equinox models that use hotscope."""

import copy
import pickle
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import unique_name

import hotscope
from hotscope import specialize
from hotscope.integrations.jax import follow

scale = hotscope.Var("tests.equinox.scale", 1.0)


class Scaled(eqx.Module):
    weight: jax.Array

    def __call__(self, x):
        return self.weight * x * scale.get()

    def plain(self, x):
        return self(x)

    @specialize(eqx.filter_jit)
    def decorated(self, x):
        return self(x)

    @specialize(eqx.filter_jit)
    @eqx.filter_grad
    def slope(self, x):
        return self(x)


@specialize(eqx.filter_jit)
@eqx.filter_vmap
def doubled(x):
    return x * 2


COMPILED = {
    "model": specialize(eqx.filter_jit),
    "bound method": lambda model: specialize(eqx.filter_jit)(model.plain),
    "decorated method": lambda model: model.decorated,
}


@pytest.mark.parametrize("name", COMPILED)
def test_a_specialized_model_has_gradients_and_takes_updates(name):
    compiled, x = COMPILED[name](Scaled(jnp.ones(()))), jnp.float32(2)
    for value in (1.0, 3.0, 1.0):
        with scale.scope(value):
            gradients = eqx.filter_grad(lambda model: model(x))(compiled)
            assert jax.tree.leaves(gradients) == [2 * value]
            assert eqx.apply_updates(compiled, gradients)(x) == (1 + 2 * value) * 2 * value
    assert compiled.cache_info().currsize == 2


@pytest.mark.parametrize("name", ["model", "decorated method"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_specialized_model_can_be_copied(name, duplicate):
    twin = duplicate(COMPILED[name](Scaled(jnp.float32(2))))
    assert (jax.tree.leaves(twin), scale.scope(3.0)(twin)(1.0)) == ([2], 6)


def test_a_specialized_model_is_traced_once_for_all_its_copies_and_can_be_lowered():
    compiled, x = COMPILED["model"](Scaled(jnp.ones(()))), jnp.float32(1)
    assert [jax.tree.map(lambda w, k=k: w * k, compiled)(x) for k in (1, 2, 3)] == [1, 2, 3]
    assert compiled.cache_info().misses == 1
    assert scale.scope(3.0)(lambda: compiled.lower(x).compile()(x))() == 3


def test_a_transformed_function_still_binds_and_pickles():
    assert Scaled(jnp.ones(())).slope(3.0).weight == 3
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_two_models_that_are_built_alike_can_be_averaged():
    a, b = (COMPILED["model"](Scaled(jnp.float32(weight))) for weight in (1, 3))
    assert jax.tree.map(lambda a, b: (a + b) / 2, a, b)(1.0) == 2


def train(options, compiler):
    """Return the losses and the weights, with an option changed on the way and changed back."""

    @hotscope.trace_cache
    def frequencies(size):
        return options.base ** -jnp.linspace(0, 1, size)

    @jax.custom_vjp
    def clip(x):
        return x

    clip.defvjp(lambda x: (x, options.base / 100), lambda limit, g: (jnp.clip(g, -limit, limit),))
    embed = jax.jit(lambda x: clip(jnp.sin(x * frequencies(4))))

    def loss(model, xs):
        features = jax.vmap(embed if compiler else embed.__wrapped__)(jax.vmap(model[0])(xs))
        return jnp.mean((jax.vmap(model[1])(features) - xs) ** 2)

    def step(model, xs):
        value, gradients = eqx.filter_value_and_grad(loss)(model, xs)
        return value, eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradients))

    keys = jax.random.split(jax.random.key(0), 3)
    model = eqx.nn.Linear(1, 4, key=keys[0]), eqx.nn.MLP(4, 1, 8, 1, key=keys[1])
    xs, losses = jax.random.normal(keys[2], (16, 1)), []
    step = compiler(step) if compiler else step
    for base in (2, 2, 100, 100, 2):
        with options.scope(base=base):
            value, model = step(model, xs)
        losses.append(value)
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves((losses, model[0]))])


@pytest.mark.parametrize("way", ["follow", "specialize", "neither"])
def test_a_model_trains_compiled_to_the_numbers_that_it_reaches_eagerly(way):
    class Options(hotscope.Config, name=unique_name("model")):
        base: Literal[2, 100] = 2

    options = Options()
    if way == "follow":
        follow(options)
    compiler = specialize(eqx.filter_jit) if way == "specialize" else eqx.filter_jit
    is_right = np.allclose(train(options, compiler), train(options, None), rtol=1e-4)
    assert is_right is (way != "neither")
