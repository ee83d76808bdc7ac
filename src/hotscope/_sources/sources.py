"""What a result can depend on.

The cores provide variables, their defaults and derived values. Externals and tracked getters are in
the modules beside this one.
"""

from __future__ import annotations

from .._core import core
from .._core.shared.snapshots import SharedSource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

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

    _CORE_SOURCES: tuple[type[Source], ...] = (
        core.Variable,
        core.DefaultOf,
        core.Derived,
        SharedSource,
    )
