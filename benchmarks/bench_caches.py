"""Keys, trace caches and the execution context."""

import functools

from harness import Case, Target, optional

import hotscope
from hotscope import tracing

jax_config = optional("jax._src.config")
jax_util = optional("jax._src.util")
tf_function_context = optional("tensorflow.python.eager.polymorphic_function.function_context")

variables = [hotscope.Var(f"bench.key{i}", [False, None, "float32", 0][i % 4]) for i in range(1000)]
var = variables[0]


def key_names(count):
    keys = hotscope.KeyBuilder(*variables[:count])
    cache = {keys.key(): 0}
    with var.scope(True):
        cache[keys.key()] = 1
    return {"keys": keys, "cache": cache, "var": var}


def key_targets():
    few = Case("`cache[keys.key()]`, 46 variables", "cache[keys.key()]", key_names(46))
    many = Case("`cache[keys.key()]`, 1,000 variables", "cache[keys.key()]", key_names(1000))
    yield Target(many, few, at_most=1.1)
    if not jax_config:
        return
    trace_context, state = jax_config.trace_context, jax_config.enable_x64
    cache = {trace_context(): 0}
    with state(True):
        cache[trace_context()] = 1
    assert len(cache) == 2, "the JAX option must be part of its key"
    names = {"trace_context": trace_context, "cache": cache, "state": state}
    label = f"JAX `cache[trace_context()]`, {len(trace_context())} entries"
    yield Target(few, Case(label, "cache[trace_context()]", names), faster=10)
    yield Target(
        Case("scope, key lookup, exit", "with var.scope(True): cache[keys.key()]", key_names(46)),
        Case("the same in JAX", "with state(True): cache[trace_context()]", names),
        faster=3,
    )


def hit(name, function):
    function(1)
    return Case(name, "f(1)", {"f": function})


def reading(*read):
    return hotscope.trace_cache(lambda x: [variable.get() for variable in read])


def cache_targets():
    one = hit("`trace_cache` hit", reading(var))
    peer = hit("`lru_cache` hit", functools.lru_cache(lambda x: x))
    yield Target(one, peer, at_most=0.8, headline="A cache hit, against lru_cache's")
    for make in (lambda: int("1000"), lambda: str(1000), lambda: (int("1000"), str(1000))):
        ours, peer = reading(var), functools.lru_cache(lambda x: x)
        ours(make()), peer(make())
        label = f"a hit on an equal but distinct `{type(make()).__name__}`"
        yield Target(
            Case(label, "f(x)", {"f": ours, "x": make()}),
            Case("`lru_cache`'s", "f(x)", {"f": peer, "x": make()}),
            at_most=0.8,
        )
    in_turn = [
        Case(f"`{cache.__name__}` hits on two entries", "f(1); f(2)", {"f": cache(body)})
        for cache, body in ((hotscope.trace_cache, lambda x: var.get()), (functools.lru_cache, abs))
    ]
    yield Target(*in_turn, at_most=1)
    if jax_util:
        yield Target(one, hit("JAX `util.cache` hit", jax_util.cache()(lambda x: x)), faster=10)

    varied = reading(var)
    for value in range(99):
        with var.scope(value):
            varied(1)
    yield Target(hit("hit, 100 variants", varied), one, at_most=2)
    yield Target(hit("hit, 100 variables read", reading(*variables[:100])), one, at_most=2)


def targets():
    yield from key_targets()
    yield from cache_targets()
    if tf_function_context:
        peer = tf_function_context.make_function_context
        yield Target(
            Case("`execution_context()`", "f()", {"f": tracing.execution_context}),
            Case("TensorFlow `make_function_context()`", "f()", {"f": peer}),
            faster=30,
        )
