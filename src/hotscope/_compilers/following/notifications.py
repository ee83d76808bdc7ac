"""Telling another library, which cannot ask, that a variable has changed on this thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import core
from ..._core.shared import resolve


def follow(variable: core.Variable[Any], push: Callable[[Any], object], unbound: object) -> None:
    """From now on, call `push(key)` on a thread after each change to `variable` there.

    The key is `unbound`, or else that of the bound value. For items that were pushed onto a stack's
    default, which any thread may change, it is the key of just those, in a tuple. `push` must be a
    builtin that does not raise.
    """
    selection = core.selection_of((variable,))

    def key_of(binding: Any) -> object:
        key = selection.key_of((resolve(binding, ()),))
        while binding is not None and binding.pushed:
            binding = binding.shadowed
        return (key,) if binding is None else key

    def announce() -> None:
        while True:
            binding = core.binding_of(variable)
            try:
                key = unbound if binding is None else key_of(binding)
            except Exception:
                key = object()  # which matches no earlier trace
            push(key)
            # A finalizer may have changed the variable, and pushed, while the key was being made.
            if core.binding_of(variable) is binding:
                return

    core.on_change(variable, announce, push, unbound)
    announce()
