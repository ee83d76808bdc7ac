"""A copy as nested tuples, which explanations show and digests encode."""

from __future__ import annotations

from .. import core
from . import UNSET
from .layouts import layout_of, no_parts
from .reasons import safe_repr
from .weak import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SHOWN_DEPTH, _SHOWN_PARTS = 5, 128


class Frozen(tuple):  # type: ignore[type-arg]
    """A container's type, then its items in order. Those of a dict are pairs."""

    __slots__ = ()

    def __repr__(self) -> str:
        cls, *items = self
        if issubclass(cls, dict):
            return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in items) + "}"
        if issubclass(cls, set):
            return "{" + repr(items)[1:-1] + "}" if items else "set()"
        return repr(tuple(items) if issubclass(cls, tuple) else items)


class Attributes:
    """Shows an object as it was."""

    def __init__(self, cls: type, values: dict[Any, object]) -> None:
        self.type_name, self.values = cls.__name__, values

    def __repr__(self) -> str:
        return f"{self.type_name}({', '.join(f'{k}={v!r}' for k, v in self.values.items())})"

    def _differences(self, other: Attributes) -> dict[Any, tuple[object, object]]:
        old, new = (self.values, other.values) if self.type_name == other.type_name else ({}, {})
        pairs = {name: (old.get(name, UNSET), new.get(name, UNSET)) for name in old | new}
        return {name: (a, b) for name, (a, b) in pairs.items() if safe_repr(a) != safe_repr(b)}


def tree_of(copy: core.CopyBase, show: Callable[[Any], object] | None = None) -> object:
    """Return all of `copy`, with objects as themselves, and `...` for what has none to give.

    With `show`, which maps each leaf, return the first levels, with the attributes of objects.
    """
    trees: dict[int, object] = {}
    leaf = show or (lambda part: part)

    def tree_at(index: int, depth: int) -> object:
        if show and (index in trees or depth == _SHOWN_DEPTH):
            return ...  # Each row is shown once, however many paths lead to it.
        if index not in trees:
            trees[index] = ...
            trees[index] = build(*copy.rows[index], depth + 1)
        return trees[index]

    def build(cls: Any, head: Any, read: object, items: tuple[Any, ...], depth: int) -> object:
        layout = layout_of(cls)
        if read is no_parts or not (show or (layout.container and head is None)):
            thing = head() if type(head) is Handle else head and head[0]
            return ... if thing is None else leaf(thing)
        if layout.container and layout.has_attributes:
            items = items[: len(items) - len(layout.slots) - bool(layout.dict_reader)]
        parts = [
            tree_at(item, depth) if type(item) is core.Link else leaf(item)
            for item in items[: _SHOWN_PARTS if show else None]
        ]
        if layout.container is None:
            if read is None:
                return Attributes(cls, dict(_pairs(parts)))
            values = dict(zip([slot.__name__ for slot in layout.slots], parts, strict=False))
            if layout.dict_reader and type(parts[-1]) is Frozen:
                values.update(parts[-1][1:])
            return Attributes(cls, values)
        if layout.is_tuple and Frozen not in map(type, parts) and not show:
            return tuple.__new__(cls, parts)
        return Frozen((cls, *(_pairs(parts) if issubclass(cls, dict) else parts)))

    return tree_at(0, 0)


def _pairs(parts: list[object]) -> list[tuple[object, object]]:
    return list(zip(parts[::2], parts[1::2], strict=True))
