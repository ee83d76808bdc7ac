"""What a tracked getter returned or raised, in a form that cannot change and can be compared."""

from __future__ import annotations

from collections import OrderedDict

from .._core import core
from .._core.shared.equality import SCALARS, TUPLE, comparison_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Frozen(tuple):  # type: ignore[type-arg]
    """A container's type, then its items in order. Those of a dict are pairs."""

    __slots__ = ()

    def _outlined(self, outline: Callable[[Any], object]) -> Frozen:
        return Frozen((self[0], *map(outline, self[1:65])))

    def __repr__(self) -> str:
        cls, *items = self
        if issubclass(cls, dict):
            pairs = [item if type(item) is tuple else (item, ...) for item in items]
            return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in pairs) + "}"
        if issubclass(cls, set):
            return "{" + repr(items)[1:-1] + "}" if items else "set()"
        return repr(items if issubclass(cls, list) else tuple(items))


class Raised(tuple):  # type: ignore[type-arg]
    """The type of an exception, alone."""

    __slots__ = ()

    def _outlined(self, outline: object) -> Raised:
        return self

    def __repr__(self) -> str:
        return f"<raises {self[0].__name__}>"


class Unhashable:
    """Stands for an answer that cannot be compared, and so equals no other."""

    def __init__(self, answer: object) -> None:
        self.type_name = type(answer).__name__

    def __repr__(self) -> str:
        return f"<an unhashable {self.type_name}>"


def frozen(answer: object) -> object:
    if id(type(answer)) in SCALARS:
        return answer
    try:
        core.hash_value(copy := _copied(answer))
    except Exception:  # It may also contain itself.
        return Unhashable(answer)
    return copy


def _copied(value: Any) -> Any:
    """It reads through the base class, since a subclass's own methods may be tracked getters."""
    cls = type(value)
    if id(cls) in SCALARS:
        return value
    if issubclass(cls, list):
        items = list.copy(value)
        is_flat = SCALARS.issuperset(map(id, map(type, items)))  # as most are, and much quicker
        return Frozen((cls, *(items if is_flat else map(_copied, items))))
    if issubclass(cls, dict):
        pairs = OrderedDict.items(value) if issubclass(cls, OrderedDict) else dict.items(value)
        return Frozen((cls, *[(key, _copied(item)) for key, item in list(pairs)]))
    if issubclass(cls, set):
        return Frozen((cls, *set.__iter__(value)))
    if issubclass(cls, tuple) and comparison_of(cls) == TUPLE:
        copies = tuple(map(_copied, value))
        if any(copy is not item for copy, item in zip(copies, value, strict=True)):
            return Frozen((cls, *copies))
    return value
