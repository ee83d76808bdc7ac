"""Keys, and the selections of variables that they are made from."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, final

from hotscope._common import UNSET

from .memos import Memo
from .store import is_recording
from .values import hash_value, same
from .variables import Variable, named, read


class Key:
    """The base of `ContextKey`. `_tokens` is what is compared in place of `_values`."""

    __slots__ = ("__weakref__", "_equal_to", "_hash", "_sources", "_tokens", "_values")

    _sources: tuple[Any, ...]
    _values: tuple[Any, ...]
    _tokens: tuple[Any, ...]
    _hash: int
    _equal_to: weakref.ref[Key] | None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object, /) -> bool:
        if not isinstance(other, Key):
            return NotImplemented
        # A key is rebuilt after each scope, then compared with the stored one again and again.
        if self is other or (self._equal_to is not None and self._equal_to() is other):
            return True
        equal = (
            self._hash == other._hash
            and self._sources == other._sources
            and same(self._tokens, other._tokens)
        )
        if equal:
            self._equal_to, other._equal_to = weakref.ref(other), weakref.ref(self)
        return equal


@final
class Selection:
    """Makes keys of the class `key_class` from `sources`.

    A source is a variable, or any object with `_key`, `read()` and `peek()`, where only `read`
    tells recordings. A key is kept until one of `watched` changes, or not at all if that is None.
    `unhashable(source, token, error)` raises, or gives a token to use instead.
    """

    def __init__(
        self,
        sources: tuple[Any, ...],
        watched: tuple[Variable[Any], ...] | None,
        key_class: type[Key],
        unhashable: Callable[[Any, Any, Exception], Any],
    ) -> None:
        self.sources = sources
        self._memo = None if watched is None else Memo(watched)
        self._key_class = key_class
        self._unhashable = unhashable

    def read(self) -> Any:
        """Return the key in force, and tell recordings what it was made from."""
        return _build(self, report=True) if is_recording() else self.peek()

    def peek(self) -> Any:
        """Return the key in force, and tell nobody."""
        return _build(self) if self._memo is None else self._memo.get(lambda: _build(self))

    def key_of(self, values: tuple[Any, ...]) -> Any:
        """Return the key for one value per source."""
        tokens, hashes = [], []
        for source, value in zip(self.sources, values, strict=True):
            token = value if source._key is None or value is UNSET else source._key(value)
            try:
                hashes.append(hash_value(token))
            except Exception as error:
                token = self._unhashable(source, token, error)
                hashes.append(hash_value(token))
            tokens.append(token)
        key = object.__new__(self._key_class)
        key._sources, key._values, key._tokens = self.sources, values, tuple(tokens)
        key._hash, key._equal_to = hash(tuple(hashes)), None
        return key


def _build(selection: Selection, report: bool = False) -> Any:
    values = []
    for source in selection.sources:
        if isinstance(source, Variable):
            values.append(read(source, report))
        else:
            values.append(source.read() if report else source.peek())
    return selection.key_of(tuple(values))


class KeyBuilderBase:
    """The base of `KeyBuilder`."""

    __slots__ = ("_selection",)

    _selection: Selection

    def key(self) -> Any:
        """Return the `ContextKey` of the values in force on this thread."""
        return self._selection.read()


@final
class Derived:
    """A function of some variables, computed again only when one of them changes.

    While something is recording, `read_recorded()` stands in for it.
    """

    def __init__(
        self,
        variables: tuple[Variable[Any], ...],
        compute: Callable[[], Any],
        read_recorded: Callable[[], Any],
    ) -> None:
        self._memo = Memo(variables)
        self._compute = compute
        self._read_recorded = read_recorded

    def read(self) -> Any:
        return self._read_recorded() if is_recording() else self.peek()

    def peek(self) -> Any:
        return self._memo.get(self._compute)

    def as_function(self, module: str, name: str, doc: str) -> Callable[[], Any]:
        """Return `read` as a function of `module` with its own name and doc."""
        return named(lambda: self.read(), module, name, doc)
