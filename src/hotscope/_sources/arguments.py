"""How a tracked read holds its arguments, so as to ask the getter again.

What cannot change counts by value, and all else by identity: through a `Handle`, or a `Pin` where
there can be no weak reference. Once the call has ended, an object that only we hold counts by its
contents, as `temporaries.py` explains.
"""

from __future__ import annotations

from .._core.shared import SHARED
from .._core.shared.copies import Copy, NotCopyableError, copy_of, is_leaf, with_handles
from .._core.shared.layouts import layout_of, no_parts
from .._core.shared.recordings import listening
from .._core.shared.weak import Handle, Pin, handle_of, pin_of
from .answers import is_large
from .temporaries import adopt, keep_until_the_end

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Container(tuple[Pin, Copy]):
    """A container and its contents at the read, since the call may go on to change it."""

    __slots__ = ()


class IteratorError(Exception):
    """The getter has used the argument up, and cannot be asked again."""


def held(argument: Any, is_self: bool = False) -> object:
    cls = type(argument)
    if cls is str or cls is int or argument is None:
        return argument
    handle = Handle.by_address.get(id(argument))
    if handle is not None and handle.is_lasting and handle() is argument:
        return handle
    if is_leaf(argument):
        return argument
    layout, pin = layout_of(cls), pin_of(argument)
    if layout.is_iterator and not is_self:
        raise IteratorError
    if pin.contents is not None:
        return pin.stand_in or pin
    holder = handle_of(argument) if cls.__weakrefoffset__ else pin
    if holder.is_lasting:
        return holder
    copy = None
    if layout.is_tuple or (not is_self and (layout.container or layout.is_frozen)):
        copy = _copy_of(argument)
        if copy is not None and _is_value(copy):
            is_nested_tuple = all(layout_of(row[0]).is_tuple for row in copy.rows)
            return argument if is_nested_tuple else adopt(pin, copy)
    keep_until_the_end(pin)
    return Container((pin, copy)) if copy is not None and copy.is_mutable else holder


def _copy_of(container: object) -> Copy | None:
    large: dict[object, tuple[object, Copy | None]]
    large = next((recording.notes.large for recording in listening(SHARED)), {})
    if (known := large.get(id(container))) is not None:
        return known[1]
    try:
        copy = copy_of(container, with_handles)
    except NotCopyableError:
        copy = None
    if copy is not None and any(layout_of(row[0]).is_iterator for row in copy.rows):
        raise IteratorError
    if copy is None or is_large(copy):
        large[id(container)] = container, copy
    return copy


def _is_value(copy: Copy) -> bool:
    return all(
        issubclass(cls, type) if read is no_parts else layout_of(cls).is_frozen
        for cls, _, read, _ in copy.rows
    )


def given(holder: Any) -> Any:
    """Return the argument, or None if it is gone."""
    cls = type(holder)
    return holder() if cls is Handle or cls is Pin else holder[0]() if cls is Container else holder


def settled(holder: Any) -> object:
    """Return how an entry holds the argument, or the same `Container` if there is no way."""
    if type(holder) is Container:
        pin, copy = holder
        if not copy.matches(pin.thing):
            return _as_it_was(copy) if pin.contents is not None and _is_flat(copy) else holder
    elif type(holder) is Pin or (type(holder) is Handle and holder() is not None):
        pin = pin_of(holder())
    else:
        return holder
    if pin.contents is not None:
        return pin.stand_in or pin
    return handle_of(pin.thing) if type(pin.thing).__weakrefoffset__ else pin


def _is_flat(copy: Copy) -> bool:
    return len(copy.rows) == 1 and copy.rows[0][0] in (list, set, dict) and not is_large(copy)


def _as_it_was(copy: Copy) -> Pin:
    cls, _, _, items = copy.rows[0]
    rebuilt = dict(zip(items[::2], items[1::2], strict=True)) if cls is dict else cls(items)
    return adopt(pin_of(rebuilt), copy)
