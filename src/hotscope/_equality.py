"""The kinds of value for which keys do not simply use `==`."""

from __future__ import annotations

import math
import numbers
from typing import Any


def compares_as_tuple(value: object) -> bool:
    """Named tuples do. A subclass with an `__eq__` of its own does not."""
    equality: object = type(value).__eq__
    return isinstance(value, tuple) and equality is tuple.__eq__


def is_floating(value: object) -> bool:
    return isinstance(value, numbers.Complex) and not isinstance(value, numbers.Rational)


def hash_floating(value: Any) -> int:
    # The hash of a NaN depends on its address.
    return hash(value) if value == value else 0


def same_floating(a: Any, b: Any) -> bool:
    """Zeros differ by sign, and a NaN matches a NaN."""
    if a == a and a != b:
        return False
    return all(
        y != y if x != x else x == y and math.copysign(1, x) == math.copysign(1, y)
        for x, y in ((a.real, b.real), (a.imag, b.imag))
    )
