"""A cache that is keyed on a function's arguments and on the variables that it read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from hotscope._backend import core
from hotscope._common import exported

from .cache import (
    Cache,
    CacheInfo,
    Call,
    Dependency,
    Settings,
    check_function,
    checked_settings,
    new_entry,
)
from .flights import Flight

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Cached(Protocol[P, R]):
    """What `trace_cache` and `specialize` return, for type checkers."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Cached[P, R]: ...
    @overload
    def __get__(
        self: Cached[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
    ) -> Cached[Q, R]: ...
    def cache_info(self) -> CacheInfo: ...
    def cache_clear(self) -> None: ...
    def explain(self) -> str | None: ...


class Decorator(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T]: ...


@overload
def trace_cache(
    maxsize: Callable[P, T], *, depends_on: Iterable[Dependency] = ()
) -> Cached[P, T]: ...
@overload
def trace_cache(
    maxsize: int | None = 128, *, depends_on: Iterable[Dependency] = ()
) -> Decorator: ...
@exported
def trace_cache(maxsize: Any = 128, *, depends_on: Iterable[Dependency] = ()) -> Any:
    """Cache a function on its arguments and on the variables that it really read.

    `maxsize` counts every variant of every call; `None` lifts the bound. `depends_on` lists
    variables that count as read, for reads that the cache cannot see.
    """
    if callable(maxsize) or isinstance(maxsize, classmethod):
        return _cached(checked_settings(128, depends_on), maxsize)
    return functools.partial(_cached, checked_settings(maxsize, depends_on))


def _cached(settings: Settings, function: Callable[..., Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_cached(settings, function.__func__))
    cache = Cache(check_function("trace_cache", function), settings)

    def miss(slot: int | str, values: tuple[Any, ...], names: tuple[str, ...]) -> Any:
        call, flight = Call(slot, values, names), Flight()
        try:
            if (entry := cache.claim(call, flight)) is not None:
                return entry.result
            positional = len(values) - len(names)
            keywords = dict(zip(names, values[positional:], strict=True))
            recording = flight.recording
            with recording:
                with recording.scope():
                    cache.read_dependencies()
                    result = function(*values[:positional], **keywords)
                if not recording.spoiled:
                    cache.store(call, new_entry(result, recording))
            return result
        finally:
            cache.release(call, flight)

    return cache.expose_on(core.CachedFunction(cache.table, miss), function)
