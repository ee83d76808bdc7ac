"""Polyfills that let Dynamo trace reads, and guard on their values.

Dynamo cannot trace a native call. But it evaluates an attribute whose descriptor it cannot look
into, and evaluates it again in its guards. So each reader gets a polyfill that reads one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import saving, tracing
from ..._core import core
from ..._variables import UNSET, Flag, Stack, Var
from ._dynamo import open_scopes

_NO_FALLBACK = object()


class _Guarded:
    """The value of a variable or of a `_Getter`; `UNSET` if there is none."""

    # Dynamo would trace into a plain function.
    @staticmethod
    def __get__(descriptor: object, source: Any, owner: object = None) -> Any:
        return descriptor if source is None else source.get(UNSET)

    def __set__(self, source: object, value: object) -> None:
        raise AttributeError("this attribute is read-only")


ATTRIBUTES: list[tuple[object, str, object]] = [
    (Var, "_guarded", _Guarded()),
    # Dynamo would evaluate the native one itself, and miss the scopes that are open in the trace.
    (Var, "value", property(Var.get, doc=Var.value.__doc__)),
    (Flag, "__bool__", lambda flag: flag.get()),
]


class _Getter:
    """Makes a function of no arguments look like a variable."""

    _guarded = _Guarded()

    def __init__(self, reader: Callable[[], Any]) -> None:
        self.get = lambda fallback: reader()


# Dynamo needs a global to find these by.
_getters: dict[str, _Getter] = {}


def _in_force(variable: Any) -> Any:
    """The scopes of the trace come first. Only a value from outside it needs a guard."""
    pushes: tuple[Any, ...] = ()
    for scope in open_scopes()[::-1]:
        for subject, value, pushed in scope.bindings[::-1]:
            if subject.name == variable.name:
                if not pushed:
                    return value + pushes if pushes else value
                pushes = value, *pushes
    return variable._guarded + pushes if pushes else variable._guarded


def _get(variable: Any, fallback: Any = _NO_FALLBACK, /) -> Any:
    value = _in_force(variable)
    if value is not UNSET:
        return value
    if fallback is _NO_FALLBACK:
        raise LookupError("a hotscope variable has no default, and no scope binds it")
    return fallback


def _top(stack: Any, fallback: Any = _NO_FALLBACK, /) -> Any:
    items = _in_force(stack)
    if items:
        return items[-1]
    if fallback is _NO_FALLBACK:
        raise LookupError("a hotscope stack is empty")
    return fallback


def _as_dict(config: Any, /) -> dict[str, Any]:
    return {name: _in_force(variable) for name, variable in config.__options__.variables.items()}


def _polyfill_for(reader: Callable[[], Any]) -> Callable[[], Any]:
    name = reader.__name__
    _getters[name] = _Getter(reader)
    return lambda: _getters[name]._guarded


def polyfills() -> dict[Any, Callable[..., Any]]:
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
    found: dict[Any, Callable[..., Any]] = {r: _polyfill_for(r) for r in readers}
    found.update({kind.get: _get for kind in (core.Variable, Var, Flag, Stack)})
    found[Stack.top] = _top
    found[core.ConfigBase.as_dict] = _as_dict
    return found
