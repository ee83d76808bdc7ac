"""A variable that holds a list, dict, set or mutable dataclass counts by its contents too.

One with a key function counts by what that says now, whatever object it holds.

Nothing tells us when either changes. So a call that reads such a variable gets one more source in
its key, which is polled. The keys of other calls stay as they are, and so do their hits.
"""

from __future__ import annotations

import _weakref
import functools

from .copies import Copy, NotCopyableError, copy_of, with_handles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .. import core


class ContentsOf:
    """The source. Its value is a copy of the value of `source`.

    With a key function it is None. That the key is polled then suffices, since each hit applies the
    function again.
    """

    _key = None
    _watched = ()
    _is_polled = True

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = source.name
        self._ask = source._peek if source._key is None else None
        self._latest: Copy | None = None

    def _answer(self, value: object) -> Copy | None:
        if self.source._key is not None:
            return None
        if (copy := self._latest) is None or not copy.matches(value):
            copy = self._latest = copy_of(value, with_handles)
        return copy

    def _peek(self) -> Copy | None:
        return self._answer(self.source._peek())

    def _read(self) -> Copy | None:
        return self._answer(self.source._read())

    def _confirm(self, copy: Copy | None) -> bool:
        return copy is None or copy.matches(self.source._peek())


_sources: dict[int, _weakref.ref[ContentsOf]] = {}


def _contents_of(source: Any) -> ContentsOf:
    if (reference := _sources.get(id(source))) is None or (contents := reference()) is None:
        contents = ContentsOf(source)
        _sources[id(source)] = _weakref.ref(contents, functools.partial(_sources.pop, id(source)))
    return contents


def note(recording: core.Recording, source: Any, value: object) -> None:
    """Have `recording` depend on the contents of `value`, if they can change."""
    if source._is_polled or source._key is id:
        return
    contents = _contents_of(source)
    for inner in recording.inners():  # One that hands the read up may have changed the value.
        if (known := inner.notes.contents.get(contents)) is not None and known[0] is value:
            recording.notes.contents[contents] = known
            return
    try:
        if (copy := contents._answer(value)) is None or copy.is_mutable:
            recording.notes.contents[contents] = value, copy
    except NotCopyableError as error:
        recording.mark_uncacheable(
            f"the variable {source.name} holds {error}, so the cache cannot detect changes inside "
            "it; declare the variable with key=, a function that returns what to compare"
        )
