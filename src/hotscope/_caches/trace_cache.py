"""A cache that is keyed on a function's arguments and on the variables that it read."""

from __future__ import annotations

import functools
from types import FunctionType

from .._core import core
from .._core.shared import exported, stored
from .cache import Controls, checked_settings, new_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable
    from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, overload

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
        maxsize: Callable[P, T],
        typed: bool = False,
        *,
        key: Callable[..., Hashable] | None = None,
        depends_on: Iterable[Dependency] = (),
        weak: bool = False,
        unhashable: Literal["raise", "call"] = "raise",
    ) -> Cached[P, T]: ...
    @overload
    def trace_cache(
        maxsize: int | None = 128,
        typed: bool = False,
        *,
        key: Callable[..., Hashable] | None = None,
        depends_on: Iterable[Dependency] = (),
        weak: bool = False,
        unhashable: Literal["raise", "call"] = "raise",
    ) -> Decorator: ...


@exported
def trace_cache(
    maxsize: Any = 128,
    typed: bool = False,
    *,
    key: Callable[..., Hashable] | None = None,
    depends_on: Iterable[Dependency] = (),
    weak: bool = False,
    unhashable: Literal["raise", "call"] = "raise",
) -> Any:
    """Cache a function's results, keyed on its arguments and on the state that each call read.

    That state is any hotscope variable, `tracked` function or `External` that the call read,
    directly or through other functions. A result is reused only while all of it has the same
    values.

    Use it as `@trace_cache` or `@trace_cache(...)`. The cached function has `cache_info()`,
    `cache_clear()` and `cache_parameters()`, as with `functools.lru_cache`. It also has
    `explain()`, which says why the last miss happened.

    Args:
        maxsize: How many results to keep, or `None` for no limit. Results for the same arguments
            under different state count separately.
        typed: Accepted for compatibility with `lru_cache`, and has no effect: arguments of
            different types, such as `1` and `1.0`, are always cached separately.
        key: A function that is called with the call's arguments. The cache stores and compares its
            result instead of the arguments. Use `signature_of` for arrays and nested containers.
        depends_on: Variables, `Config`s, `External`s and `KeyBuilder`s to treat as read by every
            call. Use it for reads that the cache cannot see, such as those in another process.
        weak: If true, the first argument is held by weak reference and compared by identity, and
            its results are dropped when it is freed. This suits methods.
        unhashable: What a call with an unhashable argument does. `"raise"` raises `TypeError`, and
            `"call"` runs the function without caching.

    Raises:
        ValueError: `maxsize` is negative, or `unhashable` is not one of those two values.
        TypeError: An option has the wrong type, or the function is a generator or coroutine
            function. The cached function raises it for an unhashable argument and, with
            `weak=True`, for a first argument that cannot be weakly referenced.
    """
    if not isinstance(weak, bool):
        raise TypeError(f"weak must be True or False, not {weak!r}")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the arguments, or None, not {key!r}")
    if unhashable not in ("raise", "call"):
        raise ValueError(f"unhashable must be 'raise' or 'call', not {unhashable!r}")
    is_bare = callable(maxsize) or hasattr(type(maxsize), "__get__")
    settings = checked_settings(128 if is_bare else maxsize, depends_on, typed)
    settings = settings._replace(weak=weak, unhashable=unhashable, key=key)
    return _cached(settings, maxsize) if is_bare else functools.partial(_cached, settings)


@stored
def _cached(settings: Settings, function: Callable[..., Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_cached(settings, function.__func__))
    cache = new_cache("trace_cache", function, settings)
    handles = core.shared.weak.FirstArguments(cache.name) if settings.weak else None
    # The core makes a signature itself, in place of calling `signature_of`.
    key = None if cache.parameters and cache.parameters.are_walked else settings.key
    if key is id:  # The entry does not keep the argument, whose address a later one may get.
        key = core.shared.weak.holder_of
    cached = core.cached_function(cache, function, handles, settings.unhashable == "call", key)
    if isinstance(function, FunctionType):
        vars(cached).update(vars(function))
    return Controls(cache, settings).expose_on(cached, function)


def is_cached_function(thing: object) -> bool:
    """A wrapper of one is not, though `functools.wraps` gives it the same attributes."""
    if type(thing) is FunctionType:
        return thing.__code__ is getattr(_SAMPLE, "__code__", None)
    return type(thing) is type(_SAMPLE)


_SAMPLE = core.cached_function(core.Cache("", None, ()), object, None, False)
