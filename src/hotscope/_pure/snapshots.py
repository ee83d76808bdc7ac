"""Snapshots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, final

from hotscope._common import MAX_GENERATIONS, SHORT_CHAIN, upward

from .audiences import audience
from .chains import Audience, Binding, StoredSnapshot
from .layers import lift
from .scopes import Scope, computed_scope
from .store import Entry, current_thread
from .variables import named

P = ParamSpec("P")
T = TypeVar("T")


@final
class Snapshot(StoredSnapshot):
    """The bindings that a thread had at one moment. Immutable."""

    __slots__ = ()
    __module__ = "hotscope"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a Snapshot comes from hotscope.snapshot()")

    def scope(self) -> Scope:
        """Return a scope, or decorator, in which these bindings replace the thread's own."""
        return computed_scope("snapshot", None, self)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` under these bindings. Scopes that it leaves open end with the call."""
        thread, entry = current_thread(), Entry()
        entry.steps = self
        try:
            thread.apply((entry,))
            return function(*args, **kwargs)
        finally:
            lift(thread, entry)

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable that was bound."""
        items: tuple[tuple[str, Any], ...] = upward.list_snapshot(self)
        return items

    def __repr__(self) -> str:
        return f"<Snapshot {dict(self.items())!r}>"

    def __reduce__(self) -> Any:
        return upward.reduce_snapshot(self)

    def __copy__(self) -> Snapshot:
        return self

    def __deepcopy__(self, memo: object, /) -> Snapshot:
        return self


def _new_snapshot(head: Binding | None, generation: int, level: int, heard: Audience) -> Snapshot:
    taken = object.__new__(Snapshot)
    taken._observed = False
    taken._head, taken._generation, taken._level, taken._audience = head, generation, level, heard
    return taken


def _take_snapshot() -> Snapshot:
    top = current_thread().top
    heard = top.hearing.audience and audience()
    taken = _new_snapshot(top.carried, top.generation, top.hearing.level, heard)
    taken._observed = top.hearing.observed and bool(heard)
    is_long = top.carried is not None and top.carried.depth > SHORT_CHAIN
    if top.generation == MAX_GENERATIONS and is_long and not heard:
        taken = upward.compact_snapshot(taken)
    return taken


snapshot = named(
    _take_snapshot,
    "hotscope",
    "snapshot",
    "Return the bindings in force on this thread, to run other work under them.",
)
EMPTY_SNAPSHOT = _new_snapshot(None, 0, 0, ())


def heads() -> tuple[Binding | None, Binding | None]:
    """Return this thread's newest binding that snapshots carry, and its newest that they do not."""
    top = current_thread().top
    return top.carried, top.local
