"""Values that a thread keeps until a variable they came from changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .chains import StoredVariable
from .frames import Contexts, current_frame
from .store import Defaults, Thread, current_thread


class _Stamp:
    """Stands for a thread's share of a memo's variables, and for the defaults."""

    def __init__(self) -> None:
        self.token = object()
        # As on a head, for a context that has none.
        self.memos = None


class Memo:
    """One value per thread, kept until any of `variables` changes there."""

    def __init__(self, variables: tuple[StoredVariable, ...]) -> None:
        self._variables = variables
        # A variable's owner changes only together with its default.
        self._owners_checked_at: object = None
        self._is_in_context = False

    def get(self, compute: Callable[[], Any]) -> Any:
        if Contexts.in_use and self._owners_checked_at is not (version := Defaults.version):
            self._is_in_context = any(v._may_be_in_context for v in self._variables)
            self._owners_checked_at = version
        return self._get_in_context(compute) if self._is_in_context else self._get_here(compute)

    def _get_in_context(self, compute: Callable[[], Any]) -> Any:
        """The value lies on the context's head, so that it is freed with the bindings."""
        stamp, head = self._get_here(_Stamp), current_frame().head
        holder = head or stamp
        if holder.memos is None:
            holder.memos = weakref.WeakKeyDictionary()
        token, value = holder.memos.get(self, (None, None))
        if token is not stamp.token:
            value = compute()
            if current_frame().head is head:
                holder.memos[self] = stamp.token, value
        return value

    def _get_here(self, compute: Callable[[], Any]) -> Any:
        thread = current_thread()
        if thread.memos is None:
            thread.memos = weakref.WeakKeyDictionary()
        top, version = thread.top, Defaults.version
        known = thread.memos.get(self)
        if known is not None and known[0] is version:
            return known[1]

        for variable in self._variables:
            if variable not in thread.watchers:
                thread.watchers[variable] = weakref.WeakSet()
            thread.watchers[variable].add(self)
        value = compute()
        if thread.top is top and not thread.changing:
            thread.memos[self] = version, value
            if thread.top is not top:
                self.forget(thread)
        return value

    def forget(self, thread: Thread) -> None:
        if thread.memos is not None:
            thread.memos.pop(self, None)
