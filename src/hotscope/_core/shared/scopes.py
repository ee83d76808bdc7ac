"""Unpickling a scope, on whichever core this process has."""

from __future__ import annotations

from .. import core
from . import stored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@stored
def rebuild_scope(label: str | None, compute: Any, argument: Any) -> core.Scope:
    return core.computed_scope(label, compute, argument)


@stored
def rebuild_boundary(group: str, variable: Any) -> core.Boundary:
    return core.Boundary(group, variable)
