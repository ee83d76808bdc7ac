"""The rare steps of read tracking. `_sources/recordings.py` explains the whole by an example."""

from __future__ import annotations

import gc

from .. import core
from . import EVERYTHING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    Audience = Iterable[tuple[core.Recording, int]]


def _with_outers(audience: Audience, kinds: int = EVERYTHING) -> Iterator[core.Recording]:
    todo = [recording for recording, its in audience if its & kinds]
    seen = set(todo)
    for recording in todo:
        yield recording
        for outer, its in recording.outer:
            if its & kinds and outer not in seen:
                seen.add(outer)
                todo.append(outer)


def running(audience: Audience, kinds: int = EVERYTHING) -> Iterator[core.Recording]:
    """Yield the running recordings that reads of `kinds` can reach, nearest first."""
    return (recording for recording in _with_outers(audience, kinds) if recording.is_running)


def listening(kinds: int = EVERYTHING) -> Iterator[core.Recording]:
    """Yield the running recordings that a read made by the current code would reach."""
    return running(core.audience(), kinds)


def mark_all_uncacheable(audience: Audience, reason: str) -> None:
    """Mark recordings that may have missed a read, and all those that enclose them."""
    for recording in _with_outers(audience):
        recording.mark_uncacheable(reason)


def mark_uncacheable_after_early_exit() -> None:
    mark_all_uncacheable(
        core.audience(),
        "an untracked() or snapshot scope was exited in the middle of a cached call, so some "
        "reads may have been missed",
    )


def mark_uncacheable_for_open_scope(recording: core.Recording) -> None:
    """A hit would not leave that scope open."""
    inside = [b for b in core.heads() if b is not None and b.level >= recording.level]
    names = " and ".join(binding.variable.name for binding in inside)
    recording.mark_uncacheable(f"the call left a scope{names and ' of '}{names} open")


def mark_uncacheable_for_set(listener: Any, variable: Any) -> None:
    """A hit on a call that is inside the variable's boundary would skip the assignment."""
    reason = f"the call set or reset {variable.name}, and that change would outlast the call"
    if isinstance(listener, core.Recording):
        listener.mark_uncacheable(reason)
    else:
        mark_all_uncacheable(listener._audience, reason)


def mark_interleaved_calls_uncacheable(nearest: core.Recording) -> None:
    """Call as a thread's scope opens in another context than some of its recordings began in.

    A paused greenlet or task will find that binding when it goes on, and take it for its own. But a
    recording whose context encloses this one, as around `Context.run`, is still running this code.
    """
    enclosing = [core.current_context()()]
    for context in enclosing:
        enclosing += [outer for outer in gc.get_referents(context) if type(outer) is type(context)]
    for recording in running([(nearest, EVERYTHING)]):
        if recording.thread == nearest.thread and recording.context is not None:
            if not any(recording.context() is context for context in enclosing):
                mark_all_uncacheable(
                    [(recording, EVERYTHING)],
                    "another greenlet or task opened a scope on this thread during the call; use "
                    "isolate_tasks() or isolate_greenlets() from hotscope.concurrent, or declare "
                    'that scope\'s variable without owner="thread"',
                )


def catch_up(recording: core.Recording) -> None:
    """Give `recording` what those that still run inside it have read so far."""
    nest = dict.fromkeys(recording.inners())
    todo = list(nest)
    for inner in todo:
        fresh = [deeper for deeper in inner.inners() if deeper not in nest]
        nest.update(dict.fromkeys(fresh))
        todo += fresh
    for inner in sorted(nest, key=lambda inner: -inner.level):
        inner.hand_up()


def key_so_far(recording: core.Recording) -> tuple[core.Selection, core.Key]:
    """Return the sources that were read, in that order, and the key of their values."""
    values = recording.values()
    selection = core.selection_of(tuple(values))
    return selection, selection.key_of(tuple(values.values()))


def scope_of(recording: core.Recording) -> core.Scope:
    """Return the scope in which `recording` is told of this thread's reads."""
    return core.computed_scope("trace", None, recording)
