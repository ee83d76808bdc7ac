"""Values that a thread keeps until a variable they came from changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .chain import StoredVariable
from .frames import Contexts, current_frame
from .store import Defaults, Thread, current_thread


class _Stamp:
    """Stands for a thread's share of a memo's variables, and for the defaults."""

    def __init__(self) -> None:
        self.identity = object()
        # As on a head, for a context that has none.
        self.memos = None


class Memo:
    """One value per thread, kept until any of `variables` changes there."""

    def __init__(self, variables: tuple[StoredVariable, ...]) -> None:
        self._variables = variables
        # That version also changes as a variable comes to be bound in contexts.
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
        identity, value = holder.memos.get(self, (None, None))
        if identity is not stamp.identity:
            value = compute()
            if current_frame().head is head:
                holder.memos[self] = stamp.identity, value
        return value

    def _get_here(self, compute: Callable[[], Any]) -> Any:
        thread = current_thread()
        if thread.memos is None:
            thread.memos = weakref.WeakKeyDictionary()
        top, version = thread.top, Defaults.version
        known = thread.memos.get(self)
        if known is not None and known[0] is version:
            return known[1]

        # A change to a variable takes its set of watchers away.
        watchers = thread.watchers
        for variable in self._variables:
            if (memos := watchers.get(variable)) is None:
                memos = watchers.setdefault(variable, weakref.WeakSet())
            memos.add(self)

        def is_unchanged() -> bool:
            return all(self in watchers.get(v, ()) for v in self._variables) and thread.top is top

        value = compute()
        if is_unchanged() and not thread.changing:
            thread.memos[self] = version, value
            if not is_unchanged():
                self.forget(thread)
        return value

    def forget(self, thread: Thread) -> None:
        if thread.memos is not None:
            thread.memos.pop(self, None)
