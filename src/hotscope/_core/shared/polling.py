"""Sources that must be asked every time, such as another library's state.

Nothing tells us when one changes, so we cannot tell whether a cached call has changed it for
itself. A recording therefore keeps the first value that it is told of, and `confirm` checks
afterwards that this was the value outside the call.
"""

from __future__ import annotations

from .. import core
from .keys import rows_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


MAX_READ_AHEAD = 256


def read_ahead(source: Any) -> None:
    """Read `source` before a call changes it, so that the outer value is recorded first."""
    if hasattr(source, "_ask"):  # A getter's errors are answers.
        source._read()
        return
    try:
        value = source._peek()
    except Exception:
        return  # The call itself may never ask for that value.
    core.report(source, value)


class _ReadAhead:
    def __init__(self, source: Any) -> None:
        self.source = source

    def _depend(self) -> None:
        read_ahead(self.source)


def confirm(
    cache: core.Cache,
    key: core.Key,
    was_outer_value: Callable[[Any, Any], bool] = lambda source, value: source._confirm(value),
) -> str | None:
    """Say why a call that has just ended did not see the sources of `key` as they are outside it.

    The cache then reads those before each later call. None means that it did.
    """
    doubtful = [
        source
        for source, value, _ in rows_of(key)
        if source._is_polled and source._confirm and not was_outer_value(source, value)
    ]
    if not doubtful:
        return None
    given = [one for one in cache.dependencies if type(one) is not _ReadAhead]
    ahead = {one.source: one for one in cache.dependencies if type(one) is _ReadAhead}
    ahead |= {s: _ReadAhead(s) for s in doubtful if getattr(s, "_may_read_ahead", True)}
    cache.dependencies = *given, *list(ahead.values())[-MAX_READ_AHEAD:]
    return f"it read {doubtful[0].name} under another value than is in force outside it"


def forget_read_ahead(cache: core.Cache) -> None:
    cache.dependencies = tuple(one for one in cache.dependencies if type(one) is not _ReadAhead)
