"""Shapes that both cores and the layers above them share. Only type checkers import this."""

from __future__ import annotations

from typing import Any, Protocol

# What a scope does: for each variable, a value, and whether that is pushed onto a stack.
# Two other steps have None for the last. A group's name, with one of its variables, makes the scope
# a boundary for that Config. A snapshot lets its recordings hear of the defaults that are read.
Steps = tuple[tuple[Any, Any, bool | None], ...]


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
