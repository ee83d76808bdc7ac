"""Scopes that tell a framework's code that a model is being saved, loaded or checkpointed.

The variables `SAVING`, `SAVE_OPTIONS` and `VARIABLE_POLICY` hold whether a save is in progress, its
options, and their `VariablePolicy`. They are public so that you can pass them to `KeyBuilder` or
`depends_on`. Only `save_context` can change them.
"""

import sys

from ._core import core
from ._core.shared import import_late
from ._variables import Flag, Var, reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._core.shared.types import Steps
    from ._options.save_options import SaveOptions, VariablePolicy

__all__ = [
    "SAVE_OPTIONS",
    "SAVING",
    "VARIABLE_POLICY",
    "SaveOptions",
    "VariablePolicy",
    "async_metrics_context",
    "get_load_options",
    "get_save_options",
    "in_async_metrics_context",
    "in_load_context",
    "in_preemption_save_context",
    "in_save_context",
    "is_saving_non_distributed",
    "load_context",
    "preemption_save_context",
    "save_context",
]

SAVING: Flag = reserve(Flag("hotscope.saving"), "save_context()")
SAVE_OPTIONS: "Var[Any]" = reserve(Var("hotscope.save_options"), "save_context()")
VARIABLE_POLICY: "Var[VariablePolicy | None]" = reserve(
    Var("hotscope.variable_policy", None), "save_context()"
)
_LOADING = reserve(Flag("hotscope.loading"), "load_context()")
_LOAD_OPTIONS: "Var[Any]" = reserve(Var("hotscope.load_options", None), "load_context()")
_PREEMPTION_SAVE = Flag("hotscope.preemption_save")
_ASYNC_METRICS = Flag("hotscope.async_metrics")

in_save_context: "Callable[[], bool]" = core.reader(
    SAVING, __name__, "in_save_context", "Return whether this thread is inside `save_context`."
)
in_load_context: "Callable[[], bool]" = core.reader(
    _LOADING, __name__, "in_load_context", "Return whether this thread is inside `load_context`."
)
get_load_options: "Callable[[], Any]" = core.reader(
    _LOAD_OPTIONS,
    __name__,
    "get_load_options",
    "Return the options of the innermost `load_context`, or `None` outside one.",
)
in_preemption_save_context: "Callable[[], bool]" = core.reader(
    _PREEMPTION_SAVE,
    __name__,
    "in_preemption_save_context",
    "Return whether this thread is inside `preemption_save_context`.",
)
in_async_metrics_context: "Callable[[], bool]" = core.reader(
    _ASYNC_METRICS,
    __name__,
    "in_async_metrics_context",
    "Return whether this thread is inside `async_metrics_context`.",
)

_NOT_SAVING = object()
_BIND_SAVING = (SAVING, True, False)
_this: "Any" = sys.modules[__name__]


def _save_steps(options: object) -> "Steps":
    if in_save_context():
        raise ValueError("already in a SaveContext")
    policy = getattr(options, "experimental_variable_policy", None)
    if options is not None and type(policy) is not _this.VariablePolicy:
        policy = _this._own_policy(policy)
    return _BIND_SAVING, (SAVE_OPTIONS, options, False), (VARIABLE_POLICY, policy, False)


def save_context(options: object) -> core.Scope:
    """Return a scope that marks a model as being saved with `options`.

    Inside it, `in_save_context()` is true and `get_save_options()` returns `options`, which may be
    a `SaveOptions` or any other object. Entering the scope raises `ValueError` if a save context is
    already open, or if `options.experimental_variable_policy` names no `VariablePolicy`.
    """
    return core.computed_scope("save_context", _save_steps, options)


def get_save_options() -> "Any":
    """Return the options of the open `save_context`. Raises `ValueError` if none is open."""
    options = SAVE_OPTIONS.get(_NOT_SAVING)
    if options is _NOT_SAVING:
        raise ValueError("not in a SaveContext")
    return options


def is_saving_non_distributed() -> bool:
    """Return whether a save is in progress that writes each distributed variable as a single one.

    That is so inside `save_context(options)`, unless `options` is `None` or its variable policy is
    `EXPAND_DISTRIBUTED_VARIABLES`.
    """
    policy = VARIABLE_POLICY.get()
    return policy is not None and policy._name_ != "EXPAND_DISTRIBUTED_VARIABLES"


def load_context(options: object) -> core.Scope:
    """Return a scope that marks a model as being loaded with `options`, which may be any object.

    Inside it, `in_load_context()` is true and `get_load_options()` returns `options`. These scopes
    can be nested.
    """
    steps = (_LOADING, True, False), (_LOAD_OPTIONS, options, False)
    return core.computed_scope("load_context", None, steps)


def preemption_save_context() -> core.Scope:
    """Return a scope that marks a checkpoint as being written because the job is being preempted.

    Inside it, `in_preemption_save_context()` is true. `PreemptionGuard` opens one around its call
    of `save`. These scopes can be nested.
    """
    return _PREEMPTION_SAVE.scope()


def async_metrics_context() -> core.Scope:
    """Return a scope that marks code as the background part of an asynchronous checkpoint.

    Inside it, `in_async_metrics_context()` is true, so that a framework can report that work's
    metrics separately. These scopes can be nested.
    """
    return _ASYNC_METRICS.scope()


if not TYPE_CHECKING:
    # Importing `enum` costs more than all the rest, so it waits for the first save.
    __getattr__ = import_late(
        globals(), ":SaveOptions :VariablePolicy _options.save_options:_own_policy"
    )
