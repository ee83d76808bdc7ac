"""What `trace_cache` and `specialize` share: their options, and the methods of their results."""

from __future__ import annotations

import functools
import os
from collections import namedtuple

from .._core import core, shared
from .._variables import with_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, NamedTuple, TypeAlias

    from .._keys.builders import KeyBuilder
    from .._options.config import Config
    from .._sources.externals import External
    from .._variables import Var

    Dependency: TypeAlias = Var[Any] | Config | External[Any] | KeyBuilder

    class CacheInfo(NamedTuple):
        hits: int
        misses: int
        maxsize: int | None
        currsize: int

    class Settings(NamedTuple):
        maxsize: int | None
        depends_on: tuple[Dependency, ...]
        typed: bool = False
        weak: bool = False
        unhashable: str = "raise"
        key: Callable[..., Any] | None = None
else:
    CacheInfo = shared.stored(namedtuple("CacheInfo", "hits misses maxsize currsize"))
    Settings = shared.stored(
        namedtuple(
            "Settings",
            "maxsize depends_on typed weak unhashable key",
            defaults=[False, False, "raise", None],
        )
    )

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=core.note_fork)


def checked_settings(
    maxsize: int | None, depends_on: Iterable[Dependency], typed: bool = False
) -> Settings:
    if maxsize is not None and (not isinstance(maxsize, int) or isinstance(maxsize, bool)):
        raise TypeError(f"maxsize must be an int or None, not {maxsize!r}")
    if maxsize is not None and maxsize < 0:
        raise ValueError(f"maxsize must not be negative, not {maxsize}")
    if not isinstance(typed, int):
        raise TypeError(f"typed must be True or False, not {typed!r}")
    if not hasattr(depends_on, "__iter__"):
        raise TypeError(f"depends_on must be a list, not {depends_on!r}")
    dependencies = with_options(depends_on)
    for dependency in dependencies:
        if not hasattr(type(dependency), "_depend"):
            raise TypeError(
                f"depends_on takes variables, Configs, Externals and KeyBuilders, "
                f"not {dependency!r}"
            )
    return Settings(maxsize, dependencies, typed)


def new_cache(decorator: str, function: Callable[..., Any], settings: Settings) -> core.Cache:
    """Return an empty cache for `function`, or refuse what cannot be cached."""
    name = str(getattr(function, "__qualname__", None) or repr(function))
    if isinstance(function, (property, functools.cached_property)):
        getter = function.fget if isinstance(function, property) else function.func
        raise TypeError(
            f"{decorator} cannot take the property {getattr(getter, '__qualname__', name)}; "
            + shared.remedy_for_property(function, decorator)
        )
    if not callable(function):
        raise TypeError(f"{decorator} decorates functions, not {name}")
    if not shared.is_plain_function(function):
        from .._core.shared.decorators import runs_in_steps

        if runs_in_steps(function):
            raise TypeError(
                f"{decorator} cannot take {name}, which is a generator or coroutine function: its "
                "body runs after the call has returned, so the cache cannot see what it reads. "
                "Decorate an ordinary function instead"
            )
    # A finalizer may miss at shutdown, when nothing can be imported any more.
    lazy = core.shared
    _ = lazy.hooks.ContextKey, lazy.hooks.reason_not_to_cache, lazy.workers
    _ = lazy.keys, lazy.reasons, lazy.recordings
    parameters = None
    if settings.key is not None:
        parameters_of = lazy.hooks.signatures.parameters_of
        parameters = parameters_of(function, settings.key, settings.weak, settings.maxsize)
    return core.Cache(name, settings.maxsize, settings.depends_on, parameters)


class Controls:
    """The methods of a cached function."""

    def __init__(self, cache: core.Cache, settings: Settings) -> None:
        self._cache = cache
        self._settings = settings

    def cache_info(self) -> CacheInfo:
        """Return the hits, misses, maxsize and currsize, which is the number of stored results."""
        cache = self._cache
        return CacheInfo(cache.hits, cache.misses, self._settings.maxsize, cache.size)

    def cache_clear(self) -> None:
        """Drop every entry, and reset the statistics."""
        self._cache.clear()
        if len(self._cache.dependencies) > len(self._settings.depends_on):
            core.shared.polling.forget_read_ahead(self._cache)

    def cache_parameters(self) -> dict[str, Any]:
        """Return a new dict of `maxsize` and `typed`, as they were given."""
        return {"maxsize": self._settings.maxsize, "typed": self._settings.typed}

    def explain(self) -> str | None:
        """Return a sentence on why the last miss happened, or why its result was not cached.

        Returns `None` if there has been no miss.
        """
        return self._cache.explain()

    def expose_on(self, wrapper: Any, function: Callable[..., Any]) -> Any:
        """Make `wrapper` look like `function`, and give it the methods above."""
        functools.update_wrapper(wrapper, function, updated=())
        for name in ("cache_info", "cache_clear", "cache_parameters", "explain"):
            setattr(wrapper, name, getattr(self, name))
        return wrapper
