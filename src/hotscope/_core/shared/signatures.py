"""The grammar of a signature: what a call's arguments hold, in preorder, as a flat list of tokens.

A token is a leaf, unless it is an `int`. Then it is a number, shifted left, with a kind in its
lowest bits:

    node = leaf
         | INT(value)
         | TUPLE(n) node * n  |  LIST(n) node * n  |  DICT(n) (node node) * n
         | FIELDS(number of a rule) type node * len(rule.readers)
         | ALIAS(i)                          the i-th array again

A signature is the tuple of positional arguments, and then the dict of keywords. For `f(x, axis=1)`:

    TUPLE(1) FIELDS(1) ndarray TUPLE(2) INT(8) INT(4) ... float32 DICT(1) "axis" INT(1)

csrc/cache/signature.c has the same numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

INT, TUPLE, LIST, DICT, FIELDS, ALIAS = range(6)
KIND_BITS = 3
MAX_DEPTH = 200
MAX_TOKENS = 4_000_000

# An attribute's name, or a function of the object. A missing attribute reads as `UNSET`.
Reader = str | Callable[[Any], Any]


class Rule(NamedTuple):
    """How the instances of a type are taken apart. Types share rules, so none refers to one."""

    # If so, it also counts which of them are one object.
    is_array: bool
    readers: tuple[Reader, ...]
    # How the native core may skip the first readers. True is for an exact `ndarray`'s shape,
    # strides, writeable, aligned and dtype. DLPack's capsule is for shape, strides and "device".
    shortcut: object
    # Of each field. One that starts with a dot, or is empty, is a step in a path.
    names: tuple[str, ...]
