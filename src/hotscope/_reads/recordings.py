"""Works out which reads a call depends on.

A recording is bound like any value, once in each of a thread's two chains. A read counts for the
recordings that were bound after its answer was: for them, the answer came from outside. Snapshots
carry the binding along, so reads on other threads count by the same rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from hotscope._backend import core
from hotscope._common import exported, resolve

if TYPE_CHECKING:
    from hotscope._types import Binding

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
        return bind_listener("trace", self)

    def __enter__(self) -> None:
        core.count_recordings(1)
        self.active = True

    def __exit__(self, *exc_info: object) -> None:
        self.active = False
        core.count_recordings(-1)
        # Snapshots that were taken in the call keep this object alive.
        self.reads, self.effects = {}, {}


class Except(frozenset[Recording]):
    """Bound in place of a recording, it hides these ones beneath it."""


class DefaultsOnly(frozenset[Recording]):
    """Bound in place of a recording, it lets these ones hear of defaults that are read."""


def bind_listener(label: str, listener: Recording | Except | DefaultsOnly | None) -> core.Scope:
    """`None` hides all the recordings beneath it."""
    steps = (core.RECORDING, listener, False), (core.LOCAL_RECORDING, listener, False)
    return core.computed_scope(label, None, steps)


@exported
def untracked() -> core.Scope:
    """Return a scope, or decorator, whose reads count for no trace cache around it."""
    return bind_listener("untracked", None)


def _all_markers(marker: Binding | None) -> Iterator[Binding]:
    while marker is not None:
        yield marker
        marker = marker.shadowed


def markers(marker: Binding | None, past_untracked: bool = False) -> Iterator[Binding]:
    """Yield the bindings of the recordings that are listening, from `marker` down."""
    hidden: set[Recording] = set()
    while marker is not None and (past_untracked or marker.value is not None):
        if isinstance(marker.value, Recording):
            if marker.value.active and marker.value not in hidden:
                yield marker
        elif isinstance(marker.value, Except):
            hidden |= marker.value
        marker = marker.shadowed


def _outside_bindings(
    variable: core.Variable[Any], binding: Binding | None, past_untracked: bool = False
) -> Iterator[tuple[Recording, Binding | None]]:
    """Yield each recording that `variable` reaches, and its newest binding outside that one."""
    recorder = core.RECORDING if variable.propagate else core.LOCAL_RECORDING
    for marker in markers(core.binding_of(recorder), past_untracked):
        while binding is not None and binding.depth > marker.depth:
            if not binding.pushed:
                return
            binding = binding.shadowed
        yield marker.value, binding


def report_read(variable: core.Variable[Any], binding: Binding | None, default: object) -> None:
    if is_untracked():
        return
    told = set()
    for recording, outside in _outside_bindings(variable, binding):
        recording.note(variable, resolve(outside, default))
        told.add(recording)
    while binding is not None and binding.pushed:
        binding = binding.shadowed
    if binding is None:
        # The others' callers could not have bound this: a snapshot hides them, or the variable
        # stayed behind on their thread. But they do share the default.
        for recording in listening() - told:
            recording.note(default_of(variable), default)


def is_untracked() -> bool:
    innermost = core.binding_of(core.LOCAL_RECORDING)
    return innermost is not None and innermost.value is None


def top_marker(head: Binding | None) -> Binding | None:
    if head is None or not head.recorded:
        return None
    while head is not None and head.variable is not core.RECORDING:
        head = head.parent
    return head


def carried_from(marker: Binding | None) -> set[Recording]:
    """Return the recordings that hear anything from `marker` down."""
    found: set[Recording] = set()
    for link in _all_markers(marker):
        if link.value is None:
            break
        if isinstance(link.value, DefaultsOnly):
            found |= link.value
        elif isinstance(link.value, Recording):
            found.add(link.value)
    return {recording for recording in found if recording.active}


def listening() -> set[Recording]:
    """Return the recordings that this thread works for, be they beneath a snapshot."""
    if is_untracked():
        return set()
    found = carried_from(core.binding_of(core.RECORDING))
    if hidden_heads := core.heads()[1:]:
        found.update(*(carried_from(top_marker(head)) for head in hidden_heads))
        # A snapshot may stand between an untracked() and the recordings that it silences.
        own = [link.value for link in _all_markers(core.binding_of(core.LOCAL_RECORDING))]
        found.difference_update(own[own.index(None) :] if None in own else ())
    return found


def has_bindings_above(recording: Recording) -> bool:
    """Return whether this thread has bound anything since it bound `recording`."""
    with untracked():
        probes = core.binding_of(core.RECORDING), core.binding_of(core.LOCAL_RECORDING)
    return any(not (probe and probe.parent and probe.parent.value is recording) for probe in probes)


def replay_on_hits(stack: core.Variable[Any], effect: Effect) -> None:
    """Have cache hits call `effect`, which acts on the items that their callers put on `stack`."""
    for recording, _ in _outside_bindings(stack, core.binding_of(stack), past_untracked=True):
        recording.effects[effect] = None


class _DefaultOf:
    """A variable's default, as a source for keys."""

    variables = ()

    def __init__(self, variable: core.Variable[Any]) -> None:
        self.name = f"the default of {variable.name}"
        self._key = variable._key
        self.peek = variable._get_default

    def read(self) -> Any:
        default = self.peek()
        for recording in listening():
            recording.note(self, default)
        return default


_defaults: dict[core.Variable[Any], _DefaultOf] = {}


def default_of(variable: core.Variable[Any]) -> _DefaultOf:
    return _defaults.get(variable) or _defaults.setdefault(variable, _DefaultOf(variable))
