"""What a result can depend on.

Variables, their defaults and derived values are sources that the cores provide. The rest are here.
"""

from __future__ import annotations

from .._core import core
from .._core.shared import CARRIED, CONTEXT
from .._core.shared.chains import visible_bindings, visible_values
from .._variables import changed_defaults

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from .._core.shared.types import Binding

    class Source(Protocol):
        """Anything that keys, recordings and caches can be built on. It is hashed by identity.

        The members are private because public classes, such as `Var`, have them.
        """

        @property
        def name(self) -> str:
            """What keys and explanations call it."""

        @property
        def _key(self) -> Callable[[Any], object] | None:
            """Maps a value to what is compared in its place."""

        @property
        def _watched(self) -> tuple[core.Variable[Any], ...]:
            """The variables whose bindings it depends on.

            It may also change with any default, and on `core.note_shared_change()`.
            """

        @property
        def _is_polled(self) -> bool:
            """Whether it can change in other ways too, so that each hit must ask it.

            It then has `_confirm(value)`, which says after a call whether the first value that the
            call read is the one outside it. That is None if the read's level shows as much.
            If it has an `_ask`, a hit calls that in place of `_peek`, and gives what that returns
            to `_answer` unless it is the very value that was read, or matches its copy.
            """

        def _peek(self) -> Any:
            """Return the value in force here, and tell nobody."""

        def _read(self) -> Any:
            """Return the same, and tell the recordings that listen."""


class SharedSource:
    """A source whose value is the same on all threads."""

    _watched = ()
    _is_polled = False
    made_at = 0

    def __init__(
        self, name: str, peek: Callable[[], Any], key: Callable[[Any], object] | None = None
    ) -> None:
        self.name = name
        self._peek = peek
        self._key = key

    def _read(self) -> Any:
        value = self._peek()
        core.report(self, value, self.made_at)
        return value


def listing(values: dict[core.Variable[Any], Any]) -> tuple[Any, ...]:
    return tuple((variable.name, value) for variable, value in values.items())


def _tokens_of(listed: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple((name, _token_of(core.registry[name]._key, value)) for name, value in listed)


def _token_of(key: Callable[[Any], object] | None, value: object) -> tuple[object, object]:
    try:
        return key, value if key is None else key(value)
    except Exception:
        return None, value  # The call need not fail over a variable that it only carried along.


class _AllBindings:
    """All that a snapshot would list, of the variables with one owner."""

    _key = staticmethod(_tokens_of)
    _watched = ()
    _is_polled = True
    _confirm = None

    def __init__(self, name: str, kind: int) -> None:
        self.name = name
        self._kind = kind

    def _head(self) -> Binding | None:
        carried, _, in_context = core.heads()
        return carried if self._kind == CARRIED else in_context

    def _peek(self) -> tuple[Any, ...]:
        return listing(visible_values(self._head()))

    def _read(self) -> tuple[Any, ...]:
        head = self._head()
        core.report_bound(self, lambda level: _listing_below(head, level), self._kind)
        # The one kind of value in a listing that a default is part of.
        oldest = {binding.variable: binding for binding in reversed(visible_bindings(head))}
        for binding in oldest.values():
            if binding.pushed:
                binding.variable._default_source._read()
        return listing(visible_values(head))


def _listing_below(head: Binding | None, level: int) -> tuple[tuple[Any, ...], int]:
    while head is not None and head.level >= level:
        head = head.parent
    return listing(visible_values(head)), 0 if head is None else head.level


# What `set_default` has done, which a pickled snapshot carries.
CHANGED_DEFAULTS: Source = SharedSource(
    "the defaults", lambda: listing(changed_defaults()), _tokens_of
)
_ALL_BINDINGS: tuple[Source, ...] = (
    _AllBindings("the whole context", CARRIED),
    _AllBindings("the context-owned variables", CONTEXT),
)


def read_all_bindings() -> None:
    for source in _ALL_BINDINGS:
        source._read()


if TYPE_CHECKING:
    _CORE_SOURCES: tuple[type[Source], ...] = core.Variable, core.DefaultOf, core.Derived
