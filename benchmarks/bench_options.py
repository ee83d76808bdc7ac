"""`Config` and `set`."""

import contextvars
import threading
import types

from harness import Case, Target, context_vars_set, optional

import hotscope

jax_config = optional("jax._src.config")
sklearn = optional("sklearn")


def config_of(count):
    names = ["x", *(f"option{i}" for i in range(count - 1))]
    body = {**dict.fromkeys(names, 0), "__annotations__": dict.fromkeys(names, int)}
    keywords = {"name": f"bench.options{count}"}
    return types.new_class("Options", (hotscope.Config,), keywords, lambda ns: ns.update(body))()


def in_a_boundary():
    return hotscope.snapshot().scope()


def targets():
    few, many = {"options": config_of(11)}, {"options": config_of(500)}
    local = threading.local()
    local.x = 0
    read = Case("`options.x`", "options.x", few)
    yield Target(
        read, Case("a `threading.local` attribute", "local.x", {"local": local}), faster=1.5
    )
    if jax_config:
        state = jax_config.bool_state("bench_option", False, "")
        yield Target(read, Case("JAX config `.value`", "s.value", {"s": state}), faster=1)

    statement = "with options.scope(x=1): pass"
    scope = Case("`with options.scope(x=1)`, 11 options", statement, few)
    wide_scope = Case("`with options.scope(x=1)`, 500 options", statement, many)
    yield Target(wide_scope, scope, at_most=1.1)
    if sklearn:
        names = {"sklearn": sklearn}
        as_dict = Case("`options.as_dict()`, 11 options", "options.as_dict()", few)
        yield Target(
            as_dict, Case("`sklearn.get_config()`", "sklearn.get_config()", names), at_most=1
        )
        peer = Case(
            "`sklearn.config_context`", "with sklearn.config_context(working_memory=1): pass", names
        )
        yield Target(scope, peer, faster=10)
        yield Target(wide_scope, peer, faster=10)

    var, context_var = hotscope.Var("bench.set", 0), contextvars.ContextVar("bench.set")
    # Two values, since a ContextVar that is given the one it has takes a short cut.
    statement = "v.set(1); v.set(2)"
    yield Target(
        Case("`var.set(x)`, twice", statement, {"v": var}, in_a_boundary),
        Case(
            "`ContextVar.set`, twice",
            statement,
            {"v": context_var},
            lambda: context_vars_set(context_var),
        ),
        at_most=1,
    )
