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
    """Keep the scopes that a generator or coroutine function opens from those who resume it.

    They are in force only while its body runs, on top of those of whoever resumed it.
    Raises `TypeError` for a function of any other kind.
    """
    wrapper: F = decorate(None, function)
    return wrapper
