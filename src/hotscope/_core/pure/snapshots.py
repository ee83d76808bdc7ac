"""Snapshots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, final

from .. import shared
from ..shared import EVERYTHING, MAX_GENERATIONS, SHORT_CHAIN
from .audiences import audience
from .chain import Audience, Binding, StoredSnapshot, context_part
from .frames import ContextEntry, Contexts, current_frame, enter_context, lift_from_context
from .layers import lift
from .scopes import Scope, check_opener, computed_scope, would_reach_other_requests
from .store import Entry, current_thread
from .variables import named

P = ParamSpec("P")
T = TypeVar("T")


@final
@shared.exported
class Snapshot(StoredSnapshot):
    """An immutable record of which variables were bound, and to what, when it was taken.

    Get one from `hotscope.snapshot()`. It can be used on any thread, any number of times, and can
    be pickled if its values can. It leaves out variables declared with `propagate=False`.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Snapshot cannot be created directly; call hotscope.snapshot()")

    def scope(self) -> Scope:
        """Return a scope in which the snapshot's bindings replace the current ones."""
        return computed_scope("snapshot", None, self)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function(*args, **kwargs)` with the snapshot's bindings, and return its result.

        The current bindings are hidden during the call. Any scope that the function leaves open is
        closed when it returns.
        """
        thread, entry = current_thread(), Entry()
        entry.steps = self
        if self is not EMPTY_SNAPSHOT and would_reach_other_requests(self, thread):
            if shared.requests.current_greenlet() is not None:
                entry.steps = shared.requests.snapshot_for_request(self)
        part = ContextEntry(context_part(entry.steps)) if Contexts.in_use else None
        try:
            check_opener(thread, entry)
            thread.apply((entry,))
            if part is not None:
                enter_context(part)
            return function(*args, **kwargs)
        finally:
            lift(thread, entry)
            if Contexts.in_use:
                for ended in filter(None, (*lift_from_context(part), part)):
                    ended.closed = True

    def adopt(self, *_: object) -> None:
        """Apply the snapshot's bindings to the calling thread until that thread ends.

        Inside `Snapshot.run` or a function from `propagate`, they last only until that call
        returns. This method ignores its arguments and can be pickled, so you can pass it as a
        pool's `initializer` or a data loader's `worker_init_fn`.
        """
        shared.snapshots.adopt(self)

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable that was bound."""
        items: tuple[tuple[str, Any], ...] = shared.snapshots.list_snapshot(self)
        return items

    def __repr__(self) -> str:
        text: str = shared.snapshots.describe_snapshot(self)
        return text

    def __reduce__(self) -> Any:
        return shared.snapshots.reduce_snapshot(self)

    def __copy__(self) -> Snapshot:
        return self

    def __deepcopy__(self, memo: object, /) -> Snapshot:
        return self


def _new_snapshot(head: Binding | None, generation: int, level: int, heard: Audience) -> Snapshot:
    taken = object.__new__(Snapshot)
    taken._observed, taken._context_head = False, None
    taken._head, taken._generation, taken._level, taken._audience = head, generation, level, heard
    return taken


def _take_snapshot() -> Snapshot:
    top = current_thread().top
    heard = audience() if top.tracking.audience or Contexts.in_use else ()
    taken = _new_snapshot(top.carried, top.generation, top.tracking.level, heard)
    taken._observed = top.tracking.observed and bool(heard)
    if Contexts.in_use:
        frame = current_frame()
        taken._context_head, taken._level = frame.head, max(taken._level, frame._level)
        taken._generation = max(taken._generation, frame._generation)
    if taken._generation == MAX_GENERATIONS and not heard:
        length = sum(head.depth for head in (taken._head, taken._context_head) if head)
        taken = shared.chains.compact_snapshot(taken) if length > SHORT_CHAIN else taken
    return taken


snapshot = named(
    _take_snapshot,
    shared.PACKAGE,
    "snapshot",
    "Return a `Snapshot` of the current bindings, to run work with them later or elsewhere.",
)
EMPTY_SNAPSHOT = _new_snapshot(None, 0, 0, ())


def heads() -> tuple[Binding | None, Binding | None, Binding | None]:
    """Return the newest bindings: the thread's that is carried, its other, and its context's."""
    top = current_thread().top
    return top.carried, top.local, current_frame().head


def getter_calls() -> dict[Any, Any] | None:
    """Return where the nearest recording notes the calls of tracked getters that it has heard.

    None means that a getter may answer otherwise here than outside the recordings: one of them has
    bound something, or a snapshot has come between.
    """
    if any(head is not None and head.level for head in heads()):
        return None
    nearest = members = audience()
    while len(members) == 1 and members[0][1] == EVERYTHING:
        members = members[0][0].outer
    if members:
        return None
    return nearest[0][0]._getter_calls if nearest else {}
