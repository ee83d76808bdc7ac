"""The function that `trace_cache` returns."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import shared
from ..shared import NO_ENTRY, observe_misses, trace_probes
from . import recordings
from .audiences import audience
from .caches import Cache, claim, find, find_quickly
from .entries import Call, new_entry
from .recordings import Recording
from .signatures import signature

# These hold no tracer, so no framework need be asked whether it is tracing.
_ATOMS = type(None), bool, int, float, str


def cached_function(
    cache: Cache,
    function: Callable[..., Any],
    handles: Any,
    calls_if_unhashable: bool,
    key: Callable[..., Any] | None = None,
    /,
) -> Callable[..., Any]:
    """Return what looks a call up in `cache`, and on a miss records `function` and stores that.

    `handles` is None, or the `shared.weak.FirstArguments` that holds those weakly. If the
    cache has `parameters`, what `key` returns stands for the arguments, or else their signature.
    """

    # A plain function takes half the C stack of an object with __call__, when it recurses.
    def cached(*args: Any, **kwargs: Any) -> Any:
        if not (kwargs or cache.parameters) and (entry := find_quickly(cache, args)) is not None:
            return entry.result
        if (call := _call_of(cache, args, kwargs, handles, key, calls_if_unhashable)) is None:
            return function(*args, **kwargs)
        stores_seen = cache._stores
        if (entry := find(cache, call)) is not None:
            return entry.result
        recording = Recording()
        recording._call = call
        try:
            if (entry := claim(cache, recording, stores_seen)) is not None:
                result = entry.result
            else:
                _begin(cache, recording)
                result = function(*args, **kwargs)
                _store(cache, recording, result, handles)
            _end(cache, recording)
        except BaseException:
            recording.is_finished = True
            try:
                _end(cache, recording)
            except BaseException:
                _end(cache, recording)  # An interrupt cut the first attempt short.
                raise
            raise
        return result

    return cached


def _handle_of(handles: Any, args: tuple[Any, ...]) -> Any:
    handle = handles.by_address.get(id(args[0])) if args else None
    return handles.handle_of(args) if handle is None or handle() is not args[0] else handle


def _call_of(
    cache: Cache,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    handles: Any,
    key: Callable[..., Any] | None,
    is_lenient: bool,
) -> Call | None:
    first = () if handles is None else (_handle_of(handles, args),)
    others = args[len(first) :]
    values: tuple[Any, ...] = ()
    if cache.parameters is None:
        values = (*first, *others, *kwargs.values()) if first or kwargs else args
    elif key is not None:
        values = (*first, key(*args, **kwargs))
    try:
        if cache.parameters is not None and key is None:
            return Call((*first, signature(others, kwargs, cache.parameters)), ())
        return Call(values, tuple(kwargs) if key is None else ())
    except TypeError as error:
        if not is_lenient:
            shared.reasons.refuse_unhashable(cache, values, error)
    cache.recount(shared.UNHASHABLE_ARGUMENT, 0)
    for dependency in cache.dependencies:
        dependency._depend()
    return None


def _begin(cache: Cache, recording: Recording) -> None:
    recording.is_observing = observe_misses[0]
    recordings.start(recording, audience())
    recordings.listen(recording)
    for dependency in cache.dependencies:
        dependency._depend()


def _store(cache: Cache, recording: Recording, result: Any, handles: Any) -> None:
    recordings.finish(recording)
    reason = recording.why_uncacheable
    if reason is None and type(result) not in _ATOMS and may_be_tracing():
        reason = shared.hooks.reason_not_to_cache(result)
    if reason is None:
        selection, key = shared.recordings.key_so_far(recording)
        entry = new_entry(selection, key, result, recording.effects())
        if selection.is_polled or recording._notes is not None:
            outcome = shared.polling.settle(cache, recording, selection, key, recording._call.hash)
            if isinstance(outcome, str):
                reason = outcome
            else:
                entry.selection, entry.key = outcome
    if reason is not None:
        cache.set_reason(shared.reasons.not_cached(reason))
        return
    entry._call = recording._call
    if recording._reason is not NO_ENTRY:
        recording._reason.note_stored(entry.key)
    cache.store(entry)
    if handles is not None:
        recording._call.values[0].dependents.add(entry, cache)


def may_be_tracing() -> bool:
    for module, probe, idle in trace_probes[0]:
        if (module is None or module in sys.modules) and (answer := probe()) is not idle and answer:
            return True
    return False


def _end(cache: Cache, recording: Recording) -> None:
    recordings.finish(recording)
    recordings.forget(recording)
    cache.finish(recording)
