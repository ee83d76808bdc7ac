"""What a recording is told of. `hotscope._sources.recordings` explains how these travel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .. import shared
from ..shared import CARRIED, CONTEXT, LOCAL, SHARED, resolve
from .chain import Binding, StoredVariable

# Given a recording's level, returns a source's value outside that recording, and its level.
Outside = Callable[[int], tuple[Any, int]]


class Read:
    """`source` had `value`, from a binding of `level`. `kind` says who can hear of that."""

    __slots__ = ("kind", "level", "source", "value")

    made_at = 0

    def __init__(self, source: Any, value: Any, level: int = 0, kind: int = SHARED) -> None:
        self.source = source
        self.value = value
        self.level = level
        self.kind = kind

    def parts_outside(self, level: int) -> tuple[Read, ...]:
        """Return what a recording of `level` depends on, when its own call bound the answer."""
        return ()

    def defaults(self) -> Iterator[Read]:
        """Yield what a recording depends on, when its caller's bindings could not reach here."""
        yield from ()


class SharedRead(Read):
    """A call that made the source itself, at this `tick()`, does not depend on it."""

    __slots__ = ("made_at",)


class VariableRead(Read):
    __slots__ = ("_binding", "_default")

    def __init__(self, variable: StoredVariable, binding: Binding | None, default: Any) -> None:
        self.source = variable
        self.value = default if binding is None else resolve(binding, default)
        self.level = 0 if binding is None else binding.level
        self.kind = (
            CONTEXT if variable._is_context_owned else CARRIED if variable._propagate else LOCAL
        )
        self._binding = binding
        self._default = default

    def parts_outside(self, level: int) -> tuple[Read, ...]:
        binding = beneath_pushes(self._binding, level)
        if binding is not None and binding.level >= level:
            return ()
        return (VariableRead(self.source, binding, self._default),)

    def defaults(self) -> Iterator[Read]:
        if beneath_pushes(self._binding, 0) is None:
            yield Read(self.source._default_source, self._default)


class ReadOfBoth(Read):
    """Of a variable whose bindings in the context lie over those on the thread."""

    __slots__ = ("_default", "_in_context", "_on_thread")

    def __init__(
        self, variable: Any, in_context: Binding | None, on_thread: Binding | None, default: Any
    ) -> None:
        newest, value = in_context or on_thread, resolve(in_context, resolve(on_thread, default))
        super().__init__(variable, value, newest.level if newest else 0, CARRIED | CONTEXT)
        self._in_context, self._on_thread, self._default = in_context, on_thread, default

    def parts_outside(self, level: int) -> tuple[Read, ...]:
        in_context = beneath_pushes(self._in_context, level)
        on_thread = self._on_thread if in_context else beneath_pushes(self._on_thread, level)
        if (newest := in_context or on_thread) and newest.level >= level:
            return ()
        return (ReadOfBoth(self.source, in_context, on_thread, self._default),)

    def defaults(self) -> Iterator[Read]:
        if not (beneath_pushes(self._in_context, 0) or beneath_pushes(self._on_thread, 0)):
            yield Read(self.source._default_source, self._default)

    def side(self, kind: int, level: int) -> Iterator[Read]:
        """Yield the thread's share alone, or the context's, for a recording of `level`."""
        if kind == CONTEXT or not beneath_pushes(self._in_context, 0):
            side = shared.requests.side_of(self.source, kind)
            binding = self._in_context if kind == CONTEXT else self._on_thread
            yield BoundRead(side, side.outside(binding, self._default), level, kind)


class DerivedRead(Read):
    """`parts` are the reads that computed the value, or None if they were not recorded."""

    __slots__ = ("parts",)

    parts: tuple[Read, ...] | None

    def parts_outside(self, level: int) -> tuple[Read, ...]:
        return self.parts or ()

    def defaults(self) -> Iterator[Read]:
        for part in self.parts or ():
            yield from part.defaults()


class BoundRead(Read):
    """A read of all the bindings of one kind, as one value."""

    __slots__ = ("_outside",)

    def __init__(self, source: Any, outside: Outside, level: int, kind: int) -> None:
        super().__init__(source, *outside(level), kind)
        self._outside = outside

    def parts_outside(self, level: int) -> tuple[Read, ...]:
        return (BoundRead(self.source, self._outside, level, self.kind),)


def beneath_pushes(binding: Binding | None, level: int) -> Binding | None:
    """Skip the pushes that were made at `level` or above."""
    while binding is not None and binding.pushed and binding.level >= level:
        binding = binding.shadowed
    return binding
