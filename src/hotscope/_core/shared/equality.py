"""The types for which keys do not simply use `==`. A core asks once for each type."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# csrc/cache/values.h has the same numbers.
PLAIN, TUPLE, REAL, COMPLEX = range(4)

# The types whose values cannot change and hold nothing. By `id`, since a metaclass may have `==`.
SCALARS = frozenset(map(id, (type(None), bool, int, float, str)))


def comparison_of(cls: type) -> int:
    """A named tuple is a TUPLE, unless it has an `__eq__` of its own.

    REAL and COMPLEX are the numbers that may be a NaN or a signed zero.
    """
    equality: object = cls.__eq__
    if issubclass(cls, tuple):
        return TUPLE if equality is tuple.__eq__ else PLAIN
    numbers: Any = sys.modules.get("numbers")
    if not hasattr(numbers, "Integral"):  # Until it is imported, no other class can be a Number.
        return REAL if issubclass(cls, float) else COMPLEX if issubclass(cls, complex) else PLAIN
    try:
        if not issubclass(cls, numbers.Number) or issubclass(cls, numbers.Rational):
            return PLAIN
        is_complex = issubclass(cls, numbers.Complex) and not issubclass(cls, numbers.Real)
    except TypeError:  # An abstract class cannot tell for a class that is unhashable.
        return PLAIN
    return COMPLEX if is_complex else REAL


def have_same_signs(a: "Any", b: "Any", comparison: int = REAL) -> bool:
    """Given two equal numbers, tell 0.0 from -0.0, in either part of a complex number.

    Converting one runs its library's code, which may be cached and compare numbers in turn, as
    SymPy's `__complex__` does. So this converts as little as it can.
    """
    try:
        if comparison == REAL and hasattr(type(a), "__bool__") and a:
            return True
        x, y = (float(a), float(b)) if comparison == REAL else (complex(a), complex(b))
    except Exception:
        return True
    return all(
        (p.hex()[0] == "-") == (q.hex()[0] == "-") for p, q in ((x.real, y.real), (x.imag, y.imag))
    )


def are_matching_nans(a: "Any", b: "Any", comparison: int) -> bool:
    """For unequal numbers. A NaN matches a NaN, in either part of a complex number."""
    if a == a or b == b:
        return False
    return comparison == REAL or all(
        y != y if x != x else x == y and have_same_signs(x, y)
        for x, y in ((a.real, b.real), (a.imag, b.imag))
    )
