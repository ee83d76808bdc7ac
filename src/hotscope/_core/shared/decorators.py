"""Scopes as decorators, and generators and coroutines that keep their scopes to themselves."""

from __future__ import annotations

import functools
import sys
import types

from .. import core
from . import is_plain_function, stored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
    from typing import Any

    Wrap = Callable[[Any, Any], Any]

_CO_ITERABLE_COROUTINE = 0x100  # as in `inspect`, which is slow to import and seldom needed


def decorate(scope: Any, function: Any) -> Any:
    """Wrap `function` so that the body of each call runs in a fresh copy of `scope`."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(scope, function.__func__))
    if wrap := _wrap_for(function):
        return functools.update_wrapper(wrap(scope, function), function)
    if scope is None:
        raise TypeError(f"isolated takes a generator or coroutine function, not {function!r}")
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"{scope!r} decorates functions, not {function!r}")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with scope._copy():
            return function(*args, **kwargs)

    return wrapper


def around_steps(new_runner: Callable[[], Callable[..., Any]], function: Any) -> Any:
    """Wrap a function that `runs_in_steps`. Each call gets a runner, which calls its steps."""
    wrap = _wrap_for(function)
    assert wrap is not None
    return functools.update_wrapper(wrap(_Runners(new_runner), function), function)


class _Runners:
    def __init__(self, new: Callable[[], Callable[..., Any]]) -> None:
        self.new = new


class _RunnerStepper:
    """As `core.Stepper`, with a runner in place of a layer."""

    def __init__(self, run: Callable[..., Any], inner: Any) -> None:
        self.send = functools.partial(run, inner.send)
        self.throw = functools.partial(run, inner.throw)
        self.close = functools.partial(run, inner.close)

    def __iter__(self) -> _RunnerStepper:
        return self

    __await__ = __iter__

    def __next__(self) -> Any:
        return self.send(None)


def runs_in_steps(function: object) -> bool:
    """Return whether calling `function` only makes a generator or a coroutine."""
    return _wrap_for(function) is not None


def _wrap_for(function: object) -> Wrap | None:
    if is_plain_function(function):
        return None
    import inspect

    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return _wrap_coroutine
        if inspect.isasyncgenfunction(candidate):
            return _wrap_async_generator
        if inspect.isgeneratorfunction(candidate):
            return _wrap_generator
    return None


# cloudpickle copies a wrapper with the globals it names, so the core stays behind these two.
@stored
def _layer_with(scope: core.Scope | _Runners | None) -> Any:
    return scope.new() if isinstance(scope, _Runners) else core.Layer(scope)


@stored
def _inside(layer: Any, inner: object) -> Any:
    return (core.Stepper if isinstance(layer, core.Layer) else _RunnerStepper)(layer, inner)


def _wrap_generator(scope: Any, function: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _inside(_layer_with(scope), function(*args, **kwargs)))

    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return types.coroutine(wrapper) if flags & _CO_ITERABLE_COROUTINE else wrapper


def _wrap_coroutine(scope: Any, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _inside(_layer_with(scope), function(*args, **kwargs).__await__())

    return wrapper


def _wrap_async_generator(scope: Any, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        layer, inner = _layer_with(scope), function(*args, **kwargs)
        step = _first_step(inner)
        while True:
            try:
                item = await _inside(layer, step)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await _inside(layer, inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)

    return wrapper


@stored
def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start `inner` unknown to the event loop, which would close it outside its layer."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
