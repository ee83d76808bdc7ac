"""Shapes that both cores and the layers above them share. Only type checkers import this."""

from __future__ import annotations

from typing import Any, Protocol

# What a scope does. Each step is one of:
#   (variable, value, is_pushed)  binds the variable, or pushes onto a stack;
#   a `core.Boundary`             makes the scope a boundary for the variables of a `Config`;
#   a `core.Snapshot`             tells the recordings in it of the defaults that are read.
Steps = tuple[Any, ...]


class Binding(Protocol):
    """A link of an immutable chain, as either core shows it."""

    @property
    def variable(self) -> Any: ...
    @property
    def value(self) -> Any: ...
    @property
    def pushed(self) -> bool: ...
    @property
    def parent(self) -> Binding | None: ...
    @property
    def shadowed(self) -> Binding | None: ...
    @property
    def depth(self) -> int: ...
    @property
    def level(self) -> int: ...
    @property
    def origin(self) -> int: ...
