"""Setting a variable without a scope. csrc/set.h draws where a set goes."""

from __future__ import annotations

from typing import Any

from hotscope._common import UNSET, origin_of_set, upward

from .audiences import running_part, spoil_all
from .chains import StoredSnapshot, StoredVariable
from .store import BOTTOM, Entry, current_thread


def assign_all(values: dict[Any, Any], /) -> None:
    """Set each variable to its value, unchecked, or reset it if that is UNSET. All or none."""
    if in_context := {v: value for v, value in values.items() if v._is_contexts}:
        upward.assign_in_context(in_context)
        values = {v: value for v, value in values.items() if v not in in_context}
    if values:
        _assign_on_thread(values)


def _assign_on_thread(values: dict[Any, Any]) -> None:
    thread = current_thread()
    while True:
        keep = top = thread.top
        # The entries above `keep`, newest first. There are more of them as boundaries lie deeper.
        above: list[Entry] = []
        for variable, value in values.items():
            depth = place = 0
            while True:
                if depth == len(above):
                    if keep is BOTTOM or _is_boundary(keep.entry, variable):
                        break
                    above.append(keep.entry)
                    keep = keep.below
                entry = above[depth]
                if _is_boundary(entry, variable):
                    break
                if entry.is_set and entry.steps[0][0] is variable:
                    del above[depth]
                    break
                depth += 1
                if not entry.is_set:
                    place = depth
                    _spoil(entry)
            if value is not UNSET:
                above.insert(place, _entry_of_set(variable, value))
        if thread.change(top, keep, reversed(above)):
            return


def _is_boundary(entry: Entry, variable: StoredVariable) -> bool:
    steps = entry.steps
    if isinstance(steps, StoredSnapshot):
        return variable._propagate
    if entry.is_set or not isinstance(steps, tuple):
        return False
    return entry.is_floor or any(
        subject is variable or (pushed is None and subject == variable._group)
        for subject, _, pushed in steps
    )


def _spoil(entry: Entry) -> None:
    """A hit on a call that is inside the variable's boundary would skip the assignment."""
    if entry.is_recording:
        entry.steps.spoil()
    elif isinstance(entry.steps, StoredSnapshot):
        spoil_all(running_part(entry.steps._audience))


def _entry_of_set(variable: StoredVariable, value: Any) -> Entry:
    entry = Entry()
    entry.steps, entry.is_set, entry.origin = ((variable, value, False),), True, origin_of_set()
    return entry
