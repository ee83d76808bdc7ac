"""Watches the traces of `jax.jit` and `tf.function`, and PyTorch's checkpoints."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Container
from typing import Any

from .._compilers import inner_caches
from .._compilers.following import tensorflow
from .._compilers.following.follower import variables_of
from .._core import core
from .._keys.builders import MembershipSource
from ._calls import Call, Reads, current
from ._findings import CHECKPOINT, JIT, TF_FUNCTION, Origin, noting_failure, running_test, site_of
from ._imports import when_imported


def watch() -> None:
    stock = inner_caches.hidden_from

    def hidden_from(recording: core.Recording, variant: Any = None) -> Any:
        if variant is not None and (call := current()) is not None:
            call.is_specialized = True
        return stock(recording, variant)

    inner_caches.hidden_from = hidden_from
    for module, patch in (
        ("jax._src.interpreters.partial_eval", _watch_jax),
        ("tensorflow.python.eager.polymorphic_function.tracing_compilation", _watch_tensorflow),
        ("torch.utils.checkpoint", _watch_torch),
    ):
        when_imported(module, noting_failure(patch))


def _is_followed(source: Any, followed: Container[Any]) -> bool:
    variables = variables_of(source)
    if source in followed or isinstance(source, MembershipSource):
        return True
    return bool(variables) and all(variable in followed for variable in variables)


def _unfollowed(reads: Reads, followed: Container[Any]) -> Reads:
    return {source: value for source, value in reads.items() if not _is_followed(source, followed)}


def _is_inside_specialize() -> bool:
    return bool((call := current()) and call.is_specialized)


class _JaxTracer:
    """Stands for a function that makes a jaxpr. It may be a cache, with methods of its own."""

    def __init__(self, stock: Callable[..., Any]) -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Which argument says what is traced differs between versions.
        given = *args[2:3], kwargs.get("debug_info"), getattr(args and args[0], "debug_info", None)
        about = next((one for one in given if hasattr(one, "traced_for")), None)
        if about is None or about.traced_for != "jit":
            return self._stock(*args, **kwargs)
        is_specialized = _is_inside_specialize()
        with Call() as call:
            call.is_specialized = is_specialized
            jaxpr = self._stock(*args, **kwargs)
        # JAX keys its traces on its own settings.
        own = [e for e in list(core.externals) if e.name == "hotscope.external.jax"]
        reads = _unfollowed(call.reads, [*inner_caches.followed_by_jax, *own])
        if not call.is_specialized:
            found = re.fullmatch(r"(.*?) at (.*):(\d+)", about.func_src_info or "")
            name, file, line = found.groups() if found else (about.func_src_info, "<unknown>", 0)
            site_of(JIT, name, (file, int(line))).note_miss(call.reads, reads)
        return jaxpr


def _watch_jax(module: Any) -> None:
    module.trace_to_jaxpr_dynamic = _JaxTracer(module.trace_to_jaxpr_dynamic)
    if hasattr(module, "trace_to_jaxpr"):
        module.trace_to_jaxpr = _JaxTracer(module.trace_to_jaxpr)


def _watch_tensorflow(module: Any) -> None:
    from ..integrations.tensorflow import _contexts
    from ..integrations.tensorflow._install import _applied

    stock = module._create_concrete_function

    @functools.wraps(stock)
    def trace(function_type: Any, type_context: Any, graph: Any, options: Any) -> Any:
        is_specialized = _is_inside_specialize()
        with Call() as call:
            call.is_specialized = is_specialized
            concrete = stock(function_type, type_context, graph, options)
        if not call.is_specialized:
            followed = list(tensorflow.follower.followed)
            if _contexts in _applied:
                followed += [variable for variable in core.registry.values() if variable._is_ours]
            site = site_of(TF_FUNCTION, options.python_function, ("<unknown>", 0))
            site.note_miss(call.reads, _unfollowed(call.reads, followed))
        return concrete

    module._create_concrete_function = trace


def _watch_torch(module: Any) -> None:
    stock = module.checkpoint

    @functools.wraps(stock)
    def checkpoint(function: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        site = site_of(CHECKPOINT, function, (caller.f_code.co_filename, caller.f_lineno))
        forward: list[Origin] = []

        def run(*args: Any, **kwargs: Any) -> Any:
            if forward:
                site.note_hit(forward[0])
                return function(*args, **kwargs)
            with Call() as call:
                result = function(*args, **kwargs)
            site.note_miss(call.reads, {})
            forward.append(Origin(call.reads, running_test[0]))
            return result

        return stock(run, *args, **kwargs)

    module.checkpoint = checkpoint
