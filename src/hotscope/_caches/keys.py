"""Cache keys."""

from __future__ import annotations

from hotscope._backend import core
from hotscope._common import upward
from hotscope._equality import TUPLE, kind_of
from hotscope._variables import UNSET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from hotscope._reads.sources import Source


class ContextKey(core.Key):
    """The values that some variables had. Hashable, and equal to keys of the same values."""

    __slots__ = ("_digest",)
    __module__ = "hotscope"

    _digest: str

    def __new__(cls) -> ContextKey:
        raise TypeError("a ContextKey comes from KeyBuilder.key()")

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable. One that had no value gives `UNSET`."""
        return tuple((s.name, value) for s, value in zip(self._sources, self._values, strict=True))

    def diff(self, old: ContextKey) -> dict[str, tuple[Any, Any]]:
        """Map the name of each variable that differs to its value in `old` and in this key.

        Raises `TypeError` unless `old` is a `ContextKey`.
        """
        if not isinstance(old, ContextKey):
            raise TypeError(f"a ContextKey can be compared with another, not with {old!r}")
        before, after = old._by_name(), self._by_name()
        changes = {}
        for name in after | before:
            old_value, a = before.get(name, (UNSET, UNSET))
            new_value, b = after.get(name, (UNSET, UNSET))
            if not are_same_tokens(a, b):
                changes[name] = old_value, new_value
        return changes

    def digest(self) -> str:
        """Return 64 hex digits that stand for these values in any process, and in later releases.

        The order of the variables does not count. A value of a type that digests do not cover,
        after its variable's `key` function, is a `TypeError`.
        """
        try:
            return self._digest
        except AttributeError:
            pairs = list(zip(self._sources, self._values, self._tokens, strict=True))
        # An address means nothing in another process, so under `key=id` the value must do.
        digest: str = upward.digest_of(
            (source.name, value if getattr(source, "_declared_key", source._key) is id else token)
            for source, value, token in pairs
        )
        self._digest = digest
        return digest

    def _by_name(self) -> dict[str, tuple[Any, Any]]:
        pairs = zip(self.items(), self._tokens, strict=True)
        return {name: (value, token) for (name, value), token in pairs}

    def __repr__(self) -> str:
        return f"<ContextKey {dict(self.items())!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ContextKey means nothing in another process; pickle its items()")


def are_same_tokens(a: object, b: object) -> bool:
    return a is b or (core.hash_value(a) == core.hash_value(b) and core.same(a, b))


def token_for_unhashable(
    source: Source, token: object, error: Exception, is_strict: bool
) -> object:
    """A `KeyBuilder` is strict, and raises. A cache compares the value by identity."""
    if not is_strict:
        return _by_identity(token)
    if not isinstance(error, TypeError):
        raise error
    raise TypeError(
        f"the value of {source.name!r} cannot be part of a key ({error}); "
        "declare the variable with key= to say what to compare"
    ) from error


class _ByIdentity:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.value is other.value


def _by_identity(token: Any) -> object:
    if kind_of(type(token)) == TUPLE:
        return _ByIdentity(type(token)), *map(_by_identity, token)
    try:
        core.hash_value(token)
    except Exception:
        return _ByIdentity(token)
    return token
