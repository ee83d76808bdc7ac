"""Watches `functools.lru_cache`, `cache` and `cached_property`."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._core.shared import PACKAGE
from ._calls import Call, Reads, hide_from_warnings
from ._findings import CACHE, PROPERTY, Site

_stock_lru_cache: Any = functools.lru_cache
_stock_get: Any = functools.cached_property.__get__
# No user of the audit could mend their caches.
_NOT_AUDITED = {*sys.stdlib_module_names, PACKAGE, "_pytest"}


def watch() -> None:
    functools.lru_cache = _lru_cache  # `functools.cache` calls this too.
    functools.cached_property.__get__ = _get  # type: ignore[method-assign]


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
        return _audited(_stock_lru_cache(128, typed), place, maxsize)
    return functools.partial(_audited, stock, place)


class _Result:
    """What the real cache holds for a call that read something. It goes when its entry does."""

    __slots__ = ("is_new", "reads", "value")

    def __init__(self, value: object, reads: Reads) -> None:
        self.value, self.reads, self.is_new = value, reads, True


def _audited(decorate: Any, place: tuple[str, int], function: Callable[..., Any]) -> Any:
    stock = decorate(function)
    if stock.cache_parameters()["maxsize"] == 0:
        return stock
    site = Site(CACHE, function, place)

    def miss(*args: Any, **kwargs: Any) -> Any:
        with Call() as call:
            value = function(*args, **kwargs)
        return _Result(value, call.reads) if site.note_reads(call.reads) else value

    def look_up(*args: Any, **kwargs: Any) -> Any:
        result = cache(*args, **kwargs)
        if type(result) is not _Result:
            return result
        if result.is_new:
            result.is_new = False
        else:
            site.note_hit(result.reads)
        return result.value

    cache = decorate(hide_from_warnings(miss, function))
    # A real wrapper that holds nothing, so that it binds, pickles and passes `isinstance` as ever.
    wrapper = _stock_lru_cache(0)(hide_from_warnings(look_up, function))
    vars(wrapper).update(vars(stock), cache_info=cache.cache_info, cache_clear=cache.cache_clear)
    return wrapper


class _Property:
    """What is known of one `cached_property`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.site = Site(PROPERTY, function, ("<unknown>", 0))
        # By the address of each instance: a weak reference, the result's address, and the reads.
        self.results: dict[int, tuple[Any, int, Reads]] = {}


_properties: weakref.WeakKeyDictionary[Any, _Property] = weakref.WeakKeyDictionary()


@hide_from_warnings
def _get(self: Any, instance: Any, owner: type | None = None) -> Any:
    if instance is None or not _is_audited(getattr(self.func, "__module__", None)):
        return _stock_get(self, instance, owner)
    if isinstance(self, _SeesHits) and self.attrname in vars(instance):
        value, known = vars(instance)[self.attrname], _properties[self]
        _, address, reads = known.results.get(id(instance), (None, None, {}))
        if address == id(value):
            known.site.note_hit(reads)
        return value
    with Call() as call:
        value = _stock_get(self, instance, owner)
    if call.reads or isinstance(self, _SeesHits):
        _remember(self, instance, value, call.reads)
    return value


def _remember(descriptor: Any, instance: object, value: object, reads: Reads) -> None:
    known = _properties.get(descriptor) or _properties.setdefault(
        descriptor, _Property(descriptor.func)
    )
    known.results.pop(id(instance), None)
    if known.site.note_reads(reads) and type(instance).__weakrefoffset__:
        reference = weakref.ref(instance, functools.partial(known.results.pop, id(instance)))
        known.results[id(instance)] = reference, id(value), reads
        if not hasattr(descriptor, "__set__"):
            descriptor.__class__ = _seeing_hits(descriptor.__class__)


class _SeesHits:
    """Python asks a descriptor before the instance's dict only if it has `__set__`."""

    __slots__ = ()
    attrname: str

    def __set__(self, instance: object, value: object) -> None:
        _properties[self].results.pop(id(instance), None)
        vars(instance)[self.attrname] = value

    def __delete__(self, instance: object) -> None:
        _properties[self].results.pop(id(instance), None)
        if vars(instance).pop(self.attrname, self) is self:
            name = type(instance).__name__
            raise AttributeError(f"{name!r} object has no attribute {self.attrname!r}")


@functools.cache
def _seeing_hits(cls: type) -> type:
    return type(cls.__name__, (cls, _SeesHits), {"__slots__": (), "__module__": cls.__module__})
