"""Work for JAX, in a module that workers can import."""

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.mesh import thread_resources

from . import ROOT

PATH = str(ROOT / "tests")


def mesh(name):
    return jax.sharding.Mesh(np.array(jax.devices()), (name,))


# Each has a function that enters one, and one that returns the axes in force.
WAYS_INTO_A_MESH = {"with": (mesh, lambda: thread_resources.env.physical_mesh.axis_names)}
if set_mesh := getattr(jax, "set_mesh", None) or getattr(jax.sharding, "use_mesh", None):
    WAYS_INTO_A_MESH["set_mesh"] = (
        lambda name: set_mesh(mesh(name)),
        lambda: jax.sharding.get_abstract_mesh().axis_names,
    )


def shard_shapes():
    split = jax.jit(lambda x: jax.lax.with_sharding_constraint(x, jax.sharding.PartitionSpec("x")))
    return [shard.data.shape for shard in split(np.ones(4)).addressable_shards]


def train_with_dropout(seed):
    """Return the losses of steps in mixed precision, and of an evaluation after each."""
    key, *keys = jax.random.split(jax.random.key(seed), 3)
    x, weights = jax.random.normal(keys[0], (8, 4)), jax.random.normal(keys[1], (4, 1))

    def loss(weights, mask):
        y = (x * mask).astype("bfloat16") @ weights.astype("bfloat16")
        return jnp.mean((y.astype(x.dtype) - 1) ** 2)

    step, losses = jax.jit(jax.value_and_grad(loss)), []
    for step_key in jax.random.split(key, 3):
        value, gradient = step(weights, jax.random.bernoulli(step_key, 0.8, x.shape))
        weights -= 0.1 * gradient
        losses += [float(value), float(loss(weights, 1.0))]
    return tuple(losses)
