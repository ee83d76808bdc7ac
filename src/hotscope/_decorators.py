"""Scopes as decorators."""

from __future__ import annotations

import functools
from typing import Any

from ._backend import core


def decorate(scope: core.Scope, function: Any) -> Any:
    """Wrap `function` so that each call runs in a fresh copy of `scope`."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(scope, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"{scope!r} decorates functions, not {function!r}")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with scope._copy():
            return function(*args, **kwargs)

    return wrapper
