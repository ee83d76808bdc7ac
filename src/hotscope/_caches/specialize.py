"""One compiled function per context that a function depends on.

The compiler has a cache of its own, by shape, and any later trace may read more than the first.
So each variant's key is the union of what its traces read, and grows with them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from hotscope._backend import core
from hotscope._common import exported
from hotscope._reads.recordings import Recording, has_bindings_above, markers

from .cache import Cache, Call, Dependency, Settings, check_function, checked_settings, new_entry
from .flights import Flight
from .keys import key_of_reads, selection_of
from .trace_cache import Decorator

# The compiler keys on the arguments itself.
_ANY_CALL = Call(0, (), ())

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


@exported
def specialize(
    compiler: Compiler, *, maxsize: int | None = 128, depends_on: Iterable[Dependency] = ()
) -> Decorator:
    """Make a lazy compiler, such as `jax.jit` or `tf.function`, follow the context.

    The decorated function is compiled once for each combination of the values that it reads.
    `maxsize` and `depends_on` are as for `trace_cache`.
    """
    if not callable(compiler):
        raise TypeError(f"specialize takes a compiler, such as jax.jit, not {compiler!r}")
    return functools.partial(_specialized, compiler, checked_settings(maxsize, depends_on))


def _specialized(compiler: Compiler, settings: Settings, function: Callable[..., Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_specialized(compiler, settings, function.__func__))
    cache = Cache(check_function("specialize", function), settings)
    return cache.expose_on(Specialized(_Dispatcher(compiler, function, cache)), function)


class _Outgrown(BaseException):
    """Stops a trace before the compiler keeps it, where other callers might take it for theirs."""

    def __init__(self, variant: _Variant) -> None:
        super().__init__("hotscope.specialize will repeat this trace; let the exception pass")
        self.variant = variant


class _Variant(core.Gate):
    """One compiled function. It is private to its first caller until a trace has ended."""

    def __init__(
        self, dispatcher: _Dispatcher, flight: Flight | None, sources: Iterable[Any]
    ) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self.flight = flight
        self.sources = tuple(sources)
        # The recordings that span a whole call, while no trace is using them.
        self.idle_recordings: set[Recording] = set()
        function = dispatcher.function

        # A fresh function each time, since compilers cache by function.
        @functools.wraps(function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            with _Trace(self) as scope, scope:
                return function(*args, **kwargs)

        self.compiled = dispatcher.compiler(traced)

    def read_known_sources(self) -> None:
        self.dispatcher.cache.read_dependencies()
        selection_of(self.sources).read()

    def call(
        self, adapt: Callable[[Any], Any] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        target = self.compiled if adapt is None else adapt(self.compiled)
        if self.direct is not None:
            return target(*args, **kwargs)
        # Record the compiler too, so that its own scopes count as inside the call.
        recording = Recording() if self.flight is None else self.flight.recording
        self.idle_recordings.add(recording)
        try:
            with recording, recording.scope():
                self.read_known_sources()
                return target(*args, **kwargs)
        finally:
            self.idle_recordings.discard(recording)

    def absorb(self, recording: Recording) -> None:
        """Key the variant on what a trace has read, as well as on what it was keyed on."""
        cache, entry = self.dispatcher.cache, self.entry
        flight, self.flight = self.flight, None
        new = new_entry(self, recording, () if entry is None else entry.effects)
        self.sources = new.selection.sources

        if entry is not None and new.key == entry.key and not recording.spoiled:
            if new.effects == entry.effects:
                return
        elif flight is None:
            self.entry = None
            if entry is not None:
                cache.remove(entry)
            if self.callers > 1:
                raise _Outgrown(self)
            if entry is None or not _extends(new, entry):
                return
        if not recording.spoiled:
            self.entry = new
            cache.store(_ANY_CALL, new)
        if flight is not None:
            # Running the compiled code may need the threads that are waiting.
            cache.release(_ANY_CALL, flight)


def _extends(new: core.CacheEntry, old: core.CacheEntry) -> bool:
    values = dict(zip(new.selection.sources, new.key._values, strict=True))
    return bool(key_of_reads({s: values.get(s) for s in old.selection.sources})[1] == old.key)


class _Trace:
    """Records one trace. TensorFlow's autograph rewrites functions, but not a class's `with`."""

    def __init__(self, variant: _Variant) -> None:
        self._variant = variant
        self._cleanup = contextlib.ExitStack()
        self._recording: Recording

    def __enter__(self) -> contextlib.AbstractContextManager[None]:
        variant = self._variant
        for marker in markers(core.binding_of(core.RECORDING)):
            if marker.value in variant.idle_recordings:
                self._recording = marker.value
                variant.idle_recordings.remove(self._recording)
                self._cleanup.callback(variant.idle_recordings.add, self._recording)
                # A compiler that binds nothing can do without this from now on.
                if variant.flight is not None and not has_bindings_above(self._recording):
                    variant.direct = variant.compiled
                return contextlib.nullcontext()

        self._recording = Recording()
        with self._cleanup:
            self._cleanup.enter_context(self._recording)
            with self._recording.scope():
                variant.read_known_sources()
            self._cleanup = self._cleanup.pop_all()
        return self._recording.scope()

    def __exit__(self, exc_type: object, *exc_info: object) -> None:
        with self._cleanup:
            if exc_type is None:
                self._variant.absorb(self._recording)


class _Dispatcher:
    def __init__(self, compiler: Compiler, function: Callable[..., Any], cache: Cache) -> None:
        self.compiler = compiler
        self.function = function
        self.cache = cache

    @functools.cached_property
    def sample(self) -> Callable[..., Any]:
        """What the compiler makes, to see which methods it has. It is never called."""
        return self.compiler(self.function)

    def caller(self, adapt: Callable[[Any], Any] | None) -> Callable[..., Any]:
        """Return what calls the compiled function for the context, or what `adapt` makes of it."""
        call, table = functools.partial(self._call, adapt), self.cache.table
        if adapt is None:
            return core.GatedCall(table, _Outgrown, call)
        return lambda *args, **kwargs: call(table.hit(*_ANY_CALL), None, args, kwargs)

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
        sources: tuple[Any, ...] = ()
        while True:
            flight = Flight() if entry is None else None
            try:
                if flight is not None and (entry := self.cache.claim(_ANY_CALL, flight)):
                    self.cache.release(_ANY_CALL, flight)
                variant = _Variant(self, flight, sources) if entry is None else entry.result
                if variant.enter(entry):
                    try:
                        return variant.call(adapt, args, kwargs)
                    except _Outgrown as error:
                        if error.variant is not variant:
                            raise
                    finally:
                        variant.leave()
            finally:
                if flight is not None:
                    self.cache.release(_ANY_CALL, flight)
            if entry is not None:
                self.cache.remove(entry)
            entry, sources = None, variant.sources


class Specialized:
    """A function under `specialize`.

    The compiled function's own methods, such as `lower` and `get_concrete_function`, are here
    too, and act on the variant for the context that they are called in.
    """

    # Tells TensorFlow's autograph to call this as it is.
    autograph_info__ = None
    # As a slot, `__call__` can be a native callable of each instance's own.
    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(self, dispatcher: _Dispatcher, adapt: Callable[[Any], Any] | None = None) -> None:
        self._dispatcher = dispatcher
        self._adapt = adapt
        self.__call__ = dispatcher.caller(adapt)

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        if instance is None or self._adapt is not None:
            return self

        # The compiler binds it, since tf.function keeps a function for each instance.
        def bind(compiled: Any) -> Any:
            if hasattr(type(compiled), "__get__"):
                return compiled.__get__(instance, type(instance))
            return MethodType(compiled, instance)

        bound = Specialized(self._dispatcher, bind)
        wrapped = MethodType(self._dispatcher.function, instance)
        vars(bound).update(vars(self), _adapt=bind, __wrapped__=wrapped)
        return bound

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self._dispatcher.sample, name, None)):
            raise AttributeError(f"a specialized function has no attribute {name!r}")
        adapt = self._adapt or (lambda compiled: compiled)
        return Specialized(self._dispatcher, lambda compiled: getattr(adapt(compiled), name))

    def __reduce__(self) -> str:
        name: str = vars(self)["__qualname__"]
        return name
