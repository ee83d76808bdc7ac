"""What a call can depend on, besides variables and their defaults."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hotscope._backend import core

from .chains import changed_defaults, visible_bindings, visible_values
from .recordings import (
    Except,
    bind_listener,
    default_of,
    is_untracked,
    listening,
    markers,
    top_marker,
    untracked,
)

if TYPE_CHECKING:
    from hotscope._types import Binding


@dataclasses.dataclass(eq=False)
class Derived:
    """A function of `variables` that a cache sees as one read, of its result.

    That holds for a call which has bound none of them. For others it is the reads that it makes.
    """

    name: str
    variables: tuple[core.Variable[Any], ...]
    compute: Callable[[], Any]
    _key: Callable[[Any], object] | None = None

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
        untouched = Except(
            marker.value
            for marker in markers(core.binding_of(core.RECORDING))
            if marker.depth > newest
        )
        with bind_listener(self.name, untouched):
            value = self.compute()
        for recording in untouched:
            recording.note(self, value)
        return value


def _listing(values: dict[core.Variable[Any], Any]) -> tuple[Any, ...]:
    return tuple(sorted((variable.name, value) for variable, value in values.items()))


class _ChangedDefaults:
    """What `set_default` has done, which a pickled snapshot carries."""

    name = "the defaults"
    variables = ()
    _key = None

    def note(self, defaults: dict[core.Variable[Any], Any]) -> tuple[Any, ...]:
        listing = _listing(defaults)
        for recording in listening():
            recording.note(self, listing)
        return listing

    def peek(self) -> tuple[Any, ...]:
        return _listing(changed_defaults())

    def read(self) -> tuple[Any, ...]:
        return self.note(changed_defaults())


class _AllBindings:
    """All that a snapshot would list."""

    name = "the whole context"
    variables = _key = None

    def note(self, head: Binding | None) -> None:
        """Make the recordings in a chain depend on all the bindings outside them."""
        if not is_untracked():
            for marker in markers(top_marker(head)):
                marker.value.note(self, _listing(visible_values(marker)))
        # The one kind of value in a listing that a default is part of.
        oldest = {binding.variable: binding for binding in reversed(visible_bindings(head))}
        for binding in oldest.values():
            if binding.pushed:
                default_of(binding.variable).read()

    def peek(self) -> tuple[Any, ...]:
        return _listing(visible_values(core.heads()[0]))

    def read(self) -> tuple[Any, ...]:
        self.note(core.heads()[0])
        return self.peek()


CHANGED_DEFAULTS = _ChangedDefaults()
ALL_BINDINGS = _AllBindings()
