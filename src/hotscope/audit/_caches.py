"""Watches `functools.lru_cache`, `cache` and `cached_property`, and `hotscope.trace_cache`."""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._caches import trace_cache
from .._core.shared import PACKAGE
from . import _values
from ._calls import TRACE_CACHE_FRAME, Call, hide_from_warnings, thread
from ._findings import (
    AT_RISK,
    CACHE,
    PROPERTY,
    TRACE_CACHE,
    Origin,
    Site,
    note_failure,
    running_test,
    site_of,
)

_stock_lru_cache: Any = functools.lru_cache
_stock_get: Any = functools.cached_property.__get__
_stock_trace_cached = trace_cache._cached
_clock = time.perf_counter
# No user of the audit could fix their caches.
_NOT_AUDITED = {*sys.stdlib_module_names, PACKAGE, "_pytest"}
# The module of that name, under --recompute.
_recompute: Any = None


def watch() -> None:
    functools.lru_cache = _lru_cache  # `functools.cache` calls this too.
    functools.cached_property.__get__ = _get  # type: ignore[method-assign]
    trace_cache._cached = _trace_cached


def recompute_hits() -> None:
    global _recompute
    if not hasattr(os, "fork"):
        raise ValueError("--recompute needs os.fork, which this platform does not have")
    from . import _child, _recompute

    _child.hide_forks()


def _note_miss(
    site: Site, call: Call, value: object, start: float, function: Any, args: Any, kwargs: Any
) -> Origin | None:
    """Return what a hit needs to know, if anything."""
    try:
        reads, at_risk = call.unseen_reads() if site.cache == TRACE_CACHE else (call.reads, None)
        site.note_miss(call.reads, at_risk)
        if _recompute is not None:
            sample = _recompute.miss(
                site, value, _clock() - start, lambda: function(*args, **kwargs)
            )
            return Origin(reads, running_test[0], sample)
        return Origin(reads, running_test[0]) if reads else None
    except Exception as error:
        note_failure(site, error)
        return None


def _note_hit(
    site: Site, origin: Origin, value: object, function: Any, args: Any, kwargs: Any
) -> object:
    try:
        if not thread.is_checking and not site.note_hit(origin, (args, kwargs)) and origin.sample:
            return _recompute.hit(site, origin, value, lambda: function(*args, **kwargs))
    except Exception as error:
        note_failure(site, error)
    return value


def _is_audited(module: object) -> bool:
    return str(module).partition(".")[0] not in _NOT_AUDITED


@functools.wraps(_stock_lru_cache)
def _lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    frame = sys._getframe(1)
    if frame.f_back is not None and frame.f_globals is vars(functools):
        frame = frame.f_back
    stock = _stock_lru_cache(maxsize, typed)
    if not _is_audited(frame.f_globals.get("__name__")):
        return stock
    place = frame.f_code.co_filename, frame.f_lineno
    if callable(maxsize):
        return _audited(CACHE, _stock_lru_cache(128, typed), place, maxsize)
    return functools.partial(_audited, CACHE, stock, place)


@functools.wraps(_stock_trace_cached)
def _trace_cached(settings: Any, function: Any) -> Any:
    decorate = functools.partial(_stock_trace_cached, settings)
    is_wrapped = isinstance(function, (staticmethod, classmethod))  # It comes back here unwrapped.
    if is_wrapped or str(getattr(function, "__module__", "")).partition(".")[0] == PACKAGE:
        return decorate(function)
    return _audited(TRACE_CACHE, decorate, ("<unknown>", 0), function)


class _Result:
    """What the real cache holds if a hit has something to check. It goes when its entry does."""

    __slots__ = ("is_new", "origin", "value")

    def __init__(self, value: object, origin: Origin) -> None:
        self.value, self.origin, self.is_new = value, origin, True


