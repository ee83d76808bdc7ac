"""Carrying a thread's bindings elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from hotscope._backend import core
from hotscope._common import exported
from hotscope._reads.chains import from_steps, visible_bindings, visible_values
from hotscope._reads.sources import ALL_BINDINGS, tell_of

from . import pickles
from .decorators import runs_in_steps

P = ParamSpec("P")
T = TypeVar("T")

Snapshot = core.Snapshot
snapshot = core.snapshot


@exported
def propagate(function: Callable[P, T]) -> Callable[P, T]:
    """Return `function` bound to a snapshot that is taken now.

    The result can be called on any thread, and pickles if `function` and the values do.
    Raises `TypeError` if `function` is not callable.
    """
    if not callable(function):
        raise TypeError(f"propagate takes a function, not {function!r}")
    return bind_to_snapshot(snapshot(), function)


class _Propagated(functools.partial[Any]):
    """A partial, so that `inspect` sees what kind of function it calls."""

    _parts: tuple[Snapshot, Callable[..., Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.load_propagated, (pickles.FORMAT, *self._parts)


def bind_to_snapshot(taken: Snapshot, function: Callable[P, T]) -> Callable[P, T]:
    if runs_in_steps(function):
        bound = _Propagated(taken.scope()(function))
    else:
        bound = _Propagated(taken.run, function)
    bound._parts = taken, function
    return functools.update_wrapper(bound, function, updated=())


def list_snapshot(taken: Snapshot) -> tuple[tuple[str, Any], ...]:
    tell_of(taken, ALL_BINDINGS._read)
    return tuple((variable.name, value) for variable, value in visible_values(taken._head).items())


def compact_snapshot(taken: Snapshot) -> Snapshot:
    """Drop shadowed bindings, which pile up when tasks start tasks from inside scopes."""
    return from_steps(tuple((b.variable, b.value, b.pushed) for b in visible_bindings(taken._head)))
