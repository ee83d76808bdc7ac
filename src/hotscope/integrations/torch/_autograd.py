"""Carries variables to what autograd runs later, or on a thread of its own."""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from typing import Any

from ..._core import core
from ..._core.shared.chains import bindings_of, visible_values
from ..._core.shared.snapshots import changed_defaults
from ._dynamo import is_tracing

# Where the engine's threads find the caller's context. PyTorch copies its own TLS to them.
_CALLER = "hotscope.caller"

Patch = tuple[object, str, object]


def plan(torch: Any) -> list[Patch]:
    """Raise `AttributeError` or `ImportError` if PyTorch lacks something that is patched."""
    checkpoint = importlib.import_module("torch.utils.checkpoint")
    frame, reentrant = checkpoint._CheckpointFrame, checkpoint.CheckpointFunction
    for function, name in (frame.__init__, "recompute_fn"), (reentrant.forward, "run_function"):
        if list(inspect.signature(function).parameters)[1:2] != [name]:
            raise AttributeError(f"{function.__qualname__} no longer takes {name} first")
    if "run_function" not in reentrant.backward.__code__.co_names:
        raise AttributeError("CheckpointFunction.backward no longer calls ctx.run_function")
    tls = _ThreadLocals(torch._C)
    node = torch.autograd.function.BackwardCFunction
    runners = [
        (module, "_engine_run_backward", _leaving_context(tls, module._engine_run_backward))
        for module in (torch.autograd, torch.autograd.graph)
    ]
    names = ["apply", *["apply_boxed"] * hasattr(node, "apply_boxed")]
    takers = [
        (torch.Tensor, "register_hook"),
        (torch.Tensor, "register_post_accumulate_grad_hook"),
        # A module's backward hooks go through these.
        (node, "register_hook"),
        (node, "register_prehook"),
    ]
    return [
        *((cls, name, _wrapping_hook(tls, getattr(cls, name))) for cls, name in takers),
        (frame, "__init__", _remembering_in_frame(frame.__init__)),
        (reentrant, "forward", staticmethod(_remembering_in_ctx(reentrant.forward))),
        *runners,
        *((node, name, _under_callers_context(tls, getattr(node, name))) for name in names),
    ]


def _as_it_is_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `propagate`, but with the defaults and the `propagate=False` bindings of now too."""
    taken, defaults, local = core.snapshot(), changed_defaults(local_too=True), _local_values()

    def recompute(*args: Any, **kwargs: Any) -> Any:
        then = {v: v._declared_default for v in changed_defaults(local_too=True)} | defaults
        values = {v: value for v, value in then.items() if v._get_default() is not value}
        values = {v: v._get_default() for v in _local_values()} | values | local
        if not values:
            return taken.run(function, *args, **kwargs)
        # A binding of the snapshot outranks a default, and its pushes go on top of one.
        bound = [step for step in bindings_of(taken) if step[0] in values]
        steps = *((v, value, False) for v, value in values.items()), *bound
        layer = core.Layer(core.computed_scope("checkpoint", None, steps))
        return taken.run(layer.run, function, *args, **kwargs)

    return recompute


def _local_values() -> dict[Any, Any]:
    return visible_values(core.heads()[1])


def _remembering_in_frame(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(frame: Any, recompute_fn: Any, *args: Any, **kwargs: Any) -> None:
        original(frame, _as_it_is_now(recompute_fn), *args, **kwargs)

    return __init__


def _remembering_in_ctx(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def forward(ctx: Any, run_function: Any, *args: Any) -> Any:
        recompute = _as_it_is_now(run_function)
        outputs = original(ctx, run_function, *args)
        ctx.run_function = recompute
        return outputs

    return forward


class _ThreadLocals:
    def __init__(self, native: Any) -> None:
        self._has, self._get = native._is_key_in_tls, native._get_obj_in_tls
        self._put, self._remove = native._stash_obj_in_tls, native._remove_obj_from_tls

    def get(self) -> Any:
        return self._get(_CALLER) if self._has(_CALLER) else None

    def set(self, caller: object) -> None:
        self._remove(_CALLER) if caller is None else self._put(_CALLER, caller)


def _leaving_context(tls: _ThreadLocals, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _engine_run_backward(*args: Any, **kwargs: Any) -> Any:
        outer = tls.get()
        try:
            tls.set((threading.get_ident(), core.snapshot()))
            return original(*args, **kwargs)
        finally:
            tls.set(outer)

    return _engine_run_backward


def _under_callers_context(tls: _ThreadLocals, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def run(*args: Any) -> Any:
        caller = None if is_tracing() else tls.get()  # Compiled autograd traces hooks.
        if caller is None or caller[0] == threading.get_ident():
            return original(*args)
        return caller[1].run(original, *args)

    return run


def _wrapping_hook(tls: _ThreadLocals, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def register(self: Any, hook: Any) -> Any:
        return original(self, _under_callers_context(tls, hook))

    return register
