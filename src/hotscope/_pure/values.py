"""How values compare in keys: by identity, then by type and value, through tuples."""

from __future__ import annotations

from typing import Any

from hotscope._equality import compares_as_tuple, hash_floating, is_floating, same_floating

_SIMPLE = frozenset({str, int, bool, type(None)})


def hash_value(value: Any, /) -> int:
    """Return a hash that agrees with `same`."""
    if type(value) in _SIMPLE:
        return hash(value)
    if compares_as_tuple(value):
        return hash(tuple(map(hash_value, value)))
    return hash_floating(value) if is_floating(value) else hash(value)


def same(a: Any, b: Any, /) -> bool:
    """Compare values whose hashes are equal. An `==` that has no answer means different."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if compares_as_tuple(a):
        return len(a) == len(b) and all(map(same, a, b))
    try:
        if type(a) not in _SIMPLE and is_floating(a):
            return same_floating(a, b)
        return bool(a == b)
    except Exception:
        return False
