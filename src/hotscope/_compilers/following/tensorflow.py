"""Adds the followed variables, and the state of a `specialize` trace, to `tf.function`'s key."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..._core.shared import PACKAGE
from ..._frameworks import tensorflow as internals
from ..._frameworks import versions
from ..._frameworks.tensorflow_patches import Patch, internal_module, unsupported, wrap
from ..._keys.builders import KeyBuilder
from ..._sources.recordings import untracked
from ..._variables import Var
from ..inner_caches import state_number
from . import deferred
from .follower import Follower, trial_variable


class _TensorFlow(Follower):
    title = "TensorFlow"

    def __init__(self) -> None:
        super().__init__([])
        self.keys = KeyBuilder()
        self.epoch_in_force = 0

    def _connect(self) -> None:
        version = sys.modules["tensorflow"].__version__
        versions.require_version("TensorFlow", version, internals.OLDEST)
        backward_rule = functools.partial(deferred.backward_rule, self)
        callback = functools.partial(deferred.callback, self)
        for patch in _plan_keys(self.keys), *internals.plan_deferred(backward_rule, callback):
            patch.apply()
        # AutoGraph cannot rewrite the native core, and warns of parts of the pure one.
        internals.exempt_from_autograph(f"{PACKAGE}._core")

    def _admit(self, variables: list[Var[Any]]) -> None:
        """TensorFlow asks for its key at each call, so it can follow any variable."""

    def _key_on(self, variable: Var[Any]) -> Callable[[], object]:
        self.keys.add(variable)
        return lambda: None

    def _set_epoch(self, epoch: int) -> None:
        self.epoch_in_force = epoch

    def _may_trace_in(self, frame: FrameType) -> bool:
        return internals.may_trace_in(frame)


follower = _TensorFlow()


def _with_keys(keys: KeyBuilder, original: Callable[..., Any]) -> Callable[..., Any]:
    key_in_force, nothing_followed = keys.key, KeyBuilder().key()

    def make_function_context(scope_type: Any = None) -> Any:
        # The epoch comes first, so that no key has a new epoch and an old default.
        epoch, key, state = follower.epoch_in_force, key_in_force(), state_number()
        stock = original(scope_type)
        if not state and key == nothing_followed:
            return stock
        return tuple.__new__(type(stock), ((stock[0], key, state, epoch), stock[1]))

    return make_function_context


def _plan_keys(keys: KeyBuilder) -> Patch:
    module = internal_module("eager.polymorphic_function.function_context")
    patch = wrap(module, "make_function_context", functools.partial(_with_keys, keys))
    caller = internal_module("eager.polymorphic_function.tracing_compilation")
    if getattr(caller, "function_context", None) is not module:
        raise unsupported(f"{caller.__name__} no longer uses {module.__name__}")
    context = getattr(getattr(module, "function_cache", None), "FunctionContext", None)
    if getattr(context, "_fields", None) != ("context", "scope_type"):
        raise unsupported("FunctionContext is no longer a pair of context and scope_type")
    is_tested = versions.is_tested(sys.modules["tensorflow"].__version__, internals.TESTED)
    if not is_tested and (failed := versions.failing({"a read": lambda: _is_keyed_by(module)})):
        raise unsupported(f"tf.function does not follow {failed[0]}")
    return patch


class _LookedUp(Exception):
    """Ends a call before it traces, which would start TensorFlow's runtime and fix its devices."""


class _EmptyCache:
    def __init__(self) -> None:
        self.contexts: set[object] = set()

    def lookup(self, function_type: object, context: object) -> None:
        self.contexts.add(context)
        raise _LookedUp

    def values(self) -> list[object]:
        return []


def _is_keyed_by(module: Any) -> bool:
    """Return whether, once patched, a `tf.function` looks for one trace for each value."""
    variable, cache = trial_variable(), _EmptyCache()
    patch = wrap(
        module, "make_function_context", functools.partial(_with_keys, KeyBuilder(variable))
    )
    function = sys.modules["tensorflow"].function(lambda: None, autograph=False)
    function._function_cache = cache
    patch.apply()
    try:
        for value in (1, 2, 1):
            with untracked(), variable.scope(value), contextlib.suppress(_LookedUp):
                function.get_concrete_function()
    finally:
        patch.revert()
    return len(cache.contexts) == 2
