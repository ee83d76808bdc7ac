"""The immutable parts of a thread's state: chains of bindings, and who is told of its reads."""

from __future__ import annotations

from typing import Any, final

from .. import shared
from ..shared import EFFECTS, EVERYTHING, LOCAL, SHARED

# Recordings, each with the kinds of read that it is told of.
Audience = tuple[tuple[Any, int], ...]


class StoredVariable:
    """What the store needs of a variable."""

    __slots__ = (
        "_default",
        "_group",
        "_is_context_owned",
        "_is_kept_on_thread",
        "_is_unowned",
        "_may_be_in_context",
        "_needs_key",
        "_propagate",
        "_sets_globally",
    )

    _default: Any
    # The name of its Config, if any.
    _group: str | None
    # New bindings go to the context; or those of a request do, unless JAX follows the variable.
    _is_context_owned: bool
    _is_unowned: bool
    _is_kept_on_thread: bool
    # A context's bindings hide the thread's.
    _may_be_in_context: bool
    # It is followed, so a value must be able to be part of a key.
    _needs_key: bool
    _propagate: bool
    _sets_globally: bool


@final
class Boundary:
    """The step that makes a scope a boundary for `group`. `variable` is any of that, or None."""

    def __init__(self, group: str, variable: Any) -> None:
        self.group = group
        self.variable = variable

    def __reduce__(self) -> tuple[Any, ...]:
        return shared.rebuild_boundary, (self.group, self.variable)


class Binding:
    """A link of an immutable chain."""

    __slots__ = ("depth", "level", "origin", "parent", "pushed", "shadowed", "value", "variable")

    parent: Binding | None
    shadowed: Binding | None
    variable: Any
    value: Any
    pushed: bool
    depth: int
    level: int
    # SET_BIT, and under HOTSCOPE_DEBUG the number of a place.
    origin: int


Slots = dict[StoredVariable, Binding | None]


class Tracking:
    """Who is told of a thread's reads. `level` is at least that of each recording and binding."""

    __slots__ = ("audience", "level", "nearest", "observed", "recorded")

    def __init__(self, level: int, audience: Audience, observed: bool, nearest: Any = None) -> None:
        # The thread's newest recording, unless an isolated task has begun since.
        self.nearest = nearest
        self.level = level
        self.observed = observed
        self.audience = audience
        self.recorded = False
        for _, hears in audience:
            if hears & SHARED:
                self.recorded = True


class StoredSnapshot:
    """What the store needs of a snapshot."""

    __slots__ = ("_audience", "_context_head", "_generation", "_head", "_level", "_observed")

    _head: Binding | None
    _context_head: Binding | None
    # How many snapshots its chain has passed through.
    _generation: int
    _audience: Audience
    _level: int
    _observed: bool


def context_part(snapshot: StoredSnapshot) -> StoredSnapshot:
    """What a context needs of it. The tasks that inherit it must not keep a thread's values."""
    part = object.__new__(type(snapshot))
    for name in StoredSnapshot.__slots__:
        setattr(part, name, None if name == "_head" else getattr(snapshot, name))
    return part


def tracking_under(listener: Any, outer: Tracking) -> Tracking:
    if listener is None:
        return Tracking(
            outer.level, limited(outer.audience, EFFECTS), outer.observed, outer.nearest
        )
    if not isinstance(listener, StoredSnapshot):
        observed = outer.observed or listener.is_observing
        return Tracking(
            max(outer.level, listener.level), ((listener, EVERYTHING),), observed, listener
        )
    if not (outer.audience or listener._audience or listener._level > outer.level):
        return outer
    brought = limited(listener._audience, EVERYTHING & ~LOCAL)
    hidden = limited(outer.audience, LOCAL | SHARED)
    return _joined(listener, outer, (*brought, *hidden))


def tracking_beside(snapshot: StoredSnapshot, outer: Tracking) -> Tracking:
    brought = limited(snapshot._audience, SHARED)
    return _joined(snapshot, outer, (*brought, *outer.audience))


def _joined(snapshot: StoredSnapshot, outer: Tracking, audience: Audience) -> Tracking:
    return Tracking(
        max(outer.level, snapshot._level),
        audience,
        outer.observed or snapshot._observed,
        outer.nearest,
    )


def limited(audience: Audience, allowed: int) -> Audience:
    return tuple([(recording, hears & allowed) for recording, hears in audience if hears & allowed])


def differences(old: Binding | None, new: Binding | None) -> Slots:
    """Return the slots in which the chain `new` differs from `old`."""
    slots: Slots = {}
    gained = []
    while old is not new:
        if old is not None and (new is None or old.depth >= new.depth):
            slots[old.variable] = old.shadowed
            old = old.parent
        elif new is not None:
            gained.append(new)
            new = new.parent
    return slots | {binding.variable: binding for binding in reversed(gained)}
