"""Adds the followed variables, and the state of a `specialize` trace, to `tf.function`'s key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hotscope._caches.builders import KeyBuilder
from hotscope._caches.inner_caches import state_number

from ._patches import Patch, internal_module, unsupported, wrap

followed = KeyBuilder()


def is_following() -> bool:
    return bool(followed._selection.sources)


def _with_our_keys(original: Callable[..., Any]) -> Callable[..., Any]:
    key_in_force, nothing_followed = followed.key, KeyBuilder().key()

    def make_function_context(scope_type: Any = None) -> Any:
        stock, key, state = original(scope_type), key_in_force(), state_number()
        if not state and key == nothing_followed:
            return stock
        return tuple.__new__(type(stock), ((stock[0], key, state), stock[1]))

    return make_function_context


def plan() -> list[Patch]:
    module = internal_module("eager.polymorphic_function.function_context")
    patch = wrap(module, "make_function_context", _with_our_keys)
    caller = internal_module("eager.polymorphic_function.tracing_compilation")
    if getattr(caller, "function_context", None) is not module:
        raise unsupported(f"{caller.__name__} no longer uses {module.__name__}")
    context = getattr(getattr(module, "function_cache", None), "FunctionContext", None)
    if getattr(context, "_fields", None) != ("context", "scope_type"):
        raise unsupported("FunctionContext is no longer a pair of context and scope_type")
    return [patch]
