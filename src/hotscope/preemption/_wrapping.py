"""Wrapping a function of the standard library while a guard is open."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def wrapping(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """In this process, make `owner.name(...)` call `wrapper(the original, ...)`."""
    original = getattr(owner, name)
    process: int | None = os.getpid()

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if os.getpid() == process:
            return wrapper(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        process = None
        # Other code may have wrapped it since. Ours then stays beneath, and only passes calls on.
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)
