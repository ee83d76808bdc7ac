"""jax.jit keeps the value that it first saw. `specialize` follows the context."""

import jax
import jax.numpy as jnp

import hotscope

dtype = hotscope.Var("demo.dtype", "float32")


def forward(x):
    return x.astype(dtype.get())


specialized = hotscope.specialize(jax.jit)(forward)
for label, compiled in [("stock:   ", jax.jit(forward)), ("hotscope:", specialized)]:
    first = compiled(jnp.ones(3))
    with dtype.scope("float16"):
        print(f"{label} {first.dtype}, then {compiled(jnp.ones(3)).dtype}")
print("retraced because", specialized.explain())
