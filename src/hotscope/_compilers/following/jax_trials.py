"""Tries what `follow` promises, on a JAX that it was not tested on.

The traces are abstract. Running anything would start JAX's backends, after which the program could
no longer choose its devices or call `jax.distributed.initialize`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from ..._frameworks import jax as internals
from ..._variables import Var

Function = Callable[[Any], Any]


def trials(variable: Var[int]) -> dict[str, Callable[[], bool]]:
    """Return, by name, functions that say whether a construct follows `variable`."""
    jax = sys.modules["jax"]
    callers: dict[str, Callable[[Function, Any], Any]] = {
        "jit": lambda f, x: jax.jit(f)(x),
        "checkpoint": lambda f, x: jax.checkpoint(f)(x),
        "cond": lambda f, x: jax.lax.cond(x > 0, f, jax.lax.neg, x),
        "scan": lambda f, x: jax.lax.scan(_as_step(f), x, length=1)[0],
        "while_loop": lambda f, x: jax.lax.while_loop(lambda x: x > 0, f, x),
    }
    found: dict[str, Callable[[], bool]]
    found = {name: functools.partial(_retraces, variable, call) for name, call in callers.items()}
    for kind in ("custom_jvp", "custom_vjp"):
        found[kind] = functools.partial(_rule_sees_scope, variable, kind, None)
    found["custom_vmap"] = functools.partial(_batching_rule_sees_scope, variable)
    for switch in [s for s in internals.RULE_SWITCHES if internals.option(s) is not None]:
        kind = switch.rstrip("3")
        found[f"{kind} with jax_{switch}"] = functools.partial(
            _rule_sees_scope, variable, kind, switch
        )
    return found


@functools.lru_cache(maxsize=1)
def _as_step(function: Function) -> Callable[[Any, Any], Any]:
    return lambda x, _: (function(x), None)


def _trace(function: Function) -> None:
    jax = sys.modules["jax"]
    with jax.disable_jit(False):
        jax.eval_shape(lambda x: function(x), jax.ShapeDtypeStruct((), "float32"))


def _retraces(variable: Var[int], call: Callable[[Function, Any], Any]) -> bool:
    seen = set()

    def body(x: Any) -> Any:
        seen.add(variable.get())
        return x

    for value in (1, 2):
        with variable.scope(value):
            _trace(functools.partial(call, body))
    return seen == {1, 2}


def _rule_sees_scope(variable: Var[int], kind: str, switch: str | None) -> bool:
    jax, seen = sys.modules["jax"], set()

    def noting(result: Any) -> Any:
        seen.add(variable.get())
        return result

    with internals.option(switch)(True) if switch else contextlib.nullcontext():
        layer = getattr(jax, kind)(lambda x: x)
        if kind == "custom_jvp":
            layer.defjvp(lambda xs, tangents: noting((xs[0], tangents[0])))
        else:
            layer.defvjp(lambda x: noting((x, None)), lambda _, cotangent: (cotangent,))
        _trace(jax.grad(jax.jit(variable.scope(1)(lambda x: layer(x)))))
    return seen == {1}


def _batching_rule_sees_scope(variable: Var[int]) -> bool:
    jax, seen = sys.modules["jax"], set()

    def rule(size: int, is_batched: list[bool], xs: Any) -> Any:
        seen.add(variable.get())
        return xs, is_batched[0]

    layer = jax.custom_batching.custom_vmap(lambda x: x)
    layer.def_vmap(rule)
    batched = jax.vmap(jax.jit(variable.scope(1)(lambda x: layer(x))))
    _trace(lambda x: batched(x[None]))
    return seen == {1}
