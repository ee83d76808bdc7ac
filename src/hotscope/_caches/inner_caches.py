"""Lets `specialize` and `record()` see the reads behind a compiler's inner caches.

JAX keeps the trace of each inner `jit`, `scan` body or `cond` branch, and TensorFlow that of each
inner `tf.function`. A hit on one of those would hide its reads from the recording, and would ignore
a scope that the traced function has opened. So while a trace runs, those caches are also keyed on
a number. Two moments get the same number only if they are in one trace, the same recordings listen,
no default has changed, equal values are bound at the same levels, and the externals are equal.

A `record()` block also spans calls outside any trace. Those have no number, and so stay warm.
A worker cannot tell whether the block's thread is tracing, so its calls always have one.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from _thread import get_ident
from collections.abc import Iterator
from typing import Any

from .._core import core
from .._core.shared.chains import visible_bindings, visible_values
from .._core.shared.recordings import listening
from .._frameworks import jax, versions
from .._reads.externals import external_values
from .._state import Var, default_changes
from .tracers import is_tracing

followed_by_jax: list[Var[Any]] = []

_unused_numbers = itertools.count(1)
# For each trace or block that is running, the numbers of the states that it has been in.
_numbers: dict[core.Recording, dict[object, int]] = {}
# Those of the recordings that belong to `record()`, each with its thread.
_blocks: dict[core.Recording, int] = {}
# The part of JAX's keys that holds the number, under "jax"; None if it cannot have one.
_key_parts: dict[str, Any] = {}


def prepare() -> None:
    if "jax" in _key_parts or not (jax.private("config") and versions.imported("jax")):
        return
    try:
        _key_parts.setdefault("jax", jax.integer_key_part())
    except (AttributeError, RuntimeError) as error:
        _key_parts.setdefault("jax", None)
        warnings.warn(
            "specialize and record() cannot see the reads of an inner jit, scan or cond, so their "
            f"results may be stale unless depends_on lists those variables: {error}",
            RuntimeWarning,
            stacklevel=2,
        )


@contextlib.contextmanager
def hidden_from(recording: core.Recording, *, is_block: bool = False) -> Iterator[None]:
    """Keep what inner caches hold from the trace or block that `recording` is about to hear."""
    recording.is_observing = _key_parts.get("jax") is not None
    try:
        _numbers[recording] = {}
        if is_block:
            _blocks[recording] = get_ident()
        yield
    finally:
        _numbers.pop(recording, None)
        _blocks.pop(recording, None)


def announce_trace_state() -> None:
    """JAX cannot ask, so a core calls this when what JAX holds for a thread is out of date."""
    if (part := _key_parts.get("jax")) is not None:
        part.set_local(_TraceState(part.get_global()) if core.is_observed() else jax.unset())


class _TraceState(int):
    """Stands for the number of whatever state its thread is in when JAX first looks at it.

    Until then the thread can change at no cost. After that, its next change brings a new object.
    With the number 0 it equals the plain int that JAX has in its place outside any recording.
    """

    _number: int | None = None
    # The state's number inside a trace, if a predecessor has worked that out.
    _number_in_trace = 0

    def _settled_number(self) -> int:
        if self._number is None:
            self._number = self._settle()
            core.announce_next_change()
        return self._number

    def _settle(self) -> int:
        if not _is_only_in_blocks():
            return _number_of_state()
        # Nothing tells us when a trace begins or ends, so each look gets an object of its own.
        part = _key_parts["jax"]
        successor = _TraceState(part.get_global())
        number = 0
        if is_tracing("jax"):
            number = self._number_in_trace or _number_of_state()
        else:
            for variable in followed_by_jax:  # A warm call may depend on any of them.
                variable._read()
        successor._number_in_trace = number or self._number_in_trace
        if part.get_local() is self:
            part.set_local(successor)
        return number

    def __hash__(self) -> int:
        return -self._settled_number() or int.__hash__(self)

    def __eq__(self, other: object) -> bool:
        others = other._settled_number() if isinstance(other, _TraceState) else 0
        return self._settled_number() == others and int.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other


def state_number(framework: str) -> int:
    """Return what an inner cache of `framework` must key on, which is 0 outside a trace."""
    if not _numbers or (_is_only_in_blocks() and not is_tracing(framework)):
        return 0
    return _number_of_state()


def _is_only_in_blocks() -> bool:
    if not _blocks:
        return False
    return {_blocks.get(r) for r in listening() if r in _numbers} == {get_ident()}


def _number_of_state() -> int:
    numbers = next((found for r in listening() if (found := _numbers.get(r)) is not None), None)
    if numbers is None:
        return 0
    heads = core.heads()
    bindings = [binding for head in heads for binding in visible_bindings(head)]
    bindings.sort(key=lambda binding: binding.variable.name)
    values = {v: value for head in heads for v, value in visible_values(head).items()}
    variables = tuple(dict.fromkeys(binding.variable for binding in bindings))
    externals = external_values()
    try:
        selection = core.selection_of((*variables, *externals))
        key = selection.key_of((*map(values.get, variables), *externals.values()))
    except Exception:  # from the key function of a variable that the trace need not even read
        return next(_unused_numbers)
    shape = tuple((binding.level, binding.pushed) for binding in bindings)
    return numbers.setdefault(
        (core.audience(), default_changes[0], shape, key), next(_unused_numbers)
    )
