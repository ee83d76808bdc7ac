"""Copies of mutable values, which show later whether a value is still the same.

A copy has a row for each container or object in the value, breadth first. A row has the class, a
*head*, a function that reads the parts, and the parts that it read. So

    settings = Settings(fonts=(fonts := ["serif"]), fallbacks=fonts, size=10)

becomes

    0   Settings   a weak reference to settings   "fonts", Link(1), "fallbacks", Link(1), "size", 10
    1   list       None                           "serif"

`matches` walks a value beside the rows. What is shared, or is part of a cycle, has one row. The
head says which object it must be: a weak reference if that goes by identity, a tuple with the
object if it goes by `==` or takes no weak reference, and None if the parts say all. So a copy holds
no container, and of the objects that compare by identity only those that it must.
"""

from __future__ import annotations

import _weakref
import functools

from .. import core
from .equality import SCALARS
from .keys import WeakHolder
from .layouts import all_parts, layout_of, no_parts
from .trees import tree_of
from .weak import Dependents, Handle, handle_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .layouts import Layout

    # Returns the head and the reader for an object's row. With no reader, `core.plain_parts` is it.
    Rule = Callable[[Any, Layout], tuple[Any, Callable[[Any], tuple[Any, ...]] | None]]

MAX_PARTS = 100_000


class NotCopyableError(Exception):
    """Its text describes the value, as in "an unhashable bytearray"."""


class Copy(core.CopyBase, WeakHolder):
    """Comes from `copy_of`, which returns one object for equal copies."""

    # A weak reference to the `Pin` of an object that stands for all which match.
    example: Callable[[], Any] = staticmethod(lambda: None)

    def __init__(self, rows: tuple[Any, ...]) -> None:
        super().__init__(rows)
        self.size = sum([len(row[3]) for row in rows])
        # It leaves out which objects there are, and hashes none that has attributes.
        self.hash_of_parts = hash(tuple([_hash_of_leaves(row[3]) for row in rows]))
        addresses = [row[1].address for row in rows if type(row[1]) is Handle]
        self._hash = hash((self.hash_of_parts, id(rows[0][0]), rows[0][2], *addresses))
        self.is_mutable = any(
            read is not no_parts and not layout_of(cls).is_frozen for cls, _, read, _ in rows
        )
        self.dependents = Dependents() if addresses else None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Copy and self._hash == other._hash and core.same(self.rows, other.rows)
        )

    def __repr__(self) -> str:
        return repr(tree_of(self, lambda part: part))

    def _listed(self) -> object:
        """Return what a key lists for it, which is the value itself if that cannot change."""
        return self if self.is_mutable else tree_of(self)

    def _outlined(self, outline: Callable[[Any], object]) -> object:
        return tree_of(self, outline)


def _hash_of_leaves(items: tuple[Any, ...]) -> int:
    try:
        return core.hash_value(items)
    except Exception:  # as for a weak reference to what is unhashable
        return len(items)


def is_leaf(value: Any) -> bool:
    """A tuple of numbers and strings is one too."""
    cls = type(value)
    if cls is tuple:
        return len(value) <= 64 and SCALARS.issuperset(map(id, map(type, value)))
    return id(cls) in SCALARS or layout_of(cls).is_leaf


def copy_of(value: object, rule: Rule, *, is_shared: bool = True) -> Copy:
    """Raises `NotCopyableError` if `rule` does, or if `value` is too large."""
    nodes, links, rows, size = [value], {id(value): core.Link(0)}, [], 0
    for node in nodes:
        head, read = rule(node, layout_of(type(node)))
        parts = core.plain_parts(node) if read is None else read(node)
        if (size := size + len(parts)) > MAX_PARTS:
            raise NotCopyableError(f"a {type(value).__name__} with over {MAX_PARTS:,} parts")
        if not SCALARS.issuperset(map(id, map(type, parts))):
            items = list(parts)
            for i, part in enumerate(parts):
                if not is_leaf(part):
                    if id(part) not in links:
                        links[id(part)] = core.Link(len(nodes))
                        nodes.append(part)
                    items[i] = links[id(part)]
            parts = tuple(items)
        rows.append((type(node), head, read, parts))
    return _shared(Copy(tuple(rows))) if is_shared else Copy(tuple(rows))


# By hash alone, so that the table keeps nothing alive.
_copies: dict[int, _weakref.ref[Copy]] = {}


def _shared(copy: Copy) -> Copy:
    number = hash(copy)
    if (reference := _copies.get(number)) and (known := reference()) is not None and known == copy:
        return known
    _copies[number] = _weakref.ref(copy, functools.partial(_copies.pop, number))
    for _, head, _, _ in copy.rows:
        if type(head) is Handle:
            head.dependents.add(copy)
    return copy


def with_handles(node: Any, layout: Layout) -> tuple[Any, Any]:
    """The rule for a variable's value. Of objects, only dataclasses count by their attributes."""
    if layout.is_dataclass or issubclass(layout.cls, (tuple, list, dict, set)):
        return head_of(node, layout), None if layout.is_plain else all_parts
    return head_of(node, layout) or _by_identity(node), no_parts


def head_of(node: Any, layout: Layout) -> object:
    """Return the head of the row for `node`, as it hashes and compares."""
    if layout.is_tuple or layout.container not in (None, tuple):
        return None
    if not layout.has_own_equality:
        return _by_identity(node)
    try:
        with core.computed_scope("untracked", None, None):  # It may call tracked getters.
            number = hash(node)
    except Exception:
        return None
    # A tensor's `==` compares its items, but its hash tells that it goes by identity.
    return _by_identity(node) if number in (id(node), object.__hash__(node)) else (node,)


def _by_identity(node: Any) -> object:
    return handle_of(node) if type(node).__weakrefoffset__ else (node,)
