"""How values compare in keys: by identity, then by type and value, through tuples."""

from __future__ import annotations

from typing import Any

from hotscope._equality import PLAIN, TUPLE, are_matching_nans, have_same_signs, kind_of
from hotscope._identity import IdentityTable

_SIMPLE = frozenset(map(id, (str, int, bool, type(None))))
_kinds: IdentityTable[int] = IdentityTable()


def _kind_of(cls: type) -> int:
    kind = _kinds.get(cls)
    return _kinds.setdefault(cls, kind_of(cls)) if kind is None else kind


def hash_value(value: Any, /) -> int:
    """Return a hash that agrees with `same`."""
    if id(type(value)) in _SIMPLE:
        return hash(value)
    kind = TUPLE if type(value) is tuple else _kind_of(type(value))
    if kind == TUPLE:
        return hash(tuple(map(hash_value, value)))
    result = hash(value)
    # The hash of a NaN depends on its address.
    return 0 if kind != PLAIN and value != value else result


def same(a: Any, b: Any, /) -> bool:
    """Compare values whose hashes are equal. An `==` that has no answer means different."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    kind = TUPLE if type(a) is tuple else _kind_of(type(a))
    if kind == TUPLE:
        return len(a) == len(b) and all(map(same, a, b))
    try:
        if kind == PLAIN:
            return bool(a == b)
        return have_same_signs(a, b, kind) if a == b else are_matching_nans(a, b, kind)
    except Exception:
        return False
