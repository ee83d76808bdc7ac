"""Polyfills that let Dynamo trace a scope. Compiled code opens none: its reads were answered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import core
from ..._core.shared.decorators import decorate
from ..._variables import UNSET, Flag, Stack, Var
from ._dynamo import is_tracing, keep_open, open_scopes, require


class _TracedScope:
    """It may outlive its graph, so outside Dynamo it opens a real scope."""

    def __init__(self, label: str | None, compute: Any, argument: Any) -> None:
        self._recipe = label, compute, argument
        self.bindings: Any = ()
        self.real: core.Scope | None = None

    def __enter__(self) -> None:
        if not is_tracing():
            self.real = self.real or core.computed_scope(*self._recipe)
            self.real.__enter__()
            return
        _, compute, argument = self._recipe
        steps = argument if compute is None else compute(argument)
        scopes = open_scopes()
        require(self.real is None and self not in scopes and _are_traceable(steps))
        self.bindings = [step for step in steps if isinstance(step, tuple)]
        keep_open([*scopes, self])

    def __exit__(self, *exc_info: Any) -> None:
        if not is_tracing():
            (self.real or core.computed_scope(*self._recipe)).__exit__(*exc_info)
            return
        scopes = open_scopes()
        require(self in scopes)
        keep_open([scope for scope in scopes if scope is not self])

    def __call__(self, function: Any, /) -> Any:
        return decorate(self, function)

    def _copy(self) -> _TracedScope:
        return _TracedScope(*self._recipe)


def _are_traceable(steps: Any) -> bool:
    """Snapshots and `untracked()` are not, nor are hotscope's own variables, from which readers
    such as `execution_context()` are computed natively."""
    return isinstance(steps, tuple) and all(
        not step[0]._is_ours if isinstance(step, tuple) else isinstance(step, core.Boundary)
        for step in steps
    )


def _computed_scope(label: str | None, compute: Any, argument: Any, /) -> _TracedScope:
    return _TracedScope(label, compute, argument)


def _copy(scope: Any, /) -> _TracedScope:
    return _TracedScope(*scope._recipe)


def _scope(variable: Any, value: Any) -> _TracedScope:
    return _TracedScope(None, None, ((variable, variable._check(value), False),))


def _scope_of_dict(bindings: dict[Any, Any], /) -> _TracedScope:
    require(all(isinstance(variable, core.Variable) for variable in bindings))
    steps = [(variable, variable._check(value), False) for variable, value in bindings.items()]
    return _TracedScope(None, None, tuple(steps))


def _flag_scope(flag: Any, value: Any = True) -> _TracedScope:
    return _scope(flag, value)


def _push(stack: Any, item: Any) -> _TracedScope:
    stack._check((item,))
    return _TracedScope(None, None, ((stack, item, True),))


def _config_scope(config: Any, /, **values: Any) -> _TracedScope:
    options = config.__options__
    require(all(name in options.variables for name in values))
    named = [(options.variables[name], value) for name, value in values.items()]
    steps = [(v, value if value is UNSET else v._check(value), False) for v, value in named]
    return _TracedScope(None, None, (options.boundary, *steps))


def polyfills() -> dict[Any, Callable[..., Any]]:
    return {
        core.computed_scope: _computed_scope,
        core.scope_of_dict: _scope_of_dict,
        core.Scope._copy: _copy,
        core.ConfigBase.scope: _config_scope,
        Var.scope: _scope,
        Flag.scope: _flag_scope,
        Stack.scope: _scope,
        Stack.push: _push,
    }
