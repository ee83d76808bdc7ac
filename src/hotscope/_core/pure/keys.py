"""Keys, and the selections of sources that they are made from."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, final

from .. import shared
from .audiences import is_recording, report
from .chain import StoredVariable
from .memos import Memo
from .values import same, token_of


class Key:
    """The base of `ContextKey`.

    `_tokens` is what is compared in place of `_values`. `_functions` are the key functions that
    made them, or empty if there were none.
    """

    __slots__ = (
        "__weakref__",
        "_equal_to",
        "_functions",
        "_hash",
        "_hashes",
        "_sources",
        "_tokens",
        "_values",
    )

    _sources: tuple[Any, ...]
    _values: tuple[Any, ...]
    _tokens: tuple[Any, ...]
    _functions: tuple[Any, ...]
    _hashes: tuple[int, ...]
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
            and len(self._functions) == len(other._functions)
            and all(map(operator.is_, self._functions, other._functions))
            and same(self._tokens, other._tokens)
        )
        if equal:
            self._equal_to, other._equal_to = weakref.ref(other), weakref.ref(self)
        return equal


@final
class Selection:
    """Makes `ContextKey`s from `sources`, and keeps one for each thread until they change.

    A `KeyBuilder`'s has a `membership`: a source whose value is the number of the builder's
    variables. It refuses unhashable values, which a cache's compares by identity.
    """

    def __init__(self, sources: tuple[Any, ...], membership: Any = None) -> None:
        self.sources = sources
        self._membership = membership
        # Taken now, since `hooks` may be emptied at shutdown before a finalizer asks for a key.
        self._key_class: type[Key] = shared.hooks.ContextKey
        self.is_polled = any(source._is_polled for source in sources)
        self.is_variables = all(isinstance(source, StoredVariable) for source in sources)
        self._memo = None if self.is_polled else Memo(tuple(v for s in sources for v in s._watched))

    def read(self) -> Any:
        """Return the key in force, and tell recordings what it was made from."""
        if not is_recording():
            return self.peek()
        if self._membership is not None:
            report(self._membership, len(self.sources), self._membership.made_at)
        return self.key_of(tuple([source._read() for source in self.sources]))

    def peek(self) -> Any:
        """Return the key in force, and tell nobody."""
        return _build(self) if self._memo is None else self._memo.get(lambda: _build(self))

    def holds(self, key: Key, /) -> bool:
        """Return whether `key`, one of its own, is in force. False may mean that it cannot tell."""
        return key == key_in_force(self)

    def key_of(self, values: tuple[Any, ...]) -> Any:
        """Return the key for one value per source."""
        functions = tuple([source._key for source in self.sources])
        is_strict = self._membership is not None
        tokens, hashes = [], []
        for source, function, value in zip(self.sources, functions, values, strict=True):
            token, token_hash = token_of(source, function, value, is_strict)
            tokens.append(token)
            hashes.append(token_hash)
        key = object.__new__(self._key_class)
        key._sources, key._values, key._tokens = self.sources, values, tuple(tokens)
        key._functions = () if functions.count(None) == len(functions) else functions
        key._hashes = tuple(hashes)
        key._hash, key._equal_to = hash(key._hashes), None
        return key


def key_in_force(selection: Selection) -> Key | None:
    """None if a key function or an external raises. The call may not even read that this time."""
    try:
        key: Key = selection.peek()
    except Exception:
        return None
    return key


def _build(selection: Selection) -> Any:
    return selection.key_of(tuple([source._peek() for source in selection.sources]))


_shared: weakref.WeakValueDictionary[tuple[Any, ...], Selection] = weakref.WeakValueDictionary()


def selection_of(sources: tuple[Any, ...]) -> Selection:
    """Return the selection that caches share for calls which read `sources` in this order."""
    addresses = tuple(map(id, sources))  # The table must not keep a source alive through a cycle.
    return _shared.get(addresses) or _shared.setdefault(addresses, Selection(sources))


def note_new_key_function() -> None:
    """Say that a source other than a variable has another `_key`. Here none is remembered."""


@shared.stored
class KeyBuilderBase:
    """The base of `KeyBuilder`."""

    __slots__ = ("_selection",)

    # None until `_select`, which a subclass supplies, has made it.
    _selection: Selection | None
    _select: Callable[[], Selection]

    def key(self) -> Any:
        """Return a `ContextKey` of the variables' current values.

        Raises `TypeError` if a value is unhashable, after its variable's `key` function, if any,
        has been applied.
        """
        return (self._selection or self._select()).read()
