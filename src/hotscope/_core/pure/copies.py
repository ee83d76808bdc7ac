"""Whether a value still matches its copy. `shared/copies.py` makes copies, and draws one."""

from __future__ import annotations

import _weakref
import itertools
import operator
from collections.abc import Callable
from typing import Any, final

from .values import same

Row = tuple[type, Any, Callable[[Any], tuple[Any, ...]] | None, tuple[Any, ...]]


@final
class Link(int):
    """Stands for the part that the row with this index describes."""

    __slots__ = ()


class CopyBase:
    """The base of `Copy`."""

    def __init__(self, rows: tuple[Row, ...]) -> None:
        self.rows = rows

    def matches(self, value: Any, /) -> bool:
        """Return whether `value` is as the copied one was."""
        nodes = [value]
        for node, (cls, head, read, items) in zip(nodes, self.rows, strict=False):
            if type(node) is not cls or not (head is None or _is_head_of(head, node)):
                return False
            parts = plain_parts(node) if read is None else read(node)
            if len(parts) != len(items):
                return False
            differences = map(operator.is_not, parts, items)
            for part, item in itertools.compress(zip(parts, items, strict=True), differences):
                if type(item) is not Link:
                    if not same(part, item):
                        return False
                elif item == len(nodes):
                    nodes.append(part)
                elif nodes[item] is not part:
                    return False
        return True


def _is_head_of(head: Any, node: object) -> bool:
    return head() is node if isinstance(head, _weakref.ref) else same(head[0], node)


def plain_parts(node: Any, /) -> tuple[Any, ...]:
    """Return the items of a tuple or list, or the keys and values of a dict or `vars`, in turn."""
    if type(node) is tuple or type(node) is list:
        return tuple(node)
    pairs = dict.copy(node if type(node) is dict else vars(node)).items()
    return tuple(itertools.chain.from_iterable(pairs))


def may_have_contents(value: Any) -> bool:
    """Return whether `value` is a list, dict, set or dataclass, or a tuple that may hold one."""
    cls = type(value)
    if cls is bool or cls is str or cls is int or value is None:
        return False
    if issubclass(cls, tuple):
        return any(
            issubclass(type(item), tuple) or may_have_contents(item)
            for item in tuple.__iter__(value)
        )
    return issubclass(cls, (list, dict, set)) or hasattr(cls, "__dataclass_fields__")
