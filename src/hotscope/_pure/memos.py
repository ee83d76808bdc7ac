"""Values that a thread keeps until a variable they came from changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .chains import StoredVariable
from .store import Defaults, Thread, current_thread


class Memo:
    """One value per thread, kept until any of `variables` changes there."""

    def __init__(self, variables: tuple[StoredVariable, ...]) -> None:
        self._variables = variables

    def get(self, compute: Callable[[], Any]) -> Any:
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
