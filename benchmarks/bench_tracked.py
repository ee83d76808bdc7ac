"""`tracked`, and caches that hold their first argument weakly."""

import functools
import types

from harness import Case, Measurement, Target, optional

import hotscope

jax_util = optional("jax._src.util")
STATE = {f"key{i}": i / 2 for i in range(11)}
# Each with how many `lru_cache` hits a hit on it may cost.
ANSWERS = {
    "list of 3": ([1, 2, 3], 6),
    "dict of 10": ({f"key{i}": i for i in range(10)}, 10),
    "object of 10 attributes": (types.SimpleNamespace(**{f"key{i}": i for i in range(10)}), 12),
    "list of 100 pairs": ([(i, str(i)) for i in range(100)], 15),
}


def bare(key):
    return STATE[key]


class Owner:
    pass


def cached_on(answer):
    getter = hotscope.tracked(lambda: answer)
    return hotscope.trace_cache(lambda x: getter() is answer)


def targets():
    getter, lru = hotscope.tracked(bare), functools.lru_cache(lambda *args: None)
    names = {"bare": bare, "getter": getter, "lru": lru}
    yield Target(
        Case("a tracked getter", "getter('key0')", names),
        Case("the bare one and an `lru_cache` hit", "bare('key0'); lru('key0')", names),
        at_most=1,
    )
    cached = hotscope.trace_cache(lambda x: [getter(key) for key in STATE])
    by_hand = f"lru(1, {', '.join(f'bare({key!r})' for key in STATE)})"
    yield Target(
        Case("a hit on 11 tracked reads", "f(1)", {"f": cached}),
        Case("`lru_cache`, keyed on them by hand", by_hand, names),
        at_most=1,
    )
    for name, (answer, at_most) in ANSWERS.items():
        yield Target(
            Case(f"a hit on a getter's {name}", "f(1)", {"f": cached_on(answer)}),
            Case("an `lru_cache` hit", "lru(1)", names),
            at_most=at_most,
        )
    plain = hotscope.trace_cache(lambda x: [bare(key) for key in STATE])
    ours, theirs = (Case("", "f.cache_clear(); f(1)", {"f": f}) for f in (cached, plain))
    yield Target(
        Measurement(
            "what each tracked read adds to a miss", lambda: (ours.sample() - theirs.sample()) / 11
        ),
        Measurement("10 µs", lambda: 1e4),
    )
    if jax_util:
        caches = hotscope.trace_cache(weak=True), jax_util.weakref_lru_cache
        labels = "a hit with `weak=True`", "JAX's `weakref_lru_cache`"
        cases = [
            Case(label, "f(owner, 1)", {"f": cache(lambda owner, x: x), "owner": Owner()})
            for label, cache in zip(labels, caches, strict=True)
        ]
        yield Target(*cases, at_most=1)
