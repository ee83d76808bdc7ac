"""Where a set goes among the entries of a context, or of a thread of the pure core.

csrc/store/set.h draws it, and has the same rule for a thread of the native core.
"""

from __future__ import annotations

from .. import core
from .recordings import mark_uncacheable_for_set

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any


def with_sets(newest_first: Iterator[Any], sets: Mapping[Any, Any]) -> tuple[int, list[Any]]:
    """Put in each variable's set entry, in place of its old one. None only takes that out.

    Return how many of the newest entries go, and those that take their place, oldest first. It
    looks no further down than the deepest boundary.
    """
    entries: list[Any] = []
    taken = untouched = 0  # The latter counts the oldest of `entries`.
    for variable, new in sets.items():
        depth = place = 0
        while True:
            if depth == len(entries):
                if (older := next(newest_first, None)) is None:
                    break
                entries.append(older)
                taken, untouched = taken + 1, untouched + 1
            entry = entries[depth]
            if entry.is_set and entry.steps[0][0] is variable:
                del entries[depth]
                break
            if not entry.is_set:
                if _is_boundary(entry, variable):
                    break
                _mark_uncacheable(entry.steps, variable)
                place = depth + 1
            depth += 1
        untouched = min(untouched, len(entries) - depth)
        if new is not None:
            entries.insert(place, new)
    return taken - untouched, entries[: len(entries) - untouched][::-1]


def has_boundary(entries: Iterator[Any], variable: Any) -> bool:
    return any(_is_boundary(entry, variable) for entry in entries)


def _is_boundary(entry: Any, variable: Any) -> bool:
    if not isinstance(entry.steps, tuple):
        return bool(is_snapshot(entry.steps) and variable.propagate)
    if entry.is_marker:
        return not (entry.is_test and variable._sets_globally)
    return any(
        step[0] is variable
        if type(step) is tuple
        else type(step) is core.Boundary and step.group == variable._group
        for step in entry.steps
    )


def is_snapshot(steps: object) -> bool:
    return not (steps is None or isinstance(steps, (tuple, core.Recording, core.Boundary)))


def _mark_uncacheable(steps: Any, variable: Any) -> None:
    if isinstance(steps, core.Recording) or is_snapshot(steps):
        mark_uncacheable_for_set(steps, variable)
