"""Works out which reads a call depends on.

A recording is bound like any value, once in each of a thread's two chains. A read counts for the
recordings that were bound after its answer was: for them, the answer came from outside. Snapshots
carry the binding along, so reads on other threads count by the same rule.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ._backend import core
from ._common import resolve

if TYPE_CHECKING:
    from ._pure.store import Binding

Effect = Callable[[], object]


class Recording:
    """What one call read from outside, and what a cache hit must do in its place.

    It listens inside `with recording, recording.scope():`. The scope stays apart so that no
    Python frame stands between it and its `with`.
    """

    def __init__(self) -> None:
        self.reads: dict[Any, Any] = {}
        self.effects: dict[Effect, None] = {}
        # Something changed between two reads, so the result belongs to no one context.
        self.spoiled = False
        self.active = False

    def note(self, source: object, value: object) -> None:
        if not core.same(self.reads.setdefault(source, value), value):
            self.spoiled = True

    def scope(self) -> core.Scope:
        return _bind("trace", self)

    def __enter__(self) -> None:
        core.count_recordings(1)
        self.active = True

    def __exit__(self, *exc_info: object) -> None:
        self.active = False
        core.count_recordings(-1)


def _bind(label: str, listener: Recording | frozenset[Recording] | None) -> core.Scope:
    """`None` hides all the recordings beneath it, and a set hides its members."""
    steps = (core.RECORDING, listener, False), (core.LOCAL_RECORDING, listener, False)
    return core.computed_scope(label, None, steps)


def untracked() -> core.Scope:
    """Return a scope, or decorator, whose reads count for no trace cache around it."""
    return _bind("untracked", None)


def markers(marker: Binding | None) -> Iterator[Binding]:
    """Yield the bindings of the recordings that are listening, from `marker` down."""
    hidden: frozenset[Recording] = frozenset()
    while marker is not None and marker.value is not None:
        if isinstance(marker.value, frozenset):
            hidden |= marker.value
        elif marker.value.active and marker.value not in hidden:
            yield marker
        marker = marker.shadowed


def _outside_bindings(
    variable: core.Variable[Any], binding: Binding | None
) -> Iterator[tuple[Recording, Binding | None]]:
    """Yield each recording that `variable` reaches, and its newest binding outside that one."""
    recorder = core.RECORDING if variable.propagate else core.LOCAL_RECORDING
    for marker in markers(core.binding_of(recorder)):
        while binding is not None and binding.depth > marker.depth:
            if not binding.pushed:
                return
            binding = binding.shadowed
        yield marker.value, binding


def _report_read(variable: core.Variable[Any], binding: Binding | None, default: object) -> None:
    for recording, outside in _outside_bindings(variable, binding):
        recording.note(variable, resolve(outside, default))


core.hooks.report_read = _report_read


def listening() -> set[Recording]:
    """Return the recordings that this thread works for."""
    return {marker.value for marker in markers(core.binding_of(core.RECORDING))}


def replay_on_hits(stack: core.Variable[Any], effect: Effect) -> None:
    """Have cache hits call `effect`, which acts on the items that their callers put on `stack`."""
    for recording, _ in _outside_bindings(stack, core.binding_of(stack)):
        recording.effects[effect] = None


@dataclasses.dataclass(eq=False)
class Derived:
    """A function of `variables` that a cache sees as one read, of its result.

    That holds for a call which has bound none of them. For others it is the reads that it makes.
    """

    name: str
    variables: tuple[core.Variable[Any], ...]
    compute: Callable[[], Any]
    _key = None

    def __post_init__(self) -> None:
        memoized = core.Derived(self.variables, self._compute_unseen, self._read_recorded)
        self.read, self.peek, self.as_function = memoized.read, memoized.peek, memoized.as_function

    def _compute_unseen(self) -> Any:
        if not core.is_recording():
            return self.compute()
        with untracked():
            return self.compute()

    def _read_recorded(self) -> Any:
        bindings = filter(None, map(core.binding_of, self.variables))
        newest = max((binding.depth for binding in bindings), default=0)
        untouched = frozenset(
            marker.value
            for marker in markers(core.binding_of(core.RECORDING))
            if marker.depth > newest
        )
        with _bind(self.name, untouched):
            value = self.compute()
        for recording in untouched:
            recording.note(self, value)
        return value
