"""One compiled function per context that a function depends on.

The compiler has a cache of its own, by shape, and any later trace may read more than the first.
So each variant's key is the union of what its traces read, and grows with them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from ._backend import core
from ._cache import Cache, Call, Dependency, Settings, check_function, checked_settings, new_entry
from ._flights import Flight
from ._keys import selection_of
from ._trace_cache import Decorator
from ._tracking import Recording

# The compiler keys on the arguments itself.
_ANY_CALL = Call(0, (), ())

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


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


class _Variant:
    """One compiled function. It is private to its first caller until a trace has ended."""

    def __init__(
        self, dispatcher: _Dispatcher, flight: Flight | None, sources: Iterable[Any]
    ) -> None:
        self.cache = dispatcher.cache
        self.flight = flight
        self.entry: core.CacheEntry | None = None
        self.sources = tuple(sources)
        self.callers: list[None] = []
        function = dispatcher.function

        # A fresh function each time, since compilers cache by function.
        @functools.wraps(function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            with _Trace(self) as scope, scope:
                return function(*args, **kwargs)

        self.compiled = dispatcher.compiler(traced)

    def absorb(self, recording: Recording) -> None:
        """Key the variant on what a trace has read, as well as on what it was keyed on."""
        entry, is_first, self.flight = self.entry, self.flight is not None, None
        earlier_effects = () if entry is None else entry.effects
        effects = dict.fromkeys((*earlier_effects, *recording.effects.copy()))
        new = new_entry(self, recording.reads.copy(), effects)
        self.sources = new.selection.sources

        if entry is not None and new.key == entry.key and not recording.spoiled:
            if new.effects == earlier_effects:
                return
        elif not is_first:
            # Callers check `entry` after they sign in, so from here on none can join.
            self.entry = None
            if entry is not None:
                self.cache.remove(entry)
            if len(self.callers) > 1:
                raise _Outgrown(self)
            if entry is None or not _extends(new, entry):
                return
        if not recording.spoiled:
            self.entry = new
            self.cache.store(_ANY_CALL, new)


def _extends(new: core.CacheEntry, old: core.CacheEntry) -> bool:
    values = dict(zip(new.selection.sources, new.key._values, strict=True))
    return bool(old.selection.key_of(tuple(map(values.get, old.selection.sources))) == old.key)


class _Trace:
    """Records one trace. TensorFlow's autograph rewrites functions, but not a class's `with`."""

    def __init__(self, variant: _Variant) -> None:
        self._variant = variant
        self._recording = Recording()

    def __enter__(self) -> core.Scope:
        variant, recording = self._variant, self._recording
        if variant.flight is not None:
            variant.flight.recording = recording
        recording.__enter__()
        try:
            with recording.scope():
                variant.cache.read_dependencies()
                selection_of(variant.sources).read()
        except BaseException:
            recording.__exit__()
            raise
        return recording.scope()

    def __exit__(self, exc_type: object, *exc_info: object) -> None:
        self._recording.__exit__()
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

    def call(
        self, adapt: Callable[[Any], Any] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call the compiled function for this context, or what `adapt` makes of it."""
        entry = self.cache.table.hit(0, (), ())
        flight: Flight | None = None
        sources: tuple[Any, ...] = ()
        while True:
            try:
                if entry is None:
                    flight = Flight()
                    entry = self.cache.claim(_ANY_CALL, flight)
                variant = _Variant(self, flight, sources) if entry is None else entry.result
                variant.callers.append(None)
                try:
                    if variant.entry is entry:
                        compiled = variant.compiled
                        return (compiled if adapt is None else adapt(compiled))(*args, **kwargs)
                except _Outgrown as outgrown:
                    if outgrown.variant is not variant:
                        raise
                    sources = variant.sources
                finally:
                    variant.callers.pop()
            finally:
                if flight is not None:
                    self.cache.release(_ANY_CALL, flight)
            entry = flight = None


class Specialized:
    """A function under `specialize`.

    The compiled function's own methods, such as `lower` and `get_concrete_function`, are here
    too, and act on the variant for the context that they are called in.
    """

    # Tells TensorFlow's autograph to call this as it is.
    autograph_info__ = None

    def __init__(self, dispatcher: _Dispatcher, adapt: Callable[[Any], Any] | None = None) -> None:
        self._dispatcher = dispatcher
        self._adapt = adapt

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher.call(self._adapt, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        if instance is None or self._adapt is not None:
            return self

        # The compiler binds it, since tf.function keeps a function for each instance.
        def bind(compiled: Any) -> Any:
            if hasattr(type(compiled), "__get__"):
                return compiled.__get__(instance, type(instance))
            return MethodType(compiled, instance)

        bound = Specialized(self._dispatcher)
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