def _audited(
    kind: str, decorate: Any, place: tuple[str, int], user_function: Callable[..., Any]
) -> Any:
    stock = decorate(function := user_function)
    if stock.cache_parameters()["maxsize"] == 0:
        return stock
    site = site_of(kind, function, place)

    def miss(*args: Any, **kwargs: Any) -> Any:
        start = _clock()
        with Call() as call:
            value = function(*args, **kwargs)
        origin = _note_miss(site, call, value, start, function, args, kwargs)
        return value if origin is None else _Result(value, origin)

    def look_up(*args: Any, **kwargs: Any) -> Any:
        result = cache(*args, **kwargs)
        if type(result) is not _Result:
            return result
        if result.is_new:
            result.is_new = False
            return result.value
        if site.hits_to_skip > 0:
            site.hits_to_skip -= 1
            return result.value
        return _note_hit(site, result.origin, result.value, function, args, kwargs)

    if kind == TRACE_CACHE:
        look_up.__code__ = look_up.__code__.replace(co_name=TRACE_CACHE_FRAME)
        # Its messages have the function's name, and those of its parameters.
        name = getattr(function, "__qualname__", None) or repr(function)
        miss.__qualname__, vars(miss)["__wrapped__"] = str(name), function
    cache = decorate(hide_from_warnings(miss, function))
    # A real wrapper that holds nothing, so that it binds, pickles and passes `isinstance` as ever.
    wrapper = _stock_lru_cache(0)(hide_from_warnings(look_up, function))
    functools.update_wrapper(wrapper, stock, updated=())
    vars(wrapper).update(vars(stock), cache_info=cache.cache_info, cache_clear=cache.cache_clear)
    if kind == TRACE_CACHE:
        wrapper.explain = cache.explain
    return wrapper


class _Property:
    """What is known of one `cached_property`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.site = site_of(PROPERTY, function, ("<unknown>", 0))
        # By the address of each instance: a weak reference, the result's address, and its origin.
        self.results: dict[int, tuple[Any, int, Origin]] = {}


# By address, since a subclass need not be hashable.
_properties: dict[int, tuple[Any, _Property]] = {}


def _known(descriptor: Any) -> _Property:
    if (address := id(descriptor)) not in _properties:
        reference = weakref.ref(descriptor, functools.partial(_properties.pop, address))
        _properties.setdefault(address, (reference, _Property(descriptor.func)))
    return _properties[address][1]


@hide_from_warnings
def _get(self: Any, instance: Any, owner: type | None = None) -> Any:
    if instance is None or not _is_audited(getattr(self.func, "__module__", None)):
        return _stock_get(self, instance, owner)
    if self.attrname in getattr(instance, "__dict__", ()):
        return _hit(self, instance)
    start = _clock()
    with Call() as call:
        value = _stock_get(self, instance, owner)
    origin = _note_miss(_known(self).site, call, value, start, self.func, (instance,), {})
    _remember(self, instance, value, origin)
    return value


def _hit(descriptor: Any, instance: object) -> Any:
    value, known = vars(instance)[descriptor.attrname], _known(descriptor)
    row = known.results.get(id(instance))
    if row is None or row[1] != id(value):
        return value
    count = len(known.site.findings)
    given = _note_hit(known.site, row[2], value, descriptor.func, (instance,), {})
    if len(known.site.findings) > count:
        _note_what_holds(known.site, instance, value)
    return given


def _note_what_holds(site: Site, instance: object, value: object) -> None:
    if not type(instance).__weakrefoffset__ or _values.holds(value, instance):
        site.cannot_be_weak = True


def _remember(descriptor: Any, instance: object, value: object, origin: Origin | None) -> None:
    known = _known(descriptor)
    known.results.pop(id(instance), None)
    if origin is None:
        return
    if AT_RISK in known.site.findings and known.site.findings[AT_RISK].count == 1 and origin.reads:
        _note_what_holds(known.site, instance, value)
    if type(instance).__weakrefoffset__:
        reference = weakref.ref(instance, functools.partial(known.results.pop, id(instance)))
        known.results[id(instance)] = reference, id(value), origin
        if not hasattr(descriptor, "__set__"):
            descriptor.__class__ = _seeing_hits(descriptor.__class__)


@functools.cache
def _seeing_hits(cls: Any) -> type:
    """Python asks a descriptor before the instance's dict only if it has `__set__`."""

    @hide_from_warnings
    def __get__(self: Any, instance: object, owner: type | None = None) -> Any:
        if instance is None or self.attrname not in instance.__dict__:
            return cls.__get__(self, instance, owner)
        if (site := _known(self).site).hits_to_skip > 0:
            site.hits_to_skip -= 1
            return instance.__dict__[self.attrname]
        return _hit(self, instance)

    names = {"__get__": __get__, "__set__": _set, "__delete__": _delete}
    return type(cls.__name__, (cls,), {**names, "__slots__": (), "__module__": cls.__module__})


def _set(descriptor: Any, instance: object, value: object) -> None:
    _known(descriptor).results.pop(id(instance), None)
    vars(instance)[descriptor.attrname] = value


def _delete(descriptor: Any, instance: object) -> None:
    _known(descriptor).results.pop(id(instance), None)
    if vars(instance).pop(descriptor.attrname, descriptor) is descriptor:
        name = type(instance).__name__
        raise AttributeError(f"{name!r} object has no attribute {descriptor.attrname!r}")
