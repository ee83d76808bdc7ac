"""The hit path of `specialize`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from .audiences import is_observed
from .caches import Cache
from .entries import CacheEntry
from .functions import may_be_tracing


class CallCounter:
    """Counts the calls that are inside a compiled function, and admits them for one entry only.

    Whoever clears `entry` and then reads `callers` knows that no other call can be inside.
    """

    def __init__(self) -> None:
        self.entry: CacheEntry | None = None
        # The compiled function, once calls to it are known to need no recording around them.
        self.direct: Callable[..., Any] | None = None
        self._inside: list[None] = []

    @property
    def callers(self) -> int:
        return len(self._inside)

    def enter(self, entry: CacheEntry | None) -> bool:
        self._inside.append(None)
        if self.entry is entry:
            return True
        self.leave()
        return False

    def leave(self) -> None:
        self._inside.pop()


@final
class CountedCall:
    """Calls the function of the counter that `cache` holds for this context.

    Where it cannot, or the call raises `retry`, it calls `fallback(entry, error, args, kwargs)`.
    Under a framework's trace, or a recording that `is_observing`, the whole call goes to `detour`.
    """

    def __init__(
        self,
        cache: Cache,
        retry: type[BaseException],
        fallback: Callable[..., Any],
        detour: Callable[..., Any],
    ) -> None:
        self._cache = cache
        self._retry = retry
        self._fallback = fallback
        self._detour = detour

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if may_be_tracing() or is_observed():
            return self._detour(*args, **kwargs)
        entry, error = self._cache.find(), None
        direct = None if entry is None else entry.result.direct
        if entry is not None and direct is not None and entry.result.enter(entry):
            try:
                return direct(*args, **kwargs)
            except self._retry as raised:
                error = raised
            finally:
                entry.result.leave()
        return self._fallback(entry, error, args, kwargs)
