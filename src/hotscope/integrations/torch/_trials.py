"""Tries what `install` promises, on a PyTorch that it was not tested on."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ..._caches.trace_cache import trace_cache
from ..._variables import Var


def trials(torch: Any, variable: Var[int]) -> dict[str, Callable[[], bool]]:
    """Return, by name, functions that say whether a construct follows `variable`."""

    @trace_cache
    def length() -> int:
        return variable.get()

    def read(x: Any) -> Any:
        return x.new_empty(variable.get())

    def in_scope(x: Any) -> Any:
        with variable.scope(3):
            inside = variable.get()
        return x.new_empty(inside + variable.get())

    def through_cache(x: Any) -> Any:
        return x.new_empty(length())

    recomputes = functools.partial(_recomputes_as_before, torch, variable)
    return {
        "a read": lambda: _lengths(torch, variable, read) == [1, 2],
        "a scope in compiled code": lambda: _lengths(torch, variable, in_scope) == [4, 5],
        "trace_cache in compiled code": lambda: _lengths(torch, variable, through_cache) == [1, 2],
        "checkpoint": functools.partial(recomputes, False),
        "reentrant checkpoint": functools.partial(recomputes, True),
    }


def _lengths(torch: Any, variable: Var[int], function: Callable[[Any], Any]) -> list[int]:
    compiled = torch.compile(function, fullgraph=True, backend="eager", dynamic=False)
    x = torch.empty(0, device="meta")
    return [len(variable.scope(value)(lambda: compiled(x))()) for value in (1, 2)]


def _recomputes_as_before(torch: Any, variable: Var[int], use_reentrant: bool) -> bool:
    checkpoint, seen = importlib.import_module("torch.utils.checkpoint").checkpoint, []

    def forward(x: Any) -> Any:
        seen.append(variable.get())
        return x * x

    with torch.inference_mode(False), torch.enable_grad():
        x = torch.ones((), device="cpu", requires_grad=True)
        with variable.scope(1):
            loss = checkpoint(forward, x, use_reentrant=use_reentrant, preserve_rng_state=False)
        loss.backward()
    return seen == [1, 1]
