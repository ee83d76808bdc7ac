"""Lets `torch.compile` and `torch.export` trace reads, and guard on their values.

Dynamo cannot trace a native call. But it evaluates an attribute whose descriptor it cannot look
into, and evaluates it again in its guards. So each reader gets a stand-in that reads one.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

from hotscope import saving, tracing
from hotscope._backend import core
from hotscope._variables import UNSET, Flag, Stack, Var

__all__ = ["install"]

_NO_FALLBACK = object()
_lock = threading.Lock()
_installed = False


def install() -> None:
    """Make every reader traceable, for the rest of the process. Calling it again is harmless."""
    global _installed
    try:
        compiler = importlib.import_module("torch.compiler")
    except ImportError as error:
        raise ImportError(
            f"this integration needs PyTorch, from the extra hotscope[torch]: {error}"
        ) from error
    with _lock:
        if _installed:
            return
        setattr(Var, "_guarded", _Guarded())  # noqa: B010
        for original, stand_in in _stand_ins().items():
            compiler.substitute_in_graph(original, skip_signature_check=True)(stand_in)
            if isinstance(original, FunctionType):
                # Dynamo looks for no substitute when it calls a method that is written in Python.
                vars(original)["_torchdynamo_inline"] = stand_in
        _installed = True


class _Guarded:
    """The value of a variable or of a `_Reading`; `UNSET` if there is none."""

    # Dynamo would trace into a plain function.
    @staticmethod
    def __get__(descriptor: object, source: Any, owner: object = None) -> Any:
        return descriptor if source is None else source.get(UNSET)

    def __set__(self, source: object, value: object) -> None:
        raise AttributeError("this attribute is read-only")


class _Reading:
    """Makes a function of no arguments look like a variable."""

    _guarded = _Guarded()

    def __init__(self, reader: Callable[[], Any]) -> None:
        self.get = lambda fallback: reader()


# Dynamo needs a global to find these by.
_readings: dict[str, _Reading] = {}


def _get(variable: Any, fallback: Any = _NO_FALLBACK, /) -> Any:
    value = variable._guarded
    if value is not UNSET:
        return value
    if fallback is _NO_FALLBACK:
        raise LookupError("a hotscope variable has no default, and no scope binds it")
    return fallback


def _top(stack: Any, fallback: Any = _NO_FALLBACK, /) -> Any:
    items = stack._guarded
    if items:
        return items[-1]
    if fallback is _NO_FALLBACK:
        raise LookupError("a hotscope stack is empty")
    return fallback


def _as_dict(config: Any, /) -> dict[str, Any]:
    return {name: variable._guarded for name, variable in config.__options__.variables.items()}


def _stand_in_for(reader: Callable[[], Any]) -> Callable[[], Any]:
    name = reader.__name__
    _readings[name] = _Reading(reader)
    return lambda: _readings[name]._guarded


def _stand_ins() -> dict[Any, Callable[..., Any]]:
    readers: list[Callable[[], Any]] = [
        saving.in_save_context,
        saving.in_load_context,
        saving.get_load_options,
        saving.in_preemption_save_context,
        saving.in_async_metrics_context,
        saving.is_saving_non_distributed,
        tracing.colocation_stack,
        tracing.current_graph,
        tracing.current_replica_id,
        tracing.current_strategy,
        tracing.current_xla_context,
        tracing.device_stack,
        tracing.execution_context,
        tracing.graph_key,
        tracing.is_tracing,
        tracing.variable_creators,
    ]
    stand_ins: dict[Any, Callable[..., Any]] = {r: _stand_in_for(r) for r in readers}
    stand_ins.update({kind.get: _get for kind in (core.Variable, Var, Flag, Stack)})
    stand_ins[Stack.top] = _top
    stand_ins[core.ConfigBase.as_dict] = _as_dict
    return stand_ins
