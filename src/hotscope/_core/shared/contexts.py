"""Finding the current `contextvars` context, by public means alone."""

from __future__ import annotations

import _weakref
import contextvars
import functools
import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Watch(_weakref.ref):  # type: ignore[type-arg]
    """Comparing two plain references would compare their contexts, which hold those references."""

    __slots__ = ()
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__


# A weak reference to the context that set it, for the sake of its callback.
_watch: contextvars.ContextVar[Any] = contextvars.ContextVar("hotscope.watch", default=None)


def current_context() -> Any:
    """Return a weak reference to the current context: the same one, for as long as it is held."""
    # An ending thread may have lost its context, and `set` would give it a new one, from which
    # ContextVars would return the freed one's values out of their caches.
    if (watch := _watch.get()) is None:
        contextvars.Context().run(int)
    # No function returns the context itself, but a token refers to it.
    (context,) = [c for c in gc.get_referents(_watch.set(watch)) if type(c) is contextvars.Context]
    if type(watch) is not _Watch or watch() is not context:
        # An ending thread frees its context, whose values stay in the ContextVars' caches, where a
        # finalizer would find them. A switch of contexts outdates those just beforehand.
        switch: Any = contextvars.Context().run
        _watch.set(_Watch(context, functools.partial(switch, id)))
    return _weakref.ref(context)
