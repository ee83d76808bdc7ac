"""What `specialize` adds to a compiled call."""

from harness import Case, Target, optional

import hotscope

jax = optional("jax")
scale = hotscope.Var("bench.scale", 2.0)


def targets():
    if jax:
        x = jax.numpy.ones(8)
        ours, bare = (
            Case(name, "f(x)", {"f": compiler(lambda x: x * scale.get()), "x": x})
            for name, compiler in [
                ("`specialize(jax.jit)` call", hotscope.specialize(jax.jit)),
                ("`jax.jit` call", jax.jit),
            ]
        )
        yield Target(ours, bare, at_most=1.1)
