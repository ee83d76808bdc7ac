"""Walking a call's arguments. `shared/signatures.py` has the grammar."""

from __future__ import annotations

from itertools import chain
from typing import Any, NoReturn, final

from .. import shared
from ..shared import UNSET, signature_rules
from ..shared.signatures import (
    ALIAS,
    DICT,
    FIELDS,
    INT,
    KIND_BITS,
    LIST,
    MAX_DEPTH,
    MAX_TOKENS,
    TUPLE,
)
from .values import SIMPLE, hash_value, same


@final
class Signature:
    """What `signature_of` returns."""

    __slots__ = ("__weakref__", "_hash", "_tokens")

    _hash: int
    _tokens: tuple[Any, ...]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a Signature comes from signature_of()")

    @property
    def tokens(self) -> list[Any]:
        return list(self._tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object, /) -> bool:
        if type(other) is not Signature:
            return NotImplemented
        return self._hash == other._hash and same(self._tokens, other._tokens)

    def __repr__(self) -> str:
        text: str = shared.hooks.signatures.describe(self)
        return text

    def __deepcopy__(self, memo: object, /) -> Signature:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle 'Signature' object")


class _Walk:
    def __init__(self, parameters: Any) -> None:
        self.parameters = parameters
        self.rule_number_of = shared.hooks.signatures.rule_number_of
        self.tokens: list[Any] = []
        self.hashes: list[int] = []  # of the tokens that are no numbers
        self.arrays: list[Any] = []
        self.positions: dict[int, int] = {}  # of each array, by its id
        self.ancestors: set[int] = set()

    def refuse(self, problem: str, value: object = None) -> NoReturn:
        raise shared.hooks.signatures.refusal(
            self.parameters, problem, self.tokens, value
        ) from None

    def add_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
        self.tokens.append(len(args) << KIND_BITS | TUPLE)
        for value in args:
            self.add(value)
        self.tokens.append(len(kwargs) << KIND_BITS | DICT)
        for name, value in kwargs.items():
            self.add(name)
            self.add(value)
        if len(self.tokens) > MAX_TOKENS:
            self.refuse("size")
        signature = object.__new__(Signature)
        signature._tokens = tuple(self.tokens)
        signature._hash = hash((*[t for t in self.tokens if type(t) is int], *self.hashes))
        return signature

    def add(self, value: Any) -> None:
        cls, tokens = type(value), self.tokens
        if cls is int:
            return tokens.append(value << KIND_BITS | INT)
        if id(value) in self.ancestors:
            self.refuse("cycle", value)
        is_builtin = cls is tuple or cls is list or cls is dict
        if not is_builtin:
            if id(cls) in SIMPLE or not (number := self.rule_number_of(cls)):
                return self.add_leaf(value)
            if (rule := signature_rules[number]).is_array:
                if (position := self.positions.get(id(value))) is not None:
                    return tokens.append(position << KIND_BITS | ALIAS)
                self.positions[id(value)] = len(self.arrays)
                self.arrays.append(value)

        if len(self.ancestors) == MAX_DEPTH:
            self.refuse("depth", value)
        if len(tokens) + (len(value) if is_builtin else 0) > MAX_TOKENS:
            self.refuse("size")
        self.ancestors.add(id(value))
        if is_builtin:
            items = value if cls is tuple else value.copy()
            kind = DICT if cls is dict else LIST if cls is list else TUPLE
            tokens.append(len(items) << KIND_BITS | kind)
            for item in chain.from_iterable(items.items()) if cls is dict else items:
                self.add(item)
            if len(value) != len(items):
                self.refuse("change")
        else:
            tokens += number << KIND_BITS | FIELDS, cls
            self.hashes.append(id(cls))
            for read in rule.readers:
                self.add(getattr(value, read, UNSET) if type(read) is str else read(value))
        self.ancestors.remove(id(value))
        return None

    def add_leaf(self, value: object) -> None:
        try:
            self.hashes.append(hash_value(value))
        except TypeError:
            self.refuse("unhashable", value)
        self.tokens.append(value)


def signature(
    args: tuple[Any, ...], kwargs: dict[str, Any], parameters: Any = None, /
) -> Signature:
    """`parameters` name the arguments in an error."""
    return _Walk(parameters).add_call(args, kwargs)


def signature_and_arrays(
    args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> tuple[Signature, list[Any]]:
    """Also return the distinct arrays, in order."""
    walk = _Walk(None)
    return walk.add_call(args, kwargs), walk.arrays


def note_new_rule() -> None:
    """Call once a type has another rule. Only the native core remembers them."""
