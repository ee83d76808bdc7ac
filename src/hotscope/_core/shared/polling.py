"""Sources that must be asked every time, such as another library's state.

Nothing tells us when one changes, so we cannot tell whether a cached call has changed it for
itself. A recording therefore keeps the first value that it is told of, and `confirm` checks
afterwards that this was the value outside the call.

If a tracked getter also gave the call another answer, either the call changed the state and put it
back, or another thread did. The first happens on every miss and the second by chance, so such a
call is cached only once a second miss has seen the same answers.
"""

from __future__ import annotations

from .. import core
from . import EVERYTHING
from .contents import ContentsOf
from .copies import Copy
from .keys import rows_of
from .reasons import short_name
from .recordings import running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .weak import Pin

    # By the hash of a call's arguments, the hashes of the sets of answers that its misses saw.
    Disputes = dict[int, set[int]]


MAX_READ_AHEAD = 256
MAX_DISPUTES = 4096
# From this many sources on, a key has its tracked reads put in groups, which entries share.
_LONG_KEY = 128


class Notes:
    """What a recording keeps beside its reads."""

    __slots__ = ("contents", "large", "other_answers", "pins", "settle_pins")

    # Whoever adds to `pins` first sets this, which puts the reads in the form that an entry keeps.
    settle_pins: Callable[..., dict[Any, Any]]

    def __init__(self) -> None:
        # For each variable that holds something mutable: that, and its copy at the first read.
        self.contents: dict[ContentsOf, tuple[object, Copy | None]] = {}
        # For each getter's call, the hashes of its answers, if it gave several.
        self.other_answers: dict[Any, set[int]] = {}
        # The getters' arguments that the call may have made itself.
        self.pins: dict[Pin, None] = {}
        # Large values, with what was made of them, so that a loop copies each only once.
        self.large: dict[object, tuple[object, Any]] = {}


def _hash_of(answer: object) -> int:
    """Hash by contents, so that two misses which each create an equal object agree."""
    return answer.hash_of_parts if type(answer) is Copy else core.hash_value(answer)


def note_other_answer(recording: core.Recording, source: Any, first: object, other: object) -> None:
    """A core calls this when `recording` hears a second answer of a polled source."""
    if hasattr(source, "_getter"):  # An external is a thread's own, so only the call can change it.
        for listener in running([(recording, EVERYTHING)]):
            answers = listener.notes.other_answers.setdefault(source, set())
            answers.update(map(_hash_of, (first, other)))


def read_ahead(source: Any) -> None:
    """Read `source` before a call changes it, so that the outer value is recorded first."""
    if hasattr(source, "_getter"):  # Its errors are answers.
        source._read()
        return
    try:
        value = source._peek()
    except Exception:
        return  # The call itself may never ask for that value.
    core.report(source, value)


class _ReadAhead:
    def __init__(self, source: Any) -> None:
        self.source = source

    def _depend(self) -> None:
        read_ahead(self.source)


def settled_reads(recording: core.Recording) -> dict[Any, Any]:
    """Return what a call that has just ended has read, in the form that an entry keeps."""
    values = recording.values()
    if recording.notes.pins:
        values = recording.notes.settle_pins(recording, values, note_other_answer)
    return values


def settled_values(recording: core.Recording) -> dict[Any, Any]:
    """The same, followed by the contents of its variables."""
    values = settled_reads(recording)
    for contents, (_, copy) in recording.notes.contents.copy().items():
        values[contents] = copy
    return values


def settled_key(recording: core.Recording) -> tuple[core.Selection, core.Key]:
    values = settled_values(recording)
    selection = core.selection_of(tuple(values))
    return selection, selection.key_of(tuple(values.values()))


def settle(
    cache: core.Cache,
    recording: core.Recording,
    selection: core.Selection,
    key: core.Key,
    call_hash: int,
) -> tuple[core.Selection, core.Key] | str:
    """Return what to store a miss under, in place of the key of its reads, or else why not."""
    notes = recording.notes
    if notes.pins or notes.contents:
        selection, key = settled_key(recording)
    reason = recording.why_uncacheable
    if reason is None and selection.is_polled:
        if notes.other_answers or cache.disputes or not selection.holds(key):
            reason = confirm(cache, key, recording, call_hash)
        if reason is None and len(selection.sources) >= _LONG_KEY:
            for source in selection.sources:
                if hasattr(source, "_getter"):
                    selection, key = source._grouped(key)
                    break
    return reason or (selection, key)


def confirm(
    cache: core.Cache,
    key: core.Key,
    recording: core.Recording | None = None,
    call_hash: int = 0,
    was_outer_value: Callable[[Any, Any], bool] | None = None,
) -> str | None:
    """Say why a call that has just ended may not have seen the state that is outside it.

    The cache then reads those sources of `key` before each later call. None means that it did.
    """
    answers = {} if recording is None else recording.notes.other_answers.copy()
    doubtful = []
    for source, value, _ in rows_of(key):
        if type(source) is ContentsOf:
            if not source._confirm(value):
                return f"the contents of {source.name} changed during the call"
        elif source._is_polled and source._confirm:
            if not (was_outer_value(source, value) if was_outer_value else source._confirm(value)):
                doubtful.append(source)
                if hasattr(source, "_getter"):
                    seen = map(_hash_of, (value, source._peek()))
                    answers[source] = {*answers.get(source, ()), *seen}
    reason = dispute(cache.disputes, call_hash, answers) if answers or cache.disputes else None
    if not doubtful:
        return reason
    given = [one for one in cache.dependencies if type(one) is not _ReadAhead]
    ahead = {one.source: one for one in cache.dependencies if type(one) is _ReadAhead}
    ahead |= {s: _ReadAhead(s) for s in doubtful if getattr(s, "_may_read_ahead", True)}
    cache.dependencies = *given, *list(ahead.values())[-MAX_READ_AHEAD:]
    return (
        f"the call read {short_name(doubtful[0])} while it had a different value than it has "
        "outside the call"
    )


def dispute(disputes: Disputes, call_hash: int, answers: dict[Any, set[int]]) -> str | None:
    """Say why a call is not cached, unless it got one answer to each read, or these before."""
    if not answers:
        disputes.pop(call_hash, None)
        return None
    pairs = [(source._hash_of_call, one) for source, some in answers.items() for one in some.copy()]
    seen, number = disputes.setdefault(call_hash, set()), hash(frozenset(pairs))
    if number in seen:
        return None
    if len(seen) >= MAX_READ_AHEAD:
        seen.clear()
    seen.add(number)
    if len(disputes) > MAX_DISPUTES:
        for oldest in list(disputes)[: MAX_DISPUTES // 2]:
            disputes.pop(oldest, None)
    name = short_name(next(iter(answers)))
    return (
        f"{name} returned different values during the call; the call will be cached once another "
        "miss sees the same values"
    )


def forget_read_ahead(cache: core.Cache) -> None:
    cache.dependencies = tuple(one for one in cache.dependencies if type(one) is not _ReadAhead)
