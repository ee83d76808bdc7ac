"""`isolated`."""

from __future__ import annotations

from .._core.shared import exported
from .._core.shared.decorators import decorate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])


@exported
def isolated(function: F) -> F:
    """Decorate a generator or coroutine function so that its scopes do not leak to its caller.

    Normally, a scope that is open at a `yield` stays in effect for the code that resumed the
    generator. With this decorator, the function's scopes are suspended whenever it pauses, and
    restored when it resumes, on top of the scopes of the code that resumes it.

    Raises `TypeError` unless `function` is a generator, coroutine or async generator function.
    """
    wrapper: F = decorate(None, function)
    return wrapper
