"""A cache that is keyed on a function's arguments and on the variables that it read."""

from __future__ import annotations

import functools
from types import FunctionType

from .._core import core
from .._core.shared import exported
from .cache import Controls, checked_settings, new_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

    from .cache import CacheInfo, Dependency, Settings

    P = ParamSpec("P")
    Q = ParamSpec("Q")
    R = TypeVar("R", covariant=True)
    T = TypeVar("T")

    class Cached(Protocol[P, R]):
        """What `trace_cache` returns, for type checkers."""

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        @overload
        def __get__(self, instance: None, owner: type, /) -> Cached[P, R]: ...
        @overload
        def __get__(
            self: Cached[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
        ) -> Cached[Q, R]: ...
        def cache_info(self) -> CacheInfo: ...
        def cache_clear(self) -> None: ...
        def cache_parameters(self) -> dict[str, Any]: ...
        def explain(self) -> str | None: ...

    class Decorator(Protocol):
        def __call__(self, function: Callable[P, T], /) -> Cached[P, T]: ...


if TYPE_CHECKING:

    @overload
    def trace_cache(
        maxsize: Callable[P, T], typed: bool = False, *, depends_on: Iterable[Dependency] = ()
    ) -> Cached[P, T]: ...
    @overload
    def trace_cache(
        maxsize: int | None = 128, typed: bool = False, *, depends_on: Iterable[Dependency] = ()
    ) -> Decorator: ...


@exported
def trace_cache(
    maxsize: Any = 128, typed: bool = False, *, depends_on: Iterable[Dependency] = ()
) -> Any:
    """Cache a function on its arguments and on the variables that it really read.

    Use it with or without parentheses. The result has `cache_info()`, `cache_clear()` and
    `cache_parameters()` as under `functools.lru_cache`, and `explain()`.

    Args:
        maxsize: How many results to keep, counting every variant of every call. `None` lifts
            the bound.
        typed: Only reported by `cache_parameters()`. Types always count.
        depends_on: Variables, `Config`s, `External`s and `KeyBuilder`s that count as read, for
            reads that the cache cannot see.

    Raises:
        ValueError: `maxsize` is negative.
        TypeError: An option has the wrong type, or the function is a generator or coroutine
            function. A call raises it for an unhashable argument.
    """
    if callable(maxsize) or hasattr(type(maxsize), "__get__"):
        return _cached(checked_settings(128, depends_on, typed), maxsize)
    return functools.partial(_cached, checked_settings(maxsize, depends_on, typed))


def _cached(settings: Settings, function: Callable[..., Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_cached(settings, function.__func__))
    cache = new_cache("trace_cache", function, settings)
    cached = core.cached_function(cache, function)
    if isinstance(function, FunctionType):
        vars(cached).update(vars(function))
    return Controls(cache, settings).expose_on(cached, function)


def is_cached_function(thing: object) -> bool:
    """A wrapper of one is not, though `functools.wraps` gives it the same attributes."""
    if type(thing) is FunctionType:
        return thing.__code__ is getattr(_SAMPLE, "__code__", None)
    return type(thing) is type(_SAMPLE)


_SAMPLE = core.cached_function(core.Cache("", None, ()), object)
