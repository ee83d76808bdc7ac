"""The function that `trace_cache` returns."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from hotscope._common import trace_probes, upward

from . import recordings
from .audiences import audience
from .caches import Cache, claim, find
from .entries import Call, new_entry
from .flights import Flight
from .keys import Key

# These hold no tracer, so no framework need be asked whether it is tracing.
_ATOMS = type(None), bool, int, float, str


def cached_function(cache: Cache, function: Callable[..., Any], /) -> Callable[..., Any]:
    """Return what looks a call up in `cache`, and on a miss records `function` and stores that."""

    # A plain function takes half the C stack of an object with __call__, when it recurses.
    def cached(*args: Any, **kwargs: Any) -> Any:
        call, stores_seen = _call_of(cache, args, kwargs), cache._stores
        if (entry := find(cache, call)) is not None:
            return entry.result
        flight = Flight()
        flight._call = call
        try:
            if (entry := claim(cache, flight, stores_seen)) is not None:
                result = entry.result
            else:
                _begin(cache, flight)
                result = function(*args, **kwargs)
                _store(cache, flight, result)
            _end(cache, flight)
        except BaseException:
            flight.has_landed = True
            try:
                _end(cache, flight)
            except BaseException:
                _end(cache, flight)  # An interrupt cut the first attempt short.
                raise
            raise
        return result

    return cached


def _call_of(cache: Cache, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    values = (*args, *kwargs.values()) if kwargs else args
    try:
        return Call(values, tuple(kwargs))
    except TypeError as error:
        raise upward.unhashable_argument_error(cache.name, values, error) from error


def _begin(cache: Cache, flight: Flight) -> None:
    recordings.start(flight.recording, audience())
    recordings.listen(flight.recording)
    cache.read_dependencies()


def _store(cache: Cache, flight: Flight, result: Any) -> None:
    recording = flight.recording
    recordings.finish(recording)
    may_hold_tracer = type(result) not in _ATOMS and _may_be_tracing()
    if may_hold_tracer and (reason := upward.reason_not_to_cache(result)) is not None:
        cache._reason = reason
    elif not recording.is_spoiled:
        entry = new_entry(*recording.key(), result, recording.effects())
        if entry.selection._memo is None and not upward.confirm_externals(cache, entry.key):
            return
        entry._call = flight._call
        in_force = flight._reason[1] if isinstance(flight._reason, tuple) else None
        if in_force is not None and _have_very_same_values(in_force, entry.key):
            # The entry keeps the reason's values alive anyway. One with a key function may change.
            entry.key, flight._reason = in_force, flight._reason if in_force._functions else None
        cache.store(entry)


def _may_be_tracing() -> bool:
    for module, probe, idle in trace_probes[0]:
        if (module is None or module in sys.modules) and (answer := probe()) is not idle and answer:
            return True
    return False


def _have_very_same_values(a: Key, b: Key) -> bool:
    return a._sources is b._sources and all(map(operator.is_, a._values, b._values))


def _end(cache: Cache, flight: Flight) -> None:
    recordings.finish(flight.recording)
    recordings.forget(flight.recording)
    cache.land(flight)
