"""Lets a trace of `specialize` see the reads behind its compiler's inner caches.

JAX keeps the trace of each inner `jit`, `scan` body or `cond` branch, and TensorFlow that of each
inner `tf.function`. A hit on one of those would hide its reads from the recording, and would ignore
a scope that the traced function has opened. So while a trace runs, those caches are also keyed on
a number. Two moments get the same number only if they are in one trace, the same recordings listen,
no default has changed, equal values are bound at the same levels, and the externals are equal.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import sys
from collections.abc import Iterator

from hotscope._backend import core
from hotscope._reads.chains import visible_bindings, visible_values
from hotscope._reads.externals import external_values
from hotscope._reads.recordings import listening
from hotscope._variables import default_changes

from .jax_contexts import JaxContext

_unused_numbers = itertools.count(1)
# For each trace that is running, the numbers of the states that it has been in.
_numbers: dict[core.Recording, dict[object, int]] = {}
# JAX's, under that name, or None if it cannot have one.
_contexts: dict[str, JaxContext | None] = {}


def prepare() -> None:
    """Call outside any trace, and as early as can be, since JAX then retraces everything once."""
    jax = sys.modules.get("jax")
    if "jax" in _contexts or not hasattr(jax, "jit"):
        return
    try:
        _contexts.setdefault("jax", JaxContext(jax))
    except RuntimeError as error:
        _contexts.setdefault("jax", None)
        logging.getLogger("hotscope").warning("specialize cannot see into inner jits: %s", error)


@contextlib.contextmanager
def hidden_from(recording: core.Recording) -> Iterator[None]:
    """Keep what inner caches hold from the trace that `recording` is about to listen to."""
    recording.is_observing = _contexts.get("jax") is not None
    try:
        _numbers[recording] = {}
        yield
    finally:
        _numbers.pop(recording, None)


def announce_trace_state() -> None:
    """JAX cannot ask, so a core calls this when what JAX holds for a thread is out of date."""
    if (context := _contexts.get("jax")) is not None:
        context.set_here(_TraceState() if core.is_observed() else context.unbound)


class _TraceState:
    """Stands for the number of whatever state its thread is in when JAX first looks at it.

    Until then the thread can change at no cost. After that, its next change brings a new object.
    """

    __slots__ = ("_number",)

    def __init__(self) -> None:
        self._number: int | None = None

    def __hash__(self) -> int:
        if self._number is None:
            number = state_number()
            core.announce_next_change()
            self._number = number
        return self._number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TraceState) and hash(self) == hash(other)


def state_number() -> int:
    """Return what an inner cache must key on, which is 0 outside a trace."""
    if not _numbers:
        return 0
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
