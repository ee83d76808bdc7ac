"""Reads, scopes and importing."""

import contextlib
import contextvars
import functools
import os
import subprocess
import sys
from pathlib import Path

from extensions import import_extension
from harness import (
    Case,
    Measurement,
    Target,
    context_vars_set,
    import_pure_copy,
    in_new_context,
    nested,
    optional,
    timed,
)

import hotscope

floor = import_extension(Path(__file__).with_name("floor.c"))
pure = import_pure_copy()
jax_config = optional("jax._src.config")
torch = optional("torch")
tf_context = optional("tensorflow.python.saved_model.save_context")

flag = hotscope.Flag("bench.flag")
var = hotscope.Var("bench.var", 0)
context_var = contextvars.ContextVar("bench", default=False)
options = hotscope.SaveOptions()


def call(name, function, context=contextlib.nullcontext):
    return Case(name, "f()", {"f": function}, context)


def saving(library):
    return functools.partial(library.save_context, options)


def save_scope(name, library):
    names = {"save_context": library.save_context, "options": library_options(library)}
    return Case(name, "with save_context(options): pass", names)


def library_options(library):
    return getattr(library, "SaveOptions", hotscope.SaveOptions)()


empty = call("empty builtin", floor.empty)
empty_method = Case("empty builtin method", "x.empty()", {"x": floor.Floor()})
unbound = call("`in_save_context()`", hotscope.in_save_context)
bound = call("`in_save_context()`, bound", hotscope.in_save_context, saving(hotscope))
method = Case("`flag.get()`", "flag.get()", {"flag": flag})
bound_method = Case("`flag.get()`, bound", "flag.get()", {"flag": flag}, flag.scope)
context_var_get = Case("`ContextVar.get()`", "v.get()", {"v": context_var})
bound_context_var_get = Case(
    "`ContextVar.get()`, set", "v.get()", {"v": context_var}, lambda: context_vars_set(context_var)
)
scope = Case("`with var.scope(x)`", "with var.scope(1): pass", {"var": var})


def read_targets():
    yield Target(
        unbound, empty, at_most=1.15, headline="in_save_context(), against an empty builtin"
    )
    yield Target(call("stored `flag.get`", flag.get), empty)
    yield Target(method, empty_method)
    yield Target(method, empty)
    yield Target(bound, empty, at_most=1.5)
    yield Target(bound_method, empty)
    yield Target(unbound, context_var_get, faster=1)
    yield Target(method, context_var_get, faster=1)
    yield Target(bound_method, bound_context_var_get)
    peers = [bound_context_var_get]
    if jax_config:
        state = jax_config.bool_state("bench_flag", False, "")
        peers.append(Case("JAX config `.value`", "s.value", {"s": state}, lambda: state(True)))
    if torch:
        peers.append(call("`torch.is_grad_enabled()`", torch.is_grad_enabled))
    for peer in peers:
        yield Target(bound, peer, faster=1.5)
        yield Target(bound_method, peer)
    if tf_context:
        peer = call("TensorFlow `in_save_context()`", tf_context.in_save_context)
        yield Target(unbound, peer, headline="in_save_context(), against TensorFlow's")
        yield Target(bound, peer)
        yield Target(call("pure `in_save_context()`", pure.in_save_context), peer)
        pure_bound = call("pure `in_save_context()`, bound", pure.in_save_context, saving(pure))
        yield Target(pure_bound, peer)


def scope_targets():
    set_and_reset = Case("`ContextVar` set and reset", "v.reset(v.set(1))", {"v": context_var})
    yield Target(scope, in_new_context(set_and_reset), at_most=1)
    owned = {"var": hotscope.Var("bench.owned", 0, owner="thread")}
    owned_scope = Case('that with `owner="thread"`', "with var.scope(1): pass", owned)
    yield Target(scope, owned_scope, at_most=1.15)
    if tf_context:
        peer = save_scope("TensorFlow `save_context`", tf_context)
        yield Target(save_scope("`with save_context(o)`", hotscope), peer)
        yield Target(save_scope("pure `with save_context(o)`", pure), peer)


def checked_scope_targets():
    def validate(value):
        pass

    checked = {"var": hotscope.Var("bench.checked", 0, validate=validate)}
    names = {"var": var, "validate": validate}
    yield Target(
        Case("a scope with `validate=`", "with var.scope(1): pass", checked),
        Case("a plain one and the call", "with var.scope(1): validate(1)", names),
    )
    three = {name: hotscope.Var(f"bench.{name}", 0) for name in "abc"} | {"scope": hotscope.scope}
    yield Target(
        Case("`scope({...})` of three", "with scope({a: 1, b: 2, c: 3}): pass", three),
        Case("three scopes", "with a.scope(1), b.scope(2), c.scope(3): pass", three),
    )


def leaving_oldest_first(count):
    def prepare():
        scopes = [(var, flag)[i % 2].scope(True) for i in range(count)]
        for scope in scopes:
            scope.__enter__()
        return lambda: [(scope.__exit__(None, None, None), var.get()) for scope in scopes]

    return timed(f"leaving {count:,} scopes oldest first", prepare)


def scaling_targets():
    last = [hotscope.Flag(f"bench.many{i}") for i in range(10_000)][-1]
    deep = nested(*[functools.partial(var.scope, 0)] * 999, flag.scope)
    for label, subject, context in [
        ("10,000th variable", last, last.scope),
        ("1,000 scopes deep", flag, deep),
    ]:
        read = Case(f"read, {label}", "flag.get()", {"flag": subject}, context)
        yield Target(read, bound_method, at_most=1.2)
        enter = Case(f"scope, {label}", "with v.scope(True): pass", {"v": subject}, context)
        yield Target(enter, scope, at_most=1.2)


def import_time(statement, before=""):
    code = f"import os, time\n{before}\nt = time.perf_counter_ns()\n{statement}\n"
    code += "print(time.perf_counter_ns() - t)"
    env = {**os.environ, "PYTHONPATH": str(Path(hotscope.__file__).parents[1])}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-S", "-c", code]
    return Measurement(f"`{statement}`", lambda: int(subprocess.check_output(command, env=env)))


def targets():
    yield from read_targets()
    yield from scope_targets()
    yield from scaling_targets()
    yield from checked_scope_targets()
    yield Target(
        leaving_oldest_first(10_000), leaving_oldest_first(1_000), at_most=15, max_rounds=15
    )
    ours = import_time("from hotscope import in_save_context")
    yield Target(ours, import_time("import contextlib, threading"), at_most=0.35)
    functools_time = import_time("import functools")
    allowance = Measurement("`import functools` and 3 ms", lambda: functools_time.sample() + 3e6)
    for use in ("hotscope.trace_cache(lambda: 1)()", "hotscope.snapshot().run(int)"):
        yield Target(import_time(use, "import hotscope"), allowance, max_rounds=21)
