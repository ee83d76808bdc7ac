"""Putting signatures into words, under the names of a function's parameters."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core import core
from .._core.shared import NO_ENTRY, signature_rules, stored
from .._core.shared.reasons import Explanation, brief
from .._core.shared.signatures import (
    ALIAS,
    DICT,
    FIELDS,
    INT,
    KIND_BITS,
    LIST,
    MAX_DEPTH,
    MAX_TOKENS,
)

_MOST_CHANGES = 5
_LONGEST_PATH = 200


class _Node(NamedTuple):
    path: str
    cls: type
    # By the step to each, such as "['x']" or ".weight". An array has its fields, such as "shape".
    children: dict[str, _Node] | None = None
    # Without children: a leaf, a tuple of leaves, or the words for an alias.
    value: object = None
    key: _Node | None = None  # in its dict


class _Words(str):
    __repr__ = str.__str__


class _EndOfTokens(Exception):
    """Its argument is the path that the next token would have been for."""


class _Parser:
    def __init__(self, tokens: list[Any]) -> None:
        self._remaining = iter(tokens)
        self._arrays: list[str] = []

    def take(self, path: str) -> Any:
        for token in self._remaining:
            return token
        raise _EndOfTokens(path)

    def node(self, path: str) -> _Node:
        if type(token := self.take(path)) is not int:
            return _Node(path, type(token), value=token)
        number, kind = divmod(token, 1 << KIND_BITS)
        if kind == INT:
            return _Node(path, int, value=number)
        if kind == ALIAS:
            return _Node(path, _Words, value=_Words(f"the same array as {self._arrays[number]}"))
        children = {}
        if kind == FIELDS:
            cls, rule = self.take(path), signature_rules[number]
            if rule.is_array:
                self._arrays.append(path)
            for name in rule.names:
                children[name] = self.node(f"{path}.{name}" if name[:1].isalpha() else path + name)
            return _Node(path, cls, children)
        for i in range(number):
            key = self.node(f"a key of {path}") if kind == DICT else None
            step = f"[{i if key is None else _shown(key)}]"
            step += f" (item {i})" * (step in children)  # Two keys may look alike.
            child = self.node(path + step)
            children[step] = child if key is None else child._replace(key=key)
        if kind in (DICT, LIST):
            return _Node(path, dict if kind == DICT else list, children)
        if all(child.children is None for child in children.values()):
            return _Node(path, tuple, value=tuple(child.value for child in children.values()))
        return _Node(path, tuple, children)


def _shown(node: _Node) -> str:
    if node.children is None:
        return brief(node.value)
    fields = [_shown(node.children[name]) for name in ("shape", "dtype") if name in node.children]
    return f"{node.cls.__name__}({', '.join(fields) or '...'})"


def _changes(old: _Node, new: _Node, label: str) -> Iterator[str]:
    """`label` is the path and a colon, and for a field of an array its name too."""
    if old.key is not None and new.key is not None:  # They look alike, and may yet differ.
        yield from _changes(old.key, new.key, f"{new.key.path}:")
    if old.children is None or new.children is None or old.cls is not new.cls:
        if old.children is not new.children or not core.same(old.value, new.value):
            before, after = _shown(old), _shown(new)
            if before == after and old.cls is not new.cls:
                before, after = (f"{n.cls.__module__}.{n.cls.__qualname__}" for n in (old, new))
            yield f"{label} {before} -> {after}{' (another object)' * (before == after)}"
        return
    yield from _changes_in(old.children, new.children, new.path)


def _changes_in(old: dict[str, _Node], new: dict[str, _Node], path: str) -> Iterator[str]:
    if old.keys() != new.keys():
        yield from (f"{node.path}: removed" for step, node in old.items() if step not in new)
        yield from (f"{node.path}: added" for step, node in new.items() if step not in old)
    elif list(old) != list(new):
        yield f"{path or 'the arguments'}: in another order"
    found: dict[str, list[str]] = {}
    for step, node in new.items():
        if step in old:
            label = f"{path}: {step}" if path and step[:1].isalpha() else f"{node.path}:"
            found[step] = list(_changes(old[step], node, label))
    if path and (found.get("shape") or found.get("dtype")):  # These follow from those.
        found["strides"] = found["aval"] = found["layout"] = []
    if path and found.get("layout"):
        found["strides"] = []
    for changes in found.values():
        yield from changes


@stored
class Parameters(NamedTuple):
    """What a cache with a `key` knows of its function."""

    names: tuple[str, ...] = ()
    others: str = "args"
    skipped: int = 0  # how many arguments the signature leaves out
    maxsize: int | None = None
    are_walked: bool = False  # The key is `signature_of` itself.

    def arguments(self, tokens: list[Any]) -> dict[str, _Node]:
        parser, arguments = _Parser(tokens), {}
        for i in range(self.skipped, self.skipped + (parser.take("") >> KIND_BITS)):
            name = self.names[i] if i < len(self.names) else f"{self.others}[{i - len(self.names)}]"
            arguments[name] = parser.node(name)
        for _ in range(parser.take("") >> KIND_BITS):
            name = str(parser.node("a keyword").value)
            arguments[name] = parser.node(name)
        return arguments

    def describe(self, signature: core.Signature) -> str:
        arguments = self.arguments(signature.tokens).items()
        return f"<signature of ({', '.join(f'{name}={_shown(node)}' for name, node in arguments)})>"

    def refusal(self, problem: str, tokens: list[Any], value: object) -> Exception:
        if problem == "size":
            return ValueError(f"the arguments have over {MAX_TOKENS:,} parts, too many for a key")
        if problem == "change":
            return RuntimeError("a list or dict changed size while signature_of was walking it")
        path = ""
        try:
            self.arguments(tokens)
        except _EndOfTokens as end:
            path = end.args[0][:_LONGEST_PATH] + "..." * (len(end.args[0]) > _LONGEST_PATH)
        name = type(value).__name__
        if problem == "cycle":
            return ValueError(f"the {name} at {path} contains itself, so it has no signature")
        if problem == "depth":
            return ValueError(f"the arguments nest more than {MAX_DEPTH} deep, at {path}")
        # Callers look for CPython's opening words, as they do without a key.
        return TypeError(
            f"unhashable type: {name!r}, at {path}; pass a hashable value, or call "
            f"signature_of.register({name}, function) with a function that returns the parts to "
            "compare"
        )

    def reason_for_miss(self, new: tuple[Any, ...], *recent: tuple[Any, ...]) -> object:
        """Each has a key last, which under `weak=True` follows the first argument's handle."""
        others = [old[-1] for old in recent if old[:-1] == new[:-1]]
        others = [key for key in others if type(key) is core.Signature]
        if type(new[-1]) is not core.Signature or not others:
            return NO_ENTRY
        # The only entry is about to make room.
        return _NewSignature(self, new[-1], others, keeps_others=self.maxsize == 1)


