"""Looking into a chain of bindings, and making one."""

from __future__ import annotations

from .. import core
from . import ON_THREAD, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .types import Binding, Steps


def visible_bindings(head: Binding | None) -> list[Binding]:
    """Return the bindings that a read can reach, oldest first."""
    settled, visible = set(), []
    while head is not None:
        if head.variable not in settled:
            visible.append(head)
            if not head.pushed:
                settled.add(head.variable)
        head = head.parent
    return visible[::-1]


def visible_values(head: Binding | None) -> dict[core.Variable[Any], Any]:
    newest = {binding.variable: binding for binding in visible_bindings(head)}
    return {v: resolve(binding, v._get_default()) for v, binding in newest.items()}


def bindings_of(snapshot: core.Snapshot) -> Steps:
    """Return the steps that would bind what a read can reach in `snapshot`."""
    bindings = *visible_bindings(snapshot._head), *visible_bindings(snapshot._context_head)
    return tuple((binding.variable, binding.value, binding.pushed) for binding in bindings)


def values_of(snapshot: core.Snapshot) -> dict[core.Variable[Any], Any]:
    values = visible_values(snapshot._head)
    in_context = {binding.variable: binding for binding in visible_bindings(snapshot._context_head)}
    for variable, binding in in_context.items():
        values[variable] = resolve(binding, values.get(variable, variable._get_default()))
    return values


def from_steps(steps: Steps, in_context: Steps = ()) -> core.Snapshot:
    """A variable with no owner is bound on the thread by `steps`, and as by a request otherwise."""

    def build() -> core.Snapshot:
        with core.computed_scope(ON_THREAD, None, steps):
            entry, context = core.ContextEntry(in_context), core.current_context()
            while in_context:
                top = core.frame_to_build_on(context)
                if core.commit_frame(top, core.frame_over(top, entry, context)):
                    break
            return core.snapshot()

    return core.EMPTY_SNAPSHOT.run(build)


def compact_snapshot(taken: core.Snapshot) -> core.Snapshot:
    """Drop shadowed bindings, which pile up when tasks start tasks from inside scopes."""
    return from_steps(bindings_of(taken))


def report_to_recordings(snapshot: core.Snapshot, report: Callable[[], object]) -> None:
    """Run `report` under this thread's recordings, and those that `snapshot` was taken in."""
    if snapshot._audience or core.is_recording():
        snapshot.run(report)
