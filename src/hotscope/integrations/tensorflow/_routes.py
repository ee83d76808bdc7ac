"""Remembers, by a call's signature, which trace TensorFlow picked and what it passed to it."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, NamedTuple

from ..._core import core
from ..._frameworks import tensorflow_calls as calls
from ._plain_calls import is_plain

MAX_ROUTES = 1024  # for each dispatch table
MISSES_BEFORE_A_PAUSE = 16
MAX_PAUSE = 256  # calls

# Routes lie on TensorFlow's dispatch table, so they are freed with it and need not hold a context.
_ATTRIBUTE = "_hotscope_routes"
_tables: weakref.WeakSet[Any] = weakref.WeakSet()

Found = tuple[Any, list[Any]]  # a trace and its inputs


class Route(NamedTuple):
    trace: Any
    # These index the call's distinct arrays.
    inputs: tuple[int, ...]
    variables: tuple[int, ...]
    has_only_tensors: bool

    def follow(self, arrays: list[Any]) -> Found | None:
        if not self.has_only_tensors:
            if variables := [arrays[i] for i in self.variables]:
                if calls.share_a_handle(variables):
                    return None
                for variable in variables:
                    calls.show_to_tapes(variable)
            arrays = list(map(calls.input_for, arrays))
        return self.trace, [arrays[i] for i in self.inputs]


def _route_to(trace: Any, inputs: list[Any], arrays: list[Any]) -> Route | None:
    """Return None unless the inputs are the arrays, with nothing converted or merged."""
    positions = {id(calls.input_for(array)): i for i, array in enumerate(arrays)}
    if len(positions) < len(arrays) or positions.keys() != set(map(id, inputs)):
        return None
    order = tuple(positions[id(tensor)] for tensor in inputs)
    variables = tuple(i for i in order if type(arrays[i]) is calls.ResourceVariable)
    return Route(trace, order, variables, all(type(a) is calls.EagerTensor for a in arrays))


class Routes:
    """Those of one dispatch table, for as long as it gains no trace.

    Threads may race on the counters, which only decide how soon a call is looked at.
    """

    def __init__(self, trace_count: int) -> None:
        self.trace_count = trace_count
        self.by_signature: dict[object, Route] = {}
        self.misses_in_a_row = self.calls_to_skip = 0

    def find(
        self, function: Any, table: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Found | None:
        if self.calls_to_skip > 0:
            self.calls_to_skip -= 1
            return None
        found = None
        try:
            signature, arrays = core.signature_and_arrays(args, kwargs)
            if (route := self.by_signature.get(signature)) is not None:
                self.misses_in_a_row = 0
                return route.follow(arrays)
            if is_plain(function, args, kwargs):
                found = calls.resolve(function, table, args, kwargs)
                route = _route_to(*found, arrays)
                # Another thread may have changed a list or a dict meanwhile.
                if route is not None and core.signature(args, kwargs) == signature:
                    if len(self.by_signature) >= MAX_ROUTES:
                        self.by_signature.clear()
                    self.by_signature[signature] = route
        except Exception:  # TensorFlow will trace, or raise its own error.
            pass
        # Look at ever fewer calls while that is in vain: a walk can cost more than a call.
        self.misses_in_a_row += 1
        self.calls_to_skip = min(8 * (self.misses_in_a_row - MISSES_BEFORE_A_PAUSE), MAX_PAUSE)
        return found


def find(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Found | None:
    """Return None for a call that must take TensorFlow's path."""
    if (table := calls.dispatch_table(function)) is None:
        return None
    routes: Routes | None = getattr(table, _ATTRIBUTE, None)
    trace_count = calls.trace_count(table)
    if routes is None or routes.trace_count != trace_count:
        routes = Routes(trace_count)
        _tables.add(table)
        setattr(table, _ATTRIBUTE, routes)
    return routes.find(function, table, args, kwargs)


def forget() -> None:
    while _tables:
        with contextlib.suppress(KeyError):  # The last one was freed just now.
            vars(_tables.pop()).pop(_ATTRIBUTE, None)
