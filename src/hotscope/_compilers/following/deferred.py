"""Functions that a trace puts aside, and that the framework calls after that trace has ended.

A derivative's rule is traced when it is first needed, and kept with the trace that put it aside. A
callback runs with the compiled code, often on a thread of the framework's. By then the trace's
scopes have ended, and its recording no longer listens.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core import core
from ..._core.shared.chains import visible_bindings
from ..._core.shared.keys import rows_of
from ..._core.shared.polling import settled_reads
from ..._core.shared.recordings import catch_up, listening, scope_of
from .. import inner_caches
from .follower import Follower, variables_of

if TYPE_CHECKING:
    from ..._core.shared.types import Steps

Function = Callable[..., Any]


def forward_rule(follower: Follower, rule: Function) -> Function:
    """Give a forward rule the current values, since without compilation it would run now."""
    return _Deferred(follower, rule, follower.followed).as_rule()


def backward_rule(follower: Follower, rule: Function) -> Function:
    """Let a backward rule see the backward pass's values, as it would without compilation."""
    return _Deferred(follower, rule, None).as_rule()


def callback(follower: Follower, function: Function) -> Function:
    """Give a callback the values that are bound now. Every thread already sees the defaults."""
    bound = {binding.variable for head in core.heads() for binding in visible_bindings(head)}
    return _Deferred(follower, function, [v for v in follower.followed if v in bound]).as_callback()


class _Deferred:
    """With `followed`, the function runs under their values of now, and those of the variant."""

    def __init__(self, follower: Follower, function: Function, followed: list[Any] | None) -> None:
        self._follower = follower
        self._function = function
        self._is_carried = followed is not None
        self._trace: core.Recording | None
        self._variant: Callable[[], Any] | None
        # What is compiled inside another variant's trace belongs to that one alone.
        self._trace, self._variant = inner_caches.outermost_variant() or (None, None)
        self._steps: Steps = ()
        if followed is not None:
            values = [(variable, variable._read(), False) for variable in followed]
            self._steps = *self._bound_by_trace(), *values

    def _bound_by_trace(self) -> Steps:
        if self._trace is None:
            return ()
        bindings = [binding for head in core.heads() for binding in visible_bindings(head)]
        return tuple(
            (b.variable, b.value, b.pushed) for b in bindings if b.level >= self._trace.level
        )

    def as_rule(self) -> Function:
        return self._wrapper(self._run_rule)

    def as_callback(self) -> Function:
        return self._wrapper(self._run_callback)

    def _wrapper(self, run_for_variant: Function) -> Function:
        if self._variant is None and not self._steps:
            return self._function
        run = self._run if self._variant is None else run_for_variant
        return functools.wraps(self._function, updated=())(lambda *a, **k: run(a, k))

    def _keyed(self) -> dict[Any, Any]:
        """Return the sources that the variant is keyed on, with their values."""
        variant = self._variant and self._variant()
        if variant is None or variant.last_key is None:
            return {}
        return {source: value for source, value, _ in rows_of(variant.last_key)}

    def _run(self, args: Any, kwargs: Any) -> Any:
        if not self._is_carried:
            return self._function(*args, **kwargs)
        keyed = [(s, v, False) for s, v in self._keyed().items() if isinstance(s, core.Variable)]
        layer = core.Layer(core.computed_scope("trace", None, (*keyed, *self._steps)))
        return layer.run(self._function, *args, **kwargs)

    def _run_recorded(self, recording: core.Recording, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Return the result, and the sources that were read and that the variant's key lacks."""
        with recording:
            with scope_of(recording):
                result = self._run(args, kwargs)
            catch_up(recording)
            reads, keyed = settled_reads(recording), self._keyed()
        return result, [s for s in reads if s not in keyed or not _same(s, reads[s], keyed[s])]

    def _run_rule(self, args: Any, kwargs: Any) -> Any:
        if any(recording is self._trace for recording in listening()):
            return self._run(args, kwargs)
        recording = core.Recording()
        with inner_caches.hidden_from(recording, self._variant):
            result, escaped = self._run_recorded(recording, args, kwargs)
        self._follower.follow_reads(
            escaped,
            "by the rule of a custom derivative, after its specialized function had returned",
            "list it in that function's depends_on (which takes no tracked getter), or use "
            "specialize on the function that takes the derivative too",
        )
        return result

    def _run_callback(self, args: Any, kwargs: Any) -> Any:
        result, escaped = self._run_recorded(core.Recording(), args, kwargs)
        for source in escaped:
            for variable in () if isinstance(source, core.DefaultOf) else variables_of(source):
                # It is too late to follow it: the caller's value is not known here.
                if variable not in self._follower.followed:
                    raise RuntimeError(
                        f"a callback of a specialized function read {variable.name!r}, but "
                        "callbacks run later and cannot see the value that the caller had. List "
                        "the variable in specialize(..., depends_on=[...])"
                    )
        return result


def _same(source: Any, a: object, b: object) -> bool:
    selection = core.selection_of((source,))
    return bool(selection.key_of((a,)) == selection.key_of((b,)))
