"""Carrying what a snapshot does not: other libraries' state, and plain `ContextVar`s."""

from __future__ import annotations

import contextvars
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from .._core.shared import PICKLE_FORMAT, check_format, stored
from .._core.shared.decorators import around_steps, runs_in_steps
from .._sources.externals import External

State = tuple[External[Any], Any]
States = tuple[State, ...]


def checked_externals(also: Iterable[External[Any]]) -> tuple[External[Any], ...]:
    if not isinstance(also, Iterable):
        raise TypeError(f"also= must be a list of Externals, not {also!r}")
    externals = tuple(also)
    for external in externals:
        if not isinstance(external, External):
            raise TypeError(
                f"also= takes Externals, not {external!r}; to choose which hotscope variables are "
                "carried, use propagate(function, only=[...])"
            )
    return tuple(dict.fromkeys(externals))


def check_copy_context(copy_context: object) -> None:
    if not isinstance(copy_context, bool):
        raise TypeError(f"copy_context must be True or False, not {copy_context!r}")


def capture(externals: tuple[External[Any], ...]) -> States:
    return tuple([(external, external._for_worker(external._read())) for external in externals])


def run_under(states: States, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _enter_next(iter(states), function, args, kwargs)


def _enter_next(states: Iterator[State], function: Any, args: Any, kwargs: Any) -> Any:
    for external, value in states:
        with external.scope(value):
            return _enter_next(states, function, args, kwargs)
    return function(*args, **kwargs)


class _StepsUnder:
    """Runs a generator's steps. Each starts from the state in which the last one ended."""

    def __init__(self, states: States) -> None:
        self._states = states

    def __call__(self, method: Any, /, *args: Any) -> Any:
        return run_under(self._states, self._step, method, args)

    def _step(self, method: Any, args: tuple[Any, ...]) -> Any:
        result = method(*args)
        self._states = tuple([(e, e._for_worker(e._peek())) for e, _ in self._states])
        return result


class _WithExternals(functools.partial[Any]):
    """A partial, so that `inspect` sees what kind of function it calls."""

    _states: States
    _function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_with_externals, (PICKLE_FORMAT, self._states, self._function)


@stored
def load_with_externals(version: int, *payload: Any) -> Any:
    check_format("function", version)
    return with_externals(*payload)


def with_externals(states: States, function: Callable[..., Any]) -> Callable[..., Any]:
    if runs_in_steps(function):
        bound = _WithExternals(around_steps(lambda: _StepsUnder(states), function))
    else:
        bound = _WithExternals(run_under, states, function)
    bound._states, bound._function = states, function
    return functools.update_wrapper(bound, function, updated=())


class _InCopiedContext(functools.partial[Any]):
    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError(
            "cannot pickle this function: copy_context=True is for threads, since ContextVars "
            "cannot be pickled. To send a value to another process, keep it in a hotscope.Var "
            "with owner='context' instead of a ContextVar"
        )


def in_copied_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each call gets a copy of its own, since one context cannot be entered twice at once."""
    context = contextvars.copy_context()
    if runs_in_steps(function):
        bound = _InCopiedContext(around_steps(lambda: context.copy().run, function))
    else:
        bound = _InCopiedContext(_run_in_copy, context, function)
    return functools.update_wrapper(bound, function, updated=())


def _run_in_copy(context: contextvars.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return context.copy().run(function, *args, **kwargs)
