"""Replacements for TensorFlow's three context modules.

Code that imported one of their functions by name keeps the original, which calls the module's
singleton. That is why the singletons are replaced too.
"""

from __future__ import annotations

import functools
import gc
import inspect
import threading
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from ... import saving
from ..._core import core
from ..._frameworks.tensorflow_patches import Patch, internal_module, replace, with_copies
from ..._options.save_options import SaveOptions

if TYPE_CHECKING:
    from ..._core.shared.types import Steps


def _save_steps(options: object) -> Steps:
    if saving.in_save_context():
        raise ValueError("Already in a SaveContext.")
    return saving._save_steps(options)


def save_context(options: object) -> core.Scope:
    """Return a scope in which a model is being saved with `options`."""
    return core.computed_scope("save_context", _save_steps, options)


def get_save_options() -> Any:
    """Return the options of the save that is under way."""
    if not saving.in_save_context():
        raise ValueError("Not in a SaveContext.")
    options = saving.get_save_options()
    # TensorFlow compares the policy with members of its own enum, and calls their methods.
    return _translated(options) if isinstance(options, SaveOptions) else options


@functools.cache
def _translated(options: SaveOptions) -> Any:
    return internal_module("saved_model.save_options").SaveOptions(
        save_debug_info=options.save_debug_info,
        experimental_variable_policy=options.experimental_variable_policy.value,
    )


def load_context(load_options: object) -> core.Scope:
    """Return a scope in which a model is being loaded with `load_options`."""
    return saving.load_context(load_options)


class _Singleton(threading.local):
    """Turns separate calls to enter and to exit into scopes."""

    def __init__(self) -> None:
        self._scopes: list[core.Scope] = []

    def _enter(self, scope: core.Scope) -> None:
        scope.__enter__()
        self._scopes.append(scope)

    def _exit(self) -> None:
        if self._scopes:
            self._scopes.pop().__exit__(None, None, None)


class _SaveContext(_Singleton):
    options = staticmethod(get_save_options)
    in_save_context = staticmethod(saving.in_save_context)
    exit_save_context = _Singleton._exit

    def enter_save_context(self, options: object) -> None:
        self._enter(save_context(options))


class _PreemptionSaveContext(_Singleton):
    in_preemption_save_context = staticmethod(saving.in_preemption_save_context)
    exit_preemption_save_context = _Singleton._exit

    def enter_preemption_save_context(self) -> None:
        self._enter(saving.preemption_save_context())


class _AsyncMetricsContext(_Singleton):
    in_async_metrics_context = staticmethod(saving.in_async_metrics_context)
    exit_async_metrics_context = _Singleton._exit

    def enter_async_metrics_context(self) -> None:
        self._enter(saving.async_metrics_context())


class _LoadContext(_Singleton):
    load_options = staticmethod(saving.get_load_options)
    in_load_context = staticmethod(saving.in_load_context)
    clear_load_options = _Singleton._exit

    def set_load_options(self, load_options: object) -> None:
        self._enter(load_context(load_options))


_REPLACEMENTS: dict[str, dict[str, object]] = {
    "saved_model.save_context": {
        "_save_context": _SaveContext(),
        "save_context": save_context,
        "in_save_context": saving.in_save_context,
        "get_save_options": get_save_options,
    },
    "checkpoint.checkpoint_context": {
        "_preemption_save_context": _PreemptionSaveContext(),
        "preemption_save_context": saving.preemption_save_context,
        "in_preemption_save_context": saving.in_preemption_save_context,
        "_async_metrics_context": _AsyncMetricsContext(),
        "async_metrics_context": saving.async_metrics_context,
        "in_async_metrics_context": saving.in_async_metrics_context,
    },
    "distribute.load_context": {
        "_load_context": _LoadContext(),
        "load_context": load_context,
        "get_load_options": saving.get_load_options,
        "in_load_context": saving.in_load_context,
    },
}

_MODULE_OF_CONTEXT = {
    "save_context": "saved_model.save_context",
    "preemption_save_context": "checkpoint.checkpoint_context",
    "async_metrics_context": "checkpoint.checkpoint_context",
    "load_context": "distribute.load_context",
}


def plan() -> list[Patch]:
    return [
        copy
        for module, replacements in _REPLACEMENTS.items()
        for name, replacement in replacements.items()
        for copy in with_copies(replace(internal_module(module), name, replacement), "tensorflow")
    ]


def refuse_if_open(action: str) -> None:
    """A context that is open now would be lost in the switch."""
    # TensorFlow's contexts are generators, which shows those that other threads have open.
    suspended = {
        generator.gi_code
        for generator in gc.get_objects()
        if type(generator) is GeneratorType
        and inspect.getgeneratorstate(generator) == inspect.GEN_SUSPENDED
    }
    for name, module_name in _MODULE_OF_CONTEXT.items():
        module = internal_module(module_name)
        code = getattr(inspect.unwrap(getattr(module, name)), "__code__", None)
        if code in suspended or getattr(module, f"in_{name}")() or getattr(saving, f"in_{name}")():
            raise RuntimeError(
                f"cannot {action} hotscope's TensorFlow integration while a {name} is open; call "
                f"{action}() after that context has ended"
            )
