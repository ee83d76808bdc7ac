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
# No user of the audit could fix their caches.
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


def _audited(decorate: Any, place: tuple[str, int], user_function: Callable[..., Any]) -> Any:
    stock = decorate(function := user_function)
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
            site.note_hit(result.reads, (args, kwargs))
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
    with Call() as call:
        value = _stock_get(self, instance, owner)
    if call.reads or id(self) in _properties:
        _remember(self, instance, value, call.reads)
    return value


def _hit(descriptor: Any, instance: object) -> Any:
    value, known = vars(instance)[descriptor.attrname], _known(descriptor)
    _, address, reads = known.results.get(id(instance), (None, None, {}))
    if address == id(value):
        known.site.note_hit(reads)
    return value


def _remember(descriptor: Any, instance: object, value: object, reads: Reads) -> None:
    known = _known(descriptor)
    known.results.pop(id(instance), None)
    if known.site.note_reads(reads) and type(instance).__weakrefoffset__:
        reference = weakref.ref(instance, functools.partial(known.results.pop, id(instance)))
        known.results[id(instance)] = reference, id(value), reads
        if not hasattr(descriptor, "__set__"):
            descriptor.__class__ = _seeing_hits(descriptor.__class__)


@functools.cache
def _seeing_hits(cls: Any) -> type:
    """Python asks a descriptor before the instance's dict only if it has `__set__`."""

    @hide_from_warnings
    def __get__(self: Any, instance: object, owner: type | None = None) -> Any:
        if instance is not None and self.attrname in vars(instance):
            return _hit(self, instance)
        return cls.__get__(self, instance, owner)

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
