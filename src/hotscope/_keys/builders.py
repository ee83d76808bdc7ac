"""`KeyBuilder`."""

from __future__ import annotations

from .._core import core
from .._core.shared import CONTEXT, EVERYTHING, SHARED, exported
from .._core.shared.locks import RenewedLock
from .._core.shared.recordings import listening
from .._core.shared.snapshots import SharedSource
from .._variables import with_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .._sources.externals import External
    from .._variables import Var
    from .keys import ContextKey

    Config = core.ConfigBase

_adding = RenewedLock()


class MembershipSource(SharedSource):
    """How many variables a `KeyBuilder` has. The calls that made it do not depend on that.

    `makers` has the ids of their recordings, and `made_at` tells those from later ones that have
    the same ids.
    """

    def __init__(self, members: dict[Any, None]) -> None:
        super().__init__("the number of variables in a KeyBuilder", members.__len__)
        # A worker is no part of the call, even if it has inherited the call's context.
        self.makers = frozenset(map(id, listening(EVERYTHING & ~(SHARED | CONTEXT))))
        self.made_at = core.tick()


@exported
class KeyBuilder(core.KeyBuilderBase):
    """Builds cache keys from the current values of some variables, for use in your own cache.

        builder = hotscope.KeyBuilder(dtype, training)
        cache[args, builder.key()] = result

    Each argument is a variable, an `External`, or a `Config` instance, which adds all of its
    options. Anything else raises `TypeError`.
    """

    __slots__ = ("__weakref__", "_members", "_membership")

    def __init__(self, *variables: Var[Any] | Config | External[Any]) -> None:
        self._members = _checked(variables)
        # A call that has used this builder depends on what `add` does to it.
        self._membership = MembershipSource(self._members)
        self._selection = None

    def add(self, variable: Var[Any] | Config | External[Any]) -> None:
        """Include `variable` in the keys that are built from now on. Adding it twice is harmless.

        Raises `TypeError` unless it is a variable, a `Config` or an `External`.
        """
        fresh = _checked([variable])
        with _adding.current:
            if not fresh.keys() <= self._members.keys():
                self._selection = None
                self._members.update(fresh)
                core.note_shared_change()

    def _select(self) -> core.Selection:
        with _adding.current:
            if (selection := self._selection) is None:
                selection = self._selection = core.Selection(tuple(self._members), self._membership)
            return selection

    def _depend(self) -> None:
        self._membership._read()
        for member in list(self._members):
            member._depend()

    def __repr__(self) -> str:
        return f"<KeyBuilder of {[variable.name for variable in list(self._members)]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyBuilder, tuple(self._members)

    if TYPE_CHECKING:

        def key(self) -> ContextKey: ...


core.own_methods(KeyBuilder, "key")


def _checked(things: Iterable[Var[Any] | Config | External[Any]]) -> dict[Any, None]:
    variables = with_options(things)
    for variable in variables:
        if not (isinstance(variable, core.Variable) or hasattr(type(variable), "_confirm")):
            raise TypeError(f"KeyBuilder takes variables, Configs and Externals, not {variable!r}")
    return dict.fromkeys(variables)
