"""Telling which arguments of tracked getters a call has made for itself.

In `Options().get("size", {})`, nothing holds the object or the dict once the call has ended. An
entry must keep them, to ask again, and the next miss makes others that mean the same. But an object
that the program holds may change, and must be free to go. So the arguments are pinned while the
call runs, and then their references are counted as the garbage collector does. Each *temporary*,
which only its pin holds, is replaced by the first one that had the same contents.
"""

from __future__ import annotations

import _weakref
import sys

from .._core import core
from .._core.shared import SHARED
from .._core.shared.copies import Copy, copy_of, is_leaf
from .._core.shared.layouts import all_parts, layout_of, no_parts
from .._core.shared.recordings import listening
from .._core.shared.weak import Handle, Pin, pin_of, pins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._core.shared.layouts import Layout

# How far the search goes from each argument. What lies beyond counts as the program's.
_MAX_PARTS = 256


def keep_until_the_end(pin: Pin) -> None:
    """Of each call around this point, any of which may have made the object."""
    for recording in listening(SHARED):
        if pin in recording.notes.pins:
            break
        recording.notes.settle_pins = settle
        recording.notes.pins[pin] = None


def settle(
    recording: core.Recording, values: dict[Any, Any], note_other_answer: Callable[..., None]
) -> dict[Any, Any]:
    """Return `values`, with the sources in the form that an entry keeps."""
    notes = recording.notes
    notes.large.clear()
    unknown = [pin for pin in list(notes.pins) if pin.contents is None]
    temporary = _addresses_of_temporaries(unknown)
    for pin in unknown:
        if id(pin.thing) in temporary:
            _find_stand_in(pin, temporary)
    settled: dict[Any, Any] = {}
    for source, value in values.items():
        lasting = source._settled(recording) if hasattr(source, "_getter") else source
        if not core.same(settled.setdefault(lasting, value), value):
            note_other_answer(recording, lasting, settled[lasting], value)
    # What outlives an inner call may still be a temporary of the one around it.
    if not recording.outer and recording.why_uncacheable is None:
        for pin in unknown:
            pin.is_lasting = pin.contents is None
            if (handle := Handle.by_address.get(id(pin.thing))) is not None:
                handle.is_lasting = pin.is_lasting
    return settled


def _find_stand_in(pin: Pin, temporary: set[int]) -> None:
    def rule(node: Any, layout: Layout) -> tuple[Any, Any]:
        if id(node) in temporary and not layout.is_opaque:
            return None, all_parts
        return (pin_of(node),), no_parts

    try:
        adopt(pin, copy_of(pin.thing, rule))
    except Exception:  # It is too large to compare, and so stands for itself.
        pin.contents = True


def adopt(pin: Pin, contents: Copy) -> Pin:
    """Return the pin that stands for all objects with these contents, which may be this one."""
    pin.contents = contents
    if (earlier := contents.example()) is None:
        contents.example = _weakref.ref(pin)
    elif earlier is not pin:
        pin.stand_in = earlier
    return pin.stand_in or pin


def _addresses_of_temporaries(roots: list[Pin]) -> set[int]:
    nodes, edges = _graph_from(roots)
    # Nothing else holds the last, so its count is that of our own references, on any interpreter.
    nodes.append(object())
    *counts, ours = map(sys.getrefcount, nodes)
    for i, address in enumerate(map(id, nodes[:-1])):
        counts[i] -= ours + (address in pins)
        for target in edges[i]:
            counts[target] -= 1
    held = [i for i, count in enumerate(counts) if count > 0]
    temporary = set(range(len(counts))).difference(held)
    for i in held:
        held += temporary.intersection(edges[i])
        temporary.difference_update(edges[i])
    return {id(nodes[i]) for i in temporary}


def _graph_from(roots: list[Pin]) -> tuple[list[Any], list[list[int]]]:
    """Return the objects near `roots`, and for each the places of those that it refers to."""
    nodes = [pin.thing for pin in roots]
    places = {id(node): i for i, node in enumerate(nodes)}
    edges: list[list[int]] = []
    budget = _MAX_PARTS * len(roots)
    for node in nodes:
        edges.append([])
        container: Any = layout_of(type(node)).container
        if budget < 0 or (hasattr(container, "__len__") and container.__len__(node) > _MAX_PARTS):
            continue
        parts = all_parts(node)
        budget -= len(parts)
        for part in parts:
            if not is_leaf(part):
                if places.setdefault(id(part), len(nodes)) == len(nodes):
                    nodes.append(part)
                edges[-1].append(places[id(part)])
    return nodes, edges
