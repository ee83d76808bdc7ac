"""A hit on the signature of arrays and trees, beside other libraries' dispatch."""

import functools

from harness import Case, Target, optional, timed

import hotscope

numpy = optional("numpy")
jax = optional("jax")
torch = optional("torch")
optree = optional("optree")
numba = optional("numba")

var = hotscope.Var("bench.signature", 0)


def cached():
    return hotscope.trace_cache(lambda *args, **kwargs: var.get(), key=hotscope.signature_of)


def call(name, function, statement, **names):
    return Case(name, statement, {"f": function, **names}, unroll=2)


def tree_of(count, make):
    """Nested dicts, as a model's parameters are."""
    layers = {f"layer{i}": {"w": make(8, 8), "b": make(8)} for i in range(count // 2)}
    return {"params": layers, **({"x": make(4, 8)} if count % 2 else {})}


def zeros(*shape):
    return numpy.zeros(shape, "float32")


def python_walk(fields):
    """What a framework would write: an `lru_cache` on the same fields, aliases included."""
    lookup = functools.cache(lambda key: None)

    def function(*args):
        key, seen = [], {}

        def walk(value):
            if type(value) is dict:
                key.append(tuple(value))
                for item in value.values():
                    walk(item)
            else:
                key.append((type(value), seen.setdefault(id(value), len(seen)), fields(value)))

        for argument in args:
            walk(argument)
        return lookup(tuple(key))

    return function


def torch_fields(t):
    return (
        *(t.shape, t.stride(), t.device, t.dtype, t.layout),
        *(t.requires_grad, t.is_conj(), t.is_neg()),
    )


def jit_targets():
    names = {"a": zeros(8, 8), "b": zeros(8)}
    statement = "f(a, b, axis=0, mode='sum')"
    jit = jax.jit(lambda a, b, axis, mode: None, static_argnames=["axis", "mode"])
    yield Target(
        call("a hit on 2 NumPy arrays and 2 keywords", cached(), statement, **names),
        call("an empty `jax.jit`", jit, statement, **names),
        at_most=0.1,
        headline="A hit on 2 NumPy arrays, against an empty jax.jit",
    )
    for label, make, limit in [
        ("NumPy", zeros, 0.25),
        ("JAX", lambda *s: jax.numpy.zeros(s), None),
    ]:
        tree = tree_of(21, make)
        yield Target(
            call(f"a hit on 21 {label} arrays in dicts", cached(), "f(tree)", tree=tree),
            call("an empty `jax.jit`", jax.jit(lambda tree: None), "f(tree)", tree=tree),
            at_most=limit,
        )


def flatten_targets():
    for count in (10, 1000):
        tree = tree_of(count, zeros)
        ours = call(f"a hit on {count:,} NumPy arrays in dicts", cached(), "f(tree)", tree=tree)
        # These two do not look at the arrays.
        for name, peer in (("optree", optree), ("jax.tree_util", jax and jax.tree_util)):
            if peer:
                flatten = call(f"`{name}.tree_flatten`", peer.tree_flatten, "f(tree)", tree=tree)
                yield Target(ours, flatten)
        if numba:
            # It takes no dict of arrays, and no tuple of more than 1,000.
            arrays = tuple(zeros(8, 8) for _ in range(count))
            yield Target(
                call(f"a hit on a tuple of {count:,}", cached(), "f(x)", x=arrays),
                call("an empty `numba.njit`", numba.njit(lambda x: None), "f(x)", x=arrays),
            )


def torch_targets():
    for count in (2, 21):
        tree = tree_of(count, torch.zeros)
        yield Target(
            call(f"a hit on {count} torch tensors", cached(), "f(tree)", tree=tree),
            call("a walk in Python", python_walk(torch_fields), "f(tree)", tree=tree),
            at_most=0.5,
        )
    # Meta tensors are read the same way, but would also switch the shortcut off for the rows above.
    subclass = type(
        "Subclass", (torch.Tensor,), {"__torch_function__": torch.nn.Parameter.__torch_function__}
    )
    tree = tree_of(21, lambda *shape: torch.zeros(shape).as_subclass(subclass))
    yield Target(
        call("a hit on 21 of a subclass", cached(), "f(tree)", tree=tree),
        call("a walk in Python", python_walk(torch_fields), "f(tree)", tree=tree),
    )


def miss_targets():
    def misses(name, make):
        def prepare():
            function = make()
            return lambda: [function(tree) for tree in trees]

        return timed(name, prepare, len(trees))

    def fields(a):
        return a.shape, a.strides, a.dtype, a.flags.writeable, a.flags.aligned

    trees = [{**tree_of(20, zeros), "x": zeros(size)} for size in range(100)]
    yield Target(
        misses("a miss on 21 NumPy arrays", cached),
        misses("a walk in Python", lambda: python_walk(fields)),
    )


def targets():
    if numpy:
        yield from jit_targets() if jax else ()
        yield from flatten_targets()
        yield from miss_targets()
    if torch:
        yield from torch_targets()
