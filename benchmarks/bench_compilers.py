"""What `specialize` and `follow` add to compiled calls, to scopes and to tracing."""

import itertools

from harness import Case, Measurement, OtherProcess, Target, is_installed, optional, timed

import hotscope

jax = optional("jax")
scale = hotscope.Var("bench.scale", 2.0)

# Nothing undoes `follow` or `install`, so each side has a process of its own.
SETUP = """
import hotscope
scale, other = hotscope.Var("scale", 2.0), hotscope.Var("other", 2.0)
"""
FRAMEWORKS = {
    "jax": (
        "`jax.jit`",
        "import jax; x = jax.numpy.ones(8); f = jax.jit(lambda x: x * scale.get())",
    ),
    "tensorflow": (
        "`tf.function`",
        "import tensorflow as tf; x = tf.ones(8)\n"
        "f = tf.function(lambda x: x * scale.get(), autograph=False)",
    ),
}
TORCH = """
import torch
x, holder = torch.ones(8), type("Holder", (), {})()
holder.scale = 2.0
"""


def following_targets():
    for name, (label, setup) in FRAMEWORKS.items():
        if not is_installed(name):
            continue
        follow = f"import hotscope.integrations.{name} as it; it.follow(scale)\n"
        ours = OtherProcess(f"{SETUP}{follow}{setup}\nf(x)\nscale.set(3.0)\nf(x)")
        stock = OtherProcess(f"{SETUP}{setup}\nf(x)")
        count = 300 if name == "jax" else 20
        yield Target(
            ours.measurement(f"a cached {label} call, one variable followed", "f(x)", count=count),
            stock.measurement("with none", "f(x)", count=count),
        )
        if name == "jax":
            followed, unfollowed = (f"with {v}.scope(1.0): pass" for v in ("scale", "other"))
            theirs = "with jax.enable_checks(True): pass"
            yield Target(
                ours.measurement("a scope that JAX follows", followed, count=3000),
                ours.measurement("JAX's own context manager", theirs, count=3000),
                at_most=1.5,
            )
            yield Target(
                ours.measurement("a scope of another variable", unfollowed, count=10_000),
                stock.measurement("with none followed", unfollowed, count=10_000),
                at_most=1.05,
            )
    if is_installed("torch"):
        compiled = 'f = torch.compile(lambda x: x * {}, backend="aot_eager", fullgraph=True); f(x)'
        install = "import hotscope.integrations.torch as it; it.install()\n"
        both = OtherProcess(
            f"{SETUP}{TORCH}{install}{compiled.format('scale.get()')}; ours = f\n"
            + compiled.format("holder.scale")
        )
        yield Target(
            both.measurement("a cached `torch.compile` call that reads", "ours(x)", count=100),
            both.measurement("one that reads an attribute", "f(x)", count=100),
            at_most=1.05,
        )


def first_call(name, compiler):
    """Trace and compile a small network, with JAX's inner caches cold."""
    x, sizes = jax.numpy.ones((4, 8)), itertools.count()

    def network(x):
        def layer(x, _):
            return jax.nn.softmax(jax.numpy.tanh(x * scale.get() + next(sizes))), None

        return jax.numpy.linalg.norm(jax.lax.scan(layer, x, length=3)[0])

    def prepare():
        jax.clear_caches()
        return lambda: compiler(lambda x: network(x))(x)

    return timed(name, prepare)


def inside_a_trace(case):
    def sample():
        samples = []
        hotscope.specialize(jax.jit)(lambda: samples.append(case.sample()))()
        return samples[0]

    return Measurement(f"{case.name}, while `specialize(jax.jit)` traces", sample)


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
        yield Target(ours, bare)
        ours = first_call("`specialize(jax.jit)`, trace and compile", hotscope.specialize(jax.jit))
        yield Target(ours, first_call("`jax.jit`'s", jax.jit), at_most=1.2, max_rounds=21)
        case = Case("a scope and its read", "with scale.scope(1.0): scale.get()", {"scale": scale})
        yield Target(inside_a_trace(case), case, at_most=3, max_rounds=21)
    yield from following_targets()
