"""Looking into a key, and values that cannot be hashed."""

from __future__ import annotations

from .. import core
from .equality import TUPLE, comparison_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .weak import Dependents


def rows_of(key: core.Key) -> list[tuple[Any, Any, Any]]:
    """Return each source, its value, and the token that is compared in place of that."""
    return list(zip(key._sources, key._values, key._tokens, strict=True))


def note_contents(recording: core.Recording, source: Any, value: object) -> None:
    """A core calls this when `recording` first hears that `source` had a `value` with contents."""
    try:
        contents, _ = core.shared.contents, core.shared.polling
    except ImportError:  # Few programs need those, and so they are not loaded ahead of a finalizer.
        recording.mark_uncacheable("Python is shutting down")
    else:
        contents.note(recording, source, value)


class WeakHolder:
    """A value in a key. If it holds objects weakly, `dependents` go when one of those does."""

    dependents: Dependents | None = None


def tie(key: core.Key, dependent: object, cache: core.Cache | None = None) -> None:
    """Have an entry of `cache`, or a `WeakHolder`, go with any object that `key` holds weakly."""
    holders = {handle for source in key._sources for handle in getattr(source, "_handles", ())}
    holders.update([value for value in key._values if issubclass(type(value), WeakHolder)])
    for holder in holders:
        if holder.dependents is not None:
            holder.dependents.add(dependent, cache)


def are_same_tokens(a: object, b: object) -> bool:
    return a is b or (core.hash_value(a) == core.hash_value(b) and core.same(a, b))


def is_hashable(value: object) -> bool:
    try:
        core.hash_value(value)
    except Exception:
        return False
    return True


def token_for_unhashable(source: Any, token: object, error: Exception, is_strict: bool) -> object:
    """A `KeyBuilder` is strict, and raises. A cache compares the value by identity."""
    if not is_strict:
        return _by_identity(token)
    if not isinstance(error, TypeError):
        raise error
    remedy = "declare the variable with key=, a function that maps its values to hashable ones"
    if bound_by := getattr(source, "_bound_by", None):  # which a user cannot declare
        remedy = f"give {bound_by} a hashable value"
    raise TypeError(
        f"the value of {source.name!r} cannot be part of a cache key ({error}); {remedy}"
    ) from error


class ByIdentity:
    """Compares by the identity of `value`, which it keeps so that no other gets that address."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and self.value is other.value


def _by_identity(token: Any) -> object:
    if comparison_of(type(token)) == TUPLE:
        return ByIdentity(type(token)), *map(_by_identity, token)
    return token if is_hashable(token) else ByIdentity(token)
