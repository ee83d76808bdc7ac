"""Snapshots, generators and the C API."""

import contextvars
import functools
from pathlib import Path

from extensions import import_extension
from harness import Case, Target, context_vars_set, nested, optional

import hotscope

torch = optional("torch")
c_reads = import_extension(Path(__file__).with_name("c_reads.c"), hotscope.get_include())

variables = [hotscope.Var(f"bench.carried{i}", 0) for i in range(3)]
context_vars = [contextvars.ContextVar(f"carried{i}") for i in range(3)]
three_set = functools.partial(context_vars_set, *context_vars)
three_bindings = functools.partial(hotscope.scope, dict.fromkeys(variables, 1))


def nothing():
    pass


def endless():
    while True:
        yield


def resume(name, decorator):
    return Case(name, "next(generator)", {"generator": decorator(endless)()})


def run_target():
    with three_bindings(), three_set():
        snapshot, context = hotscope.snapshot(), contextvars.copy_context()
    return Target(
        Case("`snap.run(f)`, three bindings", "c.run(f)", {"c": snapshot, "f": nothing}),
        Case("`Context.run(f)`", "c.run(f)", {"c": context, "f": nothing}),
    )


def targets():
    copy = Case("`copy_context()`", "f()", {"f": contextvars.copy_context})
    for depth in (3, 1000):
        scopes = nested(*[functools.partial(variables[0].scope, 1)] * depth)
        take = Case(f"`snapshot()`, {depth:,} deep", "f()", {"f": hotscope.snapshot}, scopes)
        yield Target(take, copy, at_most=1.5)

    yield run_target()
    if torch:
        ours = resume("resume a decorated generator", variables[0].scope(1))
        yield Target(ours, resume("under `torch.no_grad()`", torch.no_grad()), faster=5)

    ours = {"f": c_reads.read_hotscope, "v": variables[0]}
    theirs = {"f": c_reads.read_context_var, "v": context_vars[0]}
    yield Target(
        Case("1,000 `Hotscope_Get`", "f(v)", ours, three_bindings),
        Case("1,000 `PyContextVar_Get`", "f(v)", theirs, three_set),
    )
