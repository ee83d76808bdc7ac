"""Variables that contexts own. This runs last: declaring one makes other rows dearer."""

import asyncio
import contextlib
import contextvars
import functools
import time
from concurrent.futures import ThreadPoolExecutor

import bench_carrying
import bench_misses
from harness import (
    Case,
    Measurement,
    Target,
    context_vars_set,
    has_gil,
    in_new_context,
)

import hotscope

ours = [hotscope.Var(f"bench.context{i}", 0, owner="context") for i in range(51)]
threads = [hotscope.Var(f"bench.thread{i}", 0) for i in range(46)]
theirs = [contextvars.ContextVar(f"context{i}", default=0) for i in range(51)]
SWITCHES = 1000


def bound(variables):
    return functools.partial(hotscope.scope, dict.fromkeys(variables, 1))


def set_(variables):
    return functools.partial(context_vars_set, *variables)


def read_targets():
    def read(name, variable, context=contextlib.nullcontext):
        return in_new_context(Case(name, "v.get()", {"v": variable}, context))

    def on_worker(case):
        return Measurement(f"{case.name}, on a worker", lambda: pool.submit(case.sample).result())

    pool = ThreadPoolExecutor(1)
    unbound = read("a context's read", ours[0]), read("`ContextVar.get()`", theirs[0])
    both = (
        read("a context's read, bound", ours[0], bound(ours[:1])),
        read("`ContextVar.get()`, set", theirs[0], set_(theirs[:1])),
    )
    yield Target(*unbound, at_most=1 if has_gil() else 1.25)
    yield Target(*both, at_most=1 if has_gil() else 1.25)
    yield Target(*map(on_worker, both))


def scope_targets():
    for label, count, limit in ("", 0, 2 if has_gil() else 2.4), (", 50 others set", 50, None):
        scope = "with v.scope(1): pass", {"v": ours[50]}, bound(ours[:count])
        peer = "v.reset(v.set(1))", {"v": theirs[50]}, set_([*theirs[:count], theirs[50]])
        yield Target(
            in_new_context(Case(f"a context's scope{label}", *scope)),
            in_new_context(Case("`ContextVar` set to another value and reset", *peer)),
            at_most=limit,
        )


def set_target():
    statement = "v.set(1); v.set(2)"
    return Target(
        in_new_context(Case("a context's `set`, twice", statement, {"v": ours[50]})),
        in_new_context(Case("`ContextVar.set`, twice", statement, {"v": theirs[50]})),
        at_most=3,
    )


def miss_target():
    ours = bench_misses.misses("a miss, once contexts are in use", hotscope.trace_cache, None)
    peer = bench_misses.misses("`lru_cache`'s", functools.lru_cache, None)
    return Target(in_new_context(ours), peer, at_most=4.5)


def key_cases(owner, variables):
    few, many = variables[:1], variables[:46]
    for label, read in ("1 variable", few), ("46 variables", many):
        cached = hotscope.trace_cache(lambda x, read=read: [v.get() for v in read])
        yield Case(f"a hit, {label} of a {owner}", "f(1)", {"f": cached}, bound(read))
    keys = {"keys": hotscope.KeyBuilder(*many)}
    yield Case(f"`key()`, 46 variables of a {owner}", "keys.key()", keys, bound(many))


def switches(name, context):
    async def task():
        with context():
            for _ in range(SWITCHES // 2):
                await asyncio.sleep(0)

    async def main():
        start = time.perf_counter_ns()
        await asyncio.gather(task(), task())
        return (time.perf_counter_ns() - start) / SWITCHES

    return Measurement(name, lambda: asyncio.run(main()))


def targets():
    yield from read_targets()
    yield from scope_targets()
    for pair in zip(key_cases("context", ours), key_cases("thread", threads), strict=True):
        yield Target(*pair, at_most=1.5)
    yield Target(
        switches("a task switch, 50 variables bound", bound(ours[:50])),
        switches("with none", contextlib.nullcontext),
    )
    yield set_target()
    yield miss_target()
    target = bench_carrying.run_target()
    target.subject.name += ", once contexts own a variable"
    yield target