class _NewSignature(Explanation):
    """How a signature differs from the most similar of those that were used last."""

    def __init__(
        self, parameters: Parameters, new: core.Signature, others: list[Any], keeps_others: bool
    ) -> None:
        self._parameters = parameters
        self._references = [weakref.ref(signature) for signature in (new, *others)]
        self._kept = others if keeps_others else None

    def _closest(self) -> tuple[dict[str, _Node], dict[str, _Node], list[str]] | None:
        new, *others = (reference() for reference in self._references)
        if new is None:
            return None
        after = self._parameters.arguments(new.tokens)
        distinct = {id(other): other for other in others if other is not None and other != new}
        candidates = []
        for other in distinct.values():
            before = self._parameters.arguments(other.tokens)
            changes = list(_changes_in(before, after, ""))
            if not changes and other.tokens[0] != new.tokens[0]:
                changes = ["an argument moved between position and keyword"]
            candidates.append((before, after, changes or [NO_ENTRY]))
        return min(candidates, key=lambda candidate: len(candidate[2]), default=None)

    def name_sources(self) -> str:
        if (closest := self._closest()) is None:
            return NO_ENTRY
        before, after, _ = closest
        names = [
            name
            for name in before | after
            if name not in before.keys() & after.keys()
            or any(_changes(before[name], after[name], ""))
        ]
        return f"{', '.join(names) or 'the arguments'} changed"

    def describe(self) -> str:
        if (closest := self._closest()) is None:
            return NO_ENTRY
        changes = closest[2]
        if (left_out := len(changes) - _MOST_CHANGES) > 0:
            changes[_MOST_CHANGES:] = [f"and {left_out} more"]
        return ", ".join(changes)
