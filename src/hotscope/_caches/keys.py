"""Cache keys."""

from __future__ import annotations

from hotscope._backend import core
from hotscope._common import upward
from hotscope._equality import TUPLE, kind_of
from hotscope._locks import RenewedLock
from hotscope._reads.sources import SharedSource
from hotscope._variables import UNSET, with_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

    from hotscope._config import Config
    from hotscope._reads.externals import External
    from hotscope._reads.sources import Source
    from hotscope._variables import Var

_adding = RenewedLock()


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
            names = [source.name for source in self._sources]
        digest: str = upward.digest_of(zip(names, self._tokens, strict=True))
        self._digest = digest
        return digest

    def _by_name(self) -> dict[str, tuple[Any, Any]]:
        pairs = zip(self.items(), self._tokens, strict=True)
        return {name: (value, token) for (name, value), token in pairs}

    def __repr__(self) -> str:
        return f"<ContextKey {dict(self.items())!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ContextKey means nothing in another process; pickle its items()")


class MembershipSource(SharedSource):
    """How many variables a `KeyBuilder` has."""


class KeyBuilder(core.KeyBuilderBase):
    """Makes `ContextKey`s from the values of `variables`, for a cache of your own.

    A `Config` stands for its options. All else but variables and `External`s is a `TypeError`.
    """

    __slots__ = ("__weakref__", "_origin", "_size")
    __module__ = "hotscope"

    def __init__(self, *variables: Var[Any] | Config | External[Any]) -> None:
        unique = _unique(variables)
        # A call that has used this builder depends on what `add` does to it.
        self._size = size = [len(unique)]
        self._origin = MembershipSource(
            "the number of variables in a KeyBuilder", lambda: size[0], core.tick()
        )
        self._selection = core.Selection(unique, self._origin)

    def add(self, variable: Var[Any] | Config | External[Any]) -> None:
        """Include `variable` in later keys, if it is not in them yet.

        Raises `TypeError` unless it is a variable, a `Config` or an `External`.
        """
        with _adding.current:
            unique = _unique((*self._selection.sources, variable))
            if len(unique) != self._size[0]:
                self._selection, self._size[0] = core.Selection(unique, self._origin), len(unique)
                core.note_shared_change()

    def __repr__(self) -> str:
        return f"<KeyBuilder of {[variable.name for variable in self._selection.sources]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyBuilder, self._selection.sources

    if TYPE_CHECKING:

        def key(self) -> ContextKey: ...


core.own_methods(KeyBuilder, "key")


def _unique(things: Iterable[Var[Any] | Config | External[Any]]) -> tuple[Any, ...]:
    variables = with_options(things)
    for variable in variables:
        is_ours = isinstance(variable, core.Variable)
        if not (is_ours or isinstance(variable, upward.External)):
            raise TypeError(f"a key is made from variables, not from {variable!r}")
    return tuple(dict.fromkeys(variables))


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
