"""Lets `specialize` and `record()` see the reads behind a compiler's inner caches.

JAX keeps the trace of each inner `jit`, `scan` body or `cond` branch, and TensorFlow that of each
inner `tf.function`. A hit on one of those would hide its reads from the recording, and would ignore
a scope that the traced function has opened. So while a trace runs, those caches are also keyed on
a number. Two moments get the same number only if they are in one trace, the same recordings listen,
no default has changed, equal values are bound at the same levels, and the externals are equal.

A `record()` block is treated as a trace, so a warm function that it calls is traced again. A miss
of a `trace_cache` is not. It only learns that JAX has looked at its keys, and then depends on the
variables that JAX follows.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._caches.tracers import MARKER_MODULES
from .._core import core
from .._core.shared.chains import visible_bindings, visible_values
from .._core.shared.recordings import listening
from .._core.shared.requests import is_request
from .._frameworks import jax, tensorflow, versions
from .._sources.externals import external_values
from .._variables import Var, default_changes

followed_by_jax: list[Var[Any]] = []

_FRAMEWORKS: dict[str, Any] = {"jax": jax, "tensorflow": tensorflow}


class _Watch(NamedTuple):
    # The numbers of the states that it has been in, or None if it leaves the caches warm.
    numbers: dict[object, int] | None
    # A weak reference to the variant that is being traced, if one is.
    variant: Callable[[], Any] | None
    # The frameworks that were tracing when it began.
    traces_outside: list[str]


_unused_numbers = itertools.count(1)
# The traces and blocks that are running.
_watches: dict[core.Recording, _Watch] = {}
# The part of JAX's keys that holds the number.
_jax_part: Any = None


def frameworks_in_use() -> list[str]:
    return [n for n in _FRAMEWORKS if MARKER_MODULES[n] in sys.modules and versions.imported(n)]


def connect_jax() -> None:
    global _jax_part
    if _jax_part is None:
        _jax_part = jax.integer_key_part()


def hidden_from(
    recording: core.Recording, variant: Callable[[], Any] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Keep what inner caches hold from the trace or block that `recording` is about to hear."""
    recording.is_observing = True
    return _watching(recording, _Watch({}, variant, unwatched_traces()))


def left_warm(recording: core.Recording) -> contextlib.AbstractContextManager[None]:
    """Undo that for a part of a block."""
    return _watching(recording, _Watch(None, None, []))


@contextlib.contextmanager
def _watching(recording: core.Recording, watch: _Watch) -> Iterator[None]:
    try:
        _watches[recording] = watch
        yield
    finally:
        _watches.pop(recording, None)


def _watches_here() -> list[tuple[core.Recording, _Watch]]:
    """Nearest first."""
    return [(r, watch) for r in listening() if (watch := _watches.get(r))] if _watches else []


def outermost_variant() -> tuple[core.Recording, Callable[[], Any]] | None:
    """Return the trace of `specialize` that this thread works for, and its variant."""
    return next(((r, w.variant) for r, w in reversed(_watches_here()) if w.variant), None)


def unwatched_traces() -> list[str]:
    """Return the frameworks that are tracing here for a cache that has no number in its key."""
    watches = _watches_here()
    if watches and watches[0][1].numbers is not None:
        return watches[0][1].traces_outside
    return [name for name in frameworks_in_use() if _FRAMEWORKS[name].is_staging()]


def announce_trace_state() -> None:
    """JAX cannot ask, so a core calls this when what JAX holds for a thread is out of date."""
    if (part := _jax_part) is not None:
        part.set_local(_TraceState(part.get_global()) if core.is_observed() else jax.unset())


class _TraceState(int):
    """Stands for the number of whatever state its thread is in when JAX first looks at it.

    Until then the thread can change at no cost. After that, its next change brings a new object.
    With the number 0 it equals the plain int that JAX has in its place outside any recording.
    """

    _number: int | None = None

    def _settled_number(self) -> int:
        if self._number is None:
            self._number = state_number()
            core.announce_next_change()
            if not self._number:
                for variable in followed_by_jax:  # A warm call may depend on any of them.
                    variable._read()
            elif _may_change_unannounced() and _jax_part.get_local() is self:
                announce_trace_state()
        return self._number

    def __hash__(self) -> int:
        return -self._settled_number() or int.__hash__(self)

    def __eq__(self, other: object) -> bool:
        others = other._settled_number() if isinstance(other, _TraceState) else 0
        return self._settled_number() == others and int.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other


def _may_change_unannounced() -> bool:
    """Nothing tells us when a task takes over inside a block, or a library changes its state."""
    if outermost_variant() is None and is_request():
        return True
    return any(source in core.externals for r in listening() for source in r.values())


def state_number() -> int:
    """Return what an inner cache must key on, which is 0 outside a trace."""
    watches = _watches_here()
    if not watches or (numbers := watches[0][1].numbers) is None:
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
