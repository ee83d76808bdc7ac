"""What a tracked getter returned or raised, in a form that cannot change and can be compared."""

from __future__ import annotations

from .._core import core
from .._core.shared.copies import Copy, NotCopyableError, copy_of, head_of, is_leaf
from .._core.shared.equality import SCALARS
from .._core.shared.keys import ByIdentity
from .._core.shared.layouts import Layout, all_parts, layout_of, no_parts
from .._core.shared.weak import handle_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Raised(tuple):  # type: ignore[type-arg]
    """The type of an exception, alone."""

    __slots__ = ()

    def _outlined(self, outline: object) -> Raised:
        return self

    def __repr__(self) -> str:
        return f"<raises {self[0].__name__}>"


class Incomparable:
    """Stands for an answer that cannot be compared, and so equals no other."""

    def __init__(self, description: str = "a value that cannot be compared") -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<{self.description}>"


class Kept(ByIdentity):
    """An answer that compares by identity and takes no weak reference."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(self.value)

    def _listed(self) -> object:
        return self.value

    def _outlined(self, outline: Callable[[Any], object]) -> object:
        return outline(self.value)


# In place of the latest answer, it asks for a copy that no other answer has.
UNSHARED = object()


def frozen(answer: object, latest: object = None) -> object:
    """Return `latest` if that still stands for `answer`. What cannot change stands for itself."""
    if id(type(answer)) in SCALARS or answer is latest or type(answer) is Raised:
        return answer
    try:
        if type(latest) is Copy and latest.matches(answer):
            return latest
        if not is_leaf(answer):
            if layout_of(type(answer)).is_iterator and not hasattr(answer, "fileno"):
                return Incomparable("an iterator")
            copy = copy_of(answer, _with_attributes, is_shared=latest is not UNSHARED)
            if not all(layout_of(row[0]).is_tuple for row in copy.rows):
                return copy
        core.hash_value(answer)
        return latest if core.same(answer, latest) else answer
    except NotCopyableError as error:
        return Incomparable(str(error))
    except Exception:
        return Incomparable(f"an unhashable {type(answer).__name__}")


def by_identity(answer: object, latest: object = None) -> object:
    """For `key=id`. The address alone would not do, since a later answer may be given it."""
    if id(type(answer)) in SCALARS:
        return answer
    if not type(answer).__weakrefoffset__:
        return latest if type(latest) is Kept and latest.value is answer else Kept(answer)
    if type(latest) is Copy and latest.matches(answer):
        return latest
    return copy_of(answer, lambda node, _: (handle_of(node), no_parts))


def _with_attributes(node: Any, layout: Layout) -> tuple[Any, Any]:
    """The rule for a getter's answer, all of which counts."""
    head = head_of(node, layout)
    if head is None and layout.container is None:
        if layout.is_opaque or not layout.has_attributes:
            raise NotCopyableError(f"an unhashable {type(node).__name__}")
    if layout.has_hidden_state:
        raise NotCopyableError(f"a {type(node).__name__}, whose state cannot be inspected")
    if layout.container is None and not layout.has_attributes:
        return head, no_parts
    return head, None if layout.is_plain else all_parts


def is_large(answer: object) -> bool:
    """Return whether a call that meets it again and again should look at it only once."""
    return (answer.size if type(answer) is Copy else type(answer) is tuple and len(answer)) > 64
