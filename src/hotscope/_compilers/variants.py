"""One compiled function per context that a function depends on.

The compiler has a cache of its own, by shape, and any later trace may read more than the first.
So each variant's key is the union of what its traces read, and grows with them.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import weakref
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

from .._caches.cache import Settings, new_cache
from .._core import core
from .._core.shared import CARRIED
from .._core.shared.keys import rows_of
from .._core.shared.polling import confirm, settled_key
from .._core.shared.reasons import not_cached
from .._core.shared.recordings import catch_up, listening, scope_of
from .._sources.externals import external_values
from .._sources.recordings import has_bindings_inside
from . import inner_caches
from .following import escapes

if TYPE_CHECKING:
    from .._sources.sources import Source

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]

_RETRACED = "no variable changed, but the compiler traced again, as it does for new shapes or types"


class _Outgrown(BaseException):
    """Stops a trace before the compiler keeps it, where other callers might take it for theirs."""

    def __init__(self, variant: _Variant) -> None:
        super().__init__("hotscope.specialize raised this to restart the trace; do not catch it")
        self.variant = variant


class _State(enum.Enum):
    """Where a variant is in its life."""

    # No trace has ended yet. Only the call that made it can reach it, and others wait for that.
    PRIVATE = enum.auto()
    # The cache has it under `entry`, which a later trace may replace with one that reads more.
    SHARED = enum.auto()
    # It has no entry, so no call gets in. It is shared again if a longer key fits all its traces.
    RETIRED = enum.auto()


class _Variant(core.CallCounter):
    """One compiled function."""

    def __init__(
        self, dispatcher: Dispatcher, recording: core.Recording, sources: tuple[Source, ...]
    ) -> None:
        super().__init__()
        self.state = _State.PRIVATE
        self.dispatcher = dispatcher
        self.first_recording = recording
        self.sources = sources
        # What its traces have read, whether or not the cache has it under that key.
        self.last_key: core.Key | None = None
        # The recordings that span a whole call, while no trace is using them, and the sources that
        # each has read before the compiler ran.
        self.idle_recordings: dict[core.Recording, Container[object]] = {}
        self.externals_outside = external_values()
        # The externals that the compiler had not changed when the first trace began.
        self.left_alone: set[object] = set()
        # Tracked getters' answers that held inside the compiler, and have yet to be asked outside.
        self.unconfirmed: dict[Any, object] = {}
        function = dispatcher.function

        # A fresh function each time, since compilers cache by function.
        @functools.wraps(function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            with _Trace(self) as scope, scope:
                return function(*args, **kwargs)

        escapes.connect()
        self.compiled = dispatcher.compiler(traced)

    def read_known_sources(self) -> None:
        for dependency in self.dispatcher.cache.dependencies:
            dependency._depend()
        core.selection_of(self.sources).read()

    def call(
        self, adapt: Callable[[Any], Any] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        target = self.compiled if adapt is None else adapt(self.compiled)
        if self.direct is not None:
            return target(*args, **kwargs)
        # Record the compiler too, so that its own scopes count as inside the call.
        is_first = self.state is _State.PRIVATE
        recording = self.first_recording if is_first else core.Recording()
        try:
            with recording, scope_of(recording):
                self.read_known_sources()
                self.idle_recordings[recording] = set(recording.values())
                return target(*args, **kwargs)
        finally:
            self.idle_recordings.pop(recording, None)
            if self.unconfirmed:
                self._confirm_outside()

    def _confirm_outside(self) -> None:
        answers, self.unconfirmed = self.unconfirmed, {}
        key = core.selection_of(tuple(answers)).key_of(tuple(answers.values()))
        if (reason := confirm(self.dispatcher.cache, key)) is None:
            self.left_alone |= answers.keys()
        else:
            self._retire()
            self.dispatcher.cache.set_reason(not_cached(reason))

    def learn_of_compiler(self, whole_call: core.Recording) -> None:
        """See what it has changed, at the start of the first trace."""
        outside, self.externals_outside = self.externals_outside, {}
        self.left_alone |= {e for e, value in outside.items() if e._confirm(value)}
        known = {source for source in whole_call.values() if source._is_polled and source._confirm}
        # One that changes nothing can do without a recording of the whole call from now on.
        if known <= self.left_alone and not has_bindings_inside(whole_call):
            self.direct = self.compiled

    def absorb(
        self, recording: core.Recording, read_beforehand: Container[object], own_reason: str | None
    ) -> None:
        """Key the variant on what a trace has read, as well as on what it was keyed on."""

        def was_outer_value(external: Any, value: object) -> bool:
            if external in read_beforehand:
                return True
            if external not in core.externals and self.state is _State.PRIVATE and is_whole_call:
                self.unconfirmed[external] = value
            elif external not in self.left_alone:
                return False
            return bool(external._confirm(value))

        is_whole_call = recording is self.first_recording
        catch_up(recording)
        old = self.entry
        effects = tuple(dict.fromkeys((*(old.effects if old else ()), *recording.effects())))
        new = core.new_entry(*settled_key(recording), self, effects)
        self.sources, self.last_key = new.selection.sources, new.key
        reason = confirm(self.dispatcher.cache, new.key, recording, 0, was_outer_value)
        reason = reason or recording.why_uncacheable or own_reason
        if reason is not None:
            self.dispatcher.cache.set_reason(not_cached(reason))
        is_sound = reason is None

        if self.state is _State.PRIVATE:
            self._share(new) if is_sound else self._retire()
            # Running the compiled code may need the threads that are waiting.
            self.dispatcher.cache.finish(self.first_recording)
        elif old is not None and is_sound and new.key == old.key:
            if new.effects != old.effects:
                self._share(new)
        else:
            self._retire()
            if self.callers > 1:
                raise _Outgrown(self)
            if old is not None and is_sound and _extends(new, old):
                self._share(new)

    def _share(self, entry: core.CacheEntry) -> None:
        self.state, self.entry = _State.SHARED, entry
        self.dispatcher.cache.store(entry)

    def _retire(self) -> None:
        self.state, entry, self.entry = _State.RETIRED, self.entry, None
        if entry is not None:
            self.dispatcher.cache.remove(entry)


def _extends(new: core.CacheEntry, old: core.CacheEntry) -> bool:
    values = {source: value for source, value, _ in rows_of(new.key)}
    # A trace on another thread may have added to the old sources since this one began.
    shared = tuple(values[source] for source in old.selection.sources if source in values)
    return len(shared) == len(old.selection.sources) and bool(
        old.selection.key_of(shared) == old.key
    )


class _Trace:
    """Records one trace. TensorFlow's autograph rewrites functions, but not a class's `with`."""

    def __init__(self, variant: _Variant) -> None:
        self._variant = variant
        self._cleanup = contextlib.ExitStack()
        self._recording = core.Recording()
        self._read_beforehand: Container[object] = ()

    def __enter__(self) -> core.Scope:
        variant, own = self._variant, self._recording
        variant.dispatcher.count_trace(variant)
        with self._cleanup:
            whole_call = next((r for r in listening(CARRIED) if r in variant.idle_recordings), None)
            if whole_call is not None:
                self._recording = whole_call
                read = self._read_beforehand = variant.idle_recordings.pop(whole_call)
                self._cleanup.callback(variant.idle_recordings.update, {whole_call: read})
                if variant.state is _State.PRIVATE:
                    variant.learn_of_compiler(whole_call)
            self._cleanup.enter_context(own)
            if whole_call is None:
                with scope_of(own):
                    variant.read_known_sources()
            self._cleanup.enter_context(inner_caches.hidden_from(own, weakref.ref(variant)))
            self._cleanup = self._cleanup.pop_all()
        self._own = own
        return scope_of(own)

    def __exit__(self, exc_type: object, *exc_info: object) -> None:
        with self._cleanup:
            self._variant.dispatcher.hits_at_last_trace = self._variant.dispatcher.cache.hits
            if exc_type is None:
                self._variant.absorb(
                    self._recording, self._read_beforehand, self._own.why_uncacheable
                )


class Dispatcher:
    """Sends each call to the variant for its context, and makes one if there is none."""

    def __init__(
        self, compiler: Compiler, function: Callable[..., Any], settings: Settings
    ) -> None:
        self.compiler = compiler
        self.function = function
        self.settings = settings
        self.cache = new_cache("specialize", function, settings)
        self.hits_at_last_trace = 0
        escapes.connect()

    def count_trace(self, variant: _Variant) -> None:
        """A call that found its variant was counted as a hit. One call may trace several times."""
        if variant.state is not _State.PRIVATE and self.cache.hits != self.hits_at_last_trace:
            self.cache.recount(_RETRACED, 1)

    @functools.cached_property
    def sample(self) -> Callable[..., Any]:
        """What the compiler makes, to see which methods it has. It is never called."""
        return self.compiler(self.function)

    def caller(self, adapt: Callable[[Any], Any] | None) -> Callable[..., Any]:
        """Return what calls the compiled function for the context, or what `adapt` makes of it."""
        call, cache = functools.partial(self._call, adapt), self.cache
        checked = functools.partial(escapes.call, lambda *a, **k: call(cache.find(), None, a, k))
        return core.CountedCall(cache, _Outgrown, call, checked) if adapt is None else checked

    def _call(
        self,
        adapt: Callable[[Any], Any] | None,
        entry: core.CacheEntry | None,
        outgrown: _Outgrown | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if outgrown is not None and entry is not None and outgrown.variant is not entry.result:
            raise outgrown
        sources: tuple[Source, ...] = ()
        while True:
            recording = core.Recording()
            try:
                if entry is None and (entry := self.cache.claim(recording)) is not None:
                    self.cache.finish(recording)
                variant = _Variant(self, recording, sources) if entry is None else entry.result
                if variant.enter(entry):
                    try:
                        return variant.call(adapt, args, kwargs)
                    except _Outgrown as error:
                        if error.variant is not variant:
                            raise
                    finally:
                        variant.leave()
            finally:
                recording.is_given_up = True  # in case an interrupt keeps it from finishing
                self.cache.finish(recording)
            if entry is not None:
                self.cache.remove(entry)
            entry, sources = None, variant.sources
