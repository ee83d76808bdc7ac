"""Showing a program's values in messages."""

from __future__ import annotations

import reprlib


def safe_repr(value: object, width: int | None = None) -> str:
    """A `repr` that does not raise. With `width`, it shortens containers and each part of them."""
    try:
        if width is None:
            return repr(value)
        limits = reprlib.Repr()
        limits.maxstring = limits.maxother = width
        return limits.repr(value)
    except Exception:
        return object.__repr__(value)
