"""How values compare in keys: by identity, then by type and value, through tuples."""

from __future__ import annotations

from typing import Any

from .. import shared
from ..shared import UNSET
from ..shared.equality import PLAIN, TUPLE, are_matching_nans, comparison_of, have_same_signs
from ..shared.identity import IdentityTable

SIMPLE = frozenset(map(id, (str, int, bool, type(None))))
_comparisons: IdentityTable[int] = IdentityTable()


def _comparison_of(cls: type) -> int:
    comparison = _comparisons.get(cls)
    return _comparisons.setdefault(cls, comparison_of(cls)) if comparison is None else comparison


def hash_value(value: Any, /) -> int:
    """Return a hash that agrees with `same`."""
    if id(type(value)) in SIMPLE:
        return hash(value)
    comparison = TUPLE if type(value) is tuple else _comparison_of(type(value))
    if comparison == TUPLE:
        return hash(tuple(map(hash_value, value)))
    result = hash(value)
    # The hash of a NaN depends on its address.
    return 0 if comparison != PLAIN and value != value else result


def same(a: Any, b: Any, /) -> bool:
    """Compare values whose hashes are equal. An `==` that has no answer means different."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    comparison = TUPLE if type(a) is tuple else _comparison_of(type(a))
    if comparison == TUPLE:
        return len(a) == len(b) and all(map(same, a, b))
    try:
        if comparison == PLAIN:
            return bool(a == b)
        return have_same_signs(a, b, comparison) if a == b else are_matching_nans(a, b, comparison)
    except Exception:
        return False


def token_of(source: Any, function: Any, value: Any, is_strict: bool) -> tuple[Any, int]:
    """Return what is compared in place of `value`, and its hash."""
    token = value if function is None or value is UNSET else function(value)
    try:
        return token, hash_value(token)
    except Exception as error:
        token = shared.keys.token_for_unhashable(source, token, error, is_strict)
        return token, hash_value(token)


def require_key(variable: Any, value: Any, pushed: bool) -> None:
    """Raise as a `KeyBuilder` would if `value` were in force."""
    token_of(variable, variable._key, (value,) if pushed else value, True)
