"""Setting a variable without a scope. csrc/store/set.h draws where a set goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import shared
from ..shared import UNSET, origin_of_set
from .chain import StoredSnapshot, StoredVariable
from .frames import is_bound_in_context, is_in_request
from .store import BOTTOM, Entry, ThreadFrame, current_thread


def assign_all(values: dict[Any, Any], /) -> None:
    """Set each variable to its value, unchecked, or reset it if that is UNSET. All or none."""
    if in_context := {v: value for v, value in values.items() if _sets_in_context(v, value)}:
        shared.context_edits.assign_in_context(in_context)
        values = {v: value for v, value in values.items() if v not in in_context}
    if values:
        _assign_on_thread(values)


def _sets_in_context(variable: StoredVariable, value: Any) -> bool:
    if variable._is_context_owned or is_bound_in_context(variable):
        return True
    is_requests = variable._is_unowned and is_in_request()
    return is_requests and shared.requests.takes_set(variable, value is UNSET)


def _assign_on_thread(values: dict[Any, Any]) -> None:
    thread = current_thread()
    sets = {v: None if value is UNSET else _entry_of_set(v, value) for v, value in values.items()}
    while True:
        keep = top = thread.top
        count, entries = shared.sets.with_sets(_entries_from(top), sets)
        for _ in range(count):
            keep = keep.below
        if thread.change(top, keep, entries):
            return


def has_boundary_on_thread(variable: Any, /) -> bool:
    return bool(shared.sets.has_boundary(_entries_from(current_thread().top), variable))


def markers_on_thread() -> tuple[bool, bool]:
    """Return whether a layer other than a test's is in force here, and whether a snapshot is."""
    entries = list(_entries_from(current_thread().top))
    has_layer = any(entry.is_marker and not entry.is_test for entry in entries)
    return has_layer, any(isinstance(entry.steps, StoredSnapshot) for entry in entries)


def _entries_from(frame: ThreadFrame) -> Iterator[Entry]:
    while frame is not BOTTOM:
        yield frame.entry
        frame = frame.below


def _entry_of_set(variable: StoredVariable, value: Any) -> Entry:
    entry = Entry()
    entry.steps, entry.is_set, entry.origin = ((variable, value, False),), True, origin_of_set()
    return entry
