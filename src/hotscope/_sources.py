"""What a call can depend on, besides variables and their defaults."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._backend import core
from ._chains import changed_defaults, visible_values
from ._tracking import bind_listener, is_untracked, markers, markers_in, untracked

if TYPE_CHECKING:
    from ._pure.store import Binding


@dataclasses.dataclass(eq=False)
class Derived:
    """A function of `variables` that a cache sees as one read, of its result.

    That holds for a call which has bound none of them. For others it is the reads that it makes.
    """

    name: str
    variables: tuple[core.Variable[Any], ...]
    compute: Callable[[], Any]
    _key = None

    def __post_init__(self) -> None:
        memoized = core.Derived(self.variables, self._compute_unseen, self._read_recorded)
        self.read, self.peek, self.as_function = memoized.read, memoized.peek, memoized.as_function

    def _compute_unseen(self) -> Any:
        if not core.is_recording():
            return self.compute()
        with untracked():
            return self.compute()

    def _read_recorded(self) -> Any:
        if is_untracked():
            return self.peek()
        bindings = filter(None, map(core.binding_of, self.variables))
        newest = max((binding.depth for binding in bindings), default=0)
        untouched = frozenset(
            marker.value
            for marker in markers(core.binding_of(core.RECORDING))
            if marker.depth > newest
        )
        with bind_listener(self.name, untouched):
            value = self.compute()
        for recording in untouched:
            recording.note(self, value)
        return value


class _Everything:
    """All that a snapshot would carry, as a source for keys."""

    name = "the whole context"
    variables = _key = None

    def _listing(self, head: Binding | None) -> tuple[Any, ...]:
        parts = visible_values(head), changed_defaults()
        return tuple(tuple(sorted((v.name, value) for v, value in p.items())) for p in parts)

    def note_for(self, head: Binding | None) -> None:
        """Make the recordings in a chain depend on all that lies outside them."""
        if not is_untracked():
            for marker in markers_in(head):
                marker.value.note(self, self._listing(marker))

    def peek(self) -> tuple[Any, ...]:
        return self._listing(core.heads()[0])

    def read(self) -> tuple[Any, ...]:
        for head in core.heads():
            self.note_for(head)
        return self.peek()


EVERYTHING = _Everything()
