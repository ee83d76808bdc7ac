"""Carrying a thread's bindings elsewhere."""

from __future__ import annotations

import functools

from .._core import core
from .._core.shared import PICKLE_FORMAT, check_format, exported, stored
from .._core.shared.decorators import runs_in_steps
from .._variables import with_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, ParamSpec, TypeVar

    from .._core.shared.types import Steps
    from .._options.config import Config
    from .._sources.externals import External
    from .._variables import Var

    P = ParamSpec("P")
    T = TypeVar("T")

Snapshot = core.Snapshot
snapshot = core.snapshot


@exported
def propagate(
    function: Callable[P, T],
    *,
    only: Iterable[Var[Any] | Config] | None = None,
    also: Iterable[External[Any]] = (),
    copy_context: bool = False,
) -> Callable[P, T]:
    """Return a wrapper that calls `function` with the values that variables have now.

        pool.submit(hotscope.propagate(work), item)

    The wrapper can be called on any thread. It can be pickled, and so sent to another process, if
    `function` and the values can.

    Args:
        function: Any callable, including a generator or coroutine function.
        only: The variables and `Config`s to carry. Their current values are carried even if they
            are defaults, and the worker keeps its own values of all other variables. Without
            `only`, a snapshot of all bindings replaces the worker's own during the call.
        also: `External`s, which are other libraries' state, to carry as well. For example,
            `hotscope.external.ALL`.
        copy_context: If true, each call also runs in a copy of the current `contextvars` context.
            The wrapper then cannot be pickled.

    Raises:
        TypeError: `function` is not callable, `only` is not a list of variables and `Config`s, or
            `also` is not a list of `External`s.
        ValueError: `only` lists a variable that was declared with `propagate=False`.
    """
    if not callable(function):
        raise TypeError(f"propagate takes a function, not {function!r}")
    if also == () and copy_context is False:
        return _bound(function, only)
    from . import extras

    extras.check_copy_context(copy_context)
    if externals := extras.checked_externals(also):
        function = extras.with_externals(extras.capture(externals), function)
    bound = _bound(function, only)
    return extras.in_copied_context(bound) if copy_context else bound


def _bound(function: Callable[P, T], only: Iterable[Var[Any] | Config] | None) -> Callable[P, T]:
    if only is None:
        return bind_to_snapshot(snapshot(), function)
    return with_values_of(_checked_variables(only), function)


def with_values_of(variables: Iterable[Var[Any]], function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, under the values that `variables` have now."""
    values = {variable: variable._read() for variable in variables}
    # A snapshot with no bindings keeps none alive, and still has the recordings.
    listeners = core.EMPTY_SNAPSHOT.run(snapshot) if core.is_recording() else None
    return bind_to_overlay(values, function, listeners)


def _checked_variables(only: Iterable[Var[Any] | Config]) -> tuple[Var[Any], ...]:
    if not hasattr(only, "__iter__"):
        raise TypeError(f"only= must be a list of variables and Configs, not {only!r}")
    variables = with_options(only)
    for variable in variables:
        if not isinstance(variable, core.Variable):
            raise TypeError(f"only= takes variables and Configs, not {variable!r}")
        if not variable.propagate:
            raise ValueError(
                f"{variable.name!r} was declared with propagate=False, so it cannot be listed in "
                "only="
            )
    return variables


class _Propagated(functools.partial["Any"]):
    """A partial, so that `inspect` sees what kind of function it calls."""

    _context: Snapshot | dict[Var[Any], Any]
    _function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        load = load_overlaid if isinstance(self._context, dict) else load_propagated
        return load, (PICKLE_FORMAT, self._context, self._function)

    def _wrapping(self, function: Callable[P, T], context: Any) -> Callable[P, T]:
        self._context, self._function = context, function
        return functools.update_wrapper(self, function, updated=())


def bind_to_snapshot(taken: Snapshot, function: Callable[P, T]) -> Callable[P, T]:
    if runs_in_steps(function):
        return _Propagated(taken.scope()(function))._wrapping(function, taken)
    return _Propagated(taken.run, function)._wrapping(function, taken)


def bind_to_overlay(
    values: dict[Var[Any], Any], function: Callable[P, T], listeners: Snapshot | None = None
) -> Callable[P, T]:
    steps: Steps = tuple((variable, value, False) for variable, value in values.items())
    if listeners is not None:
        steps = listeners, *steps
    scope = core.computed_scope("propagate", None, steps)
    if runs_in_steps(function):
        return _Propagated(scope(function))._wrapping(function, values)
    return _Propagated(_run_in_layer, scope, function)._wrapping(function, values)


def _run_in_layer(scope: core.Scope, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A layer is a boundary for every variable, and scopes that are left open end with it."""
    layer = core.Layer(scope)
    try:
        return layer.run(function, *args, **kwargs)
    finally:
        del layer  # A traceback would keep its values alive.


@stored
def load_propagated(version: int, *payload: Any) -> Any:
    check_format("function", version)
    return bind_to_snapshot(*payload)


@stored
def load_overlaid(version: int, *payload: Any) -> Any:
    check_format("function", version)
    values, function = payload
    return bind_to_overlay(dict(values), function)
