"""Telling another library, which cannot ask, that a variable has changed on this thread."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable
from typing import Any, final

from hotscope._common import resolve

from .chains import Binding
from .keys import selection_of, token_of
from .reads import beneath_pushes
from .store import all_threads, announcers, current_thread, local
from .variables import Variable


@final
class Follower:
    """Calls `push(token)` on a thread after each change to `variable` there. That must not raise.

    The token is `unbound`, or else the key of the bound value. For items that were pushed onto a
    stack's default, which any thread may change, it is the key of just those, in a tuple.
    """

    def __init__(
        self, variable: Variable[Any], push: Callable[[Any], object], unbound: object
    ) -> None:
        self._variable = variable
        self._selection = selection_of((variable,))
        self._push = push
        self._unbound = unbound

    def start(self) -> None:
        """Follow from now on, for good, and push what is in force on this thread."""
        others = announcers.get(self._variable, ())
        announcers[self._variable] = *others, lambda: _announce(self)
        _announce(self)


def _announce(follower: Follower) -> None:
    thread = current_thread()
    if not hasattr(local, "farewell"):
        local.farewell = _Farewell()
    local.farewell.followers[follower] = None
    while True:
        binding, token = thread.slots.get(follower._variable), object()  # matches no earlier trace
        try:
            token = follower._unbound if binding is None else _token_of(follower, binding)
        except Exception:
            pass
        finally:
            follower._push(token)
        # A finalizer may have changed the variable, and pushed, while the key was being made.
        if thread.slots.get(follower._variable) is binding:
            return


def _token_of(follower: Follower, binding: Binding) -> object:
    key = follower._selection.key_of((resolve(binding, ()),))
    return (key,) if beneath_pushes(binding, 0) is None else key


class _Farewell:
    """An OS thread that calls into Python from C outlives its state, and so would its tokens."""

    def __init__(self) -> None:
        self.followers: dict[Follower, None] = {}
        # The module's globals may be gone by the time that this is finalized.
        self._get_ident, self._thread = get_ident, get_ident()

    def __del__(self) -> None:
        if self._get_ident() == self._thread:
            for follower in self.followers:
                follower._push(follower._unbound)


def require_key(variable: Variable[Any], value: Any, pushed: bool) -> None:
    """Raise as a `KeyBuilder` would if `value` were in force."""
    token_of(variable, variable._key, (value,) if pushed else value, True)


def is_bound_elsewhere(variable: Variable[Any], /) -> bool:
    own = current_thread()
    return any(thread is not own and thread.slots.get(variable) for thread in all_threads())


def announce_next_change() -> None:
    """If this thread is observed, call `upward.announce_trace_state` after its next change."""
    thread = current_thread()
    thread.is_watched = thread.top.hearing.observed
