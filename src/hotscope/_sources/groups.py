"""Lets entries share long runs of tracked reads.

A cached call depends on all that the calls inside it read. In a chain of calls that each read one
more key, the entries would so hold a number of reads that is the square of their own. A long key is
therefore cut into *groups*, each of which is one source, and those into groups in turn. Where a cut
falls depends only on the source before it, so keys that overlap get the same groups.
"""

from __future__ import annotations

import functools
import weakref

from .._core import core
from .._core.shared.keys import WeakHolder, rows_of, tie
from .._core.shared.weak import Dependents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GROUP_SIZE = 16  # on average


class Answers(WeakHolder):
    """The value of a group. It has one for each key, so they compare by identity."""

    def __init__(self, key: core.Key) -> None:
        self.key, self.dependents = key, Dependents()
        tie(key, self)


class Group:
    """The source."""

    name = "a group of reads"
    _key = None
    _watched = ()
    _is_polled = True

    def __init__(self, selection: core.Selection) -> None:
        self._selection = selection
        self._known: weakref.WeakValueDictionary[core.Key, Answers] = weakref.WeakValueDictionary()
        self._latest: Any = lambda: None

    def answers_with(self, key: core.Key) -> Answers:
        answers = self._known.get(key) or self._known.setdefault(key, Answers(key))
        self._latest = weakref.ref(answers)
        return answers

    def _peek(self) -> Answers:
        latest: Answers | None = self._latest()
        if latest is not None and self._selection.holds(latest.key):
            return latest
        return self.answers_with(self._selection.peek())

    def _read(self) -> Answers:
        return self.answers_with(self._selection.read())


_groups: dict[int, weakref.ref[Group]] = {}


def _group_of(sources: list[Any], values: list[Any]) -> tuple[Group, Answers]:
    selection = core.selection_of(tuple(sources))
    if (reference := _groups.get(id(selection))) is None or (group := reference()) is None:
        group = Group(selection)
        _groups[id(selection)] = weakref.ref(group, functools.partial(_groups.pop, id(selection)))
    return group, group.answers_with(selection.key_of(tuple(values)))


def grouped(key: core.Key) -> tuple[core.Selection, core.Key]:
    """Return a short key that holds exactly when `key` does."""
    others = {source: value for source, value, _ in rows_of(key)}
    sources = [source for source in others if hasattr(source, "_getter")]
    values = list(map(others.pop, sources))
    while len(sources) > _GROUP_SIZE:
        cuts = [0]
        for i, source in enumerate(sources[:-1], 1):
            if (id(source) * 0x9E3779B97F4A7C15 >> 48) % _GROUP_SIZE == 0 and i - cuts[-1] > 1:
                cuts.append(i)
        runs = map(slice, cuts, [*cuts[1:], None])
        groups = dict(_group_of(sources[run], values[run]) for run in runs)
        sources, values = list(groups), list(groups.values())
    selection = core.selection_of((*others, *sources))
    return selection, selection.key_of((*others.values(), *values))
