"""`KeyBuilder`."""

from __future__ import annotations

from hotscope._backend import core
from hotscope._common import upward
from hotscope._locks import RenewedLock
from hotscope._reads.recordings import listening
from hotscope._reads.sources import SharedSource
from hotscope._variables import with_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from hotscope._config import Config
    from hotscope._reads.externals import External
    from hotscope._variables import Var

    from .keys import ContextKey

_adding = RenewedLock()


class MembershipSource(SharedSource):
    """How many variables a `KeyBuilder` has. The calls that made it do not depend on that.

    `makers` has the ids of their recordings, and `made_at` tells those from later ones that have
    the same ids.
    """

    def __init__(self, size: list[int]) -> None:
        super().__init__("the number of variables in a KeyBuilder", lambda: size[0])
        self.makers = frozenset(map(id, listening()))
        self.made_at = core.tick()


class KeyBuilder(core.KeyBuilderBase):
    """Makes `ContextKey`s from the values of `variables`, for a cache of your own.

    A `Config` stands for its options. All else but variables and `External`s is a `TypeError`.
    """

    __slots__ = ("__weakref__", "_origin", "_size")
    __module__ = "hotscope"

    def __init__(self, *variables: Var[Any] | Config | External[Any]) -> None:
        unique = _unique(variables)
        # A call that has used this builder depends on what `add` does to it.
        self._size = size = [len(unique)]
        self._origin = MembershipSource(size)
        self._selection = core.Selection(unique, self._origin)

    def add(self, variable: Var[Any] | Config | External[Any]) -> None:
        """Include `variable` in later keys, if it is not in them yet.

        Raises `TypeError` unless it is a variable, a `Config` or an `External`.
        """
        with _adding.current:
            unique = _unique((*self._selection.sources, variable))
            if len(unique) != self._size[0]:
                self._selection, self._size[0] = core.Selection(unique, self._origin), len(unique)
                core.note_shared_change()

    def __repr__(self) -> str:
        return f"<KeyBuilder of {[variable.name for variable in self._selection.sources]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyBuilder, self._selection.sources

    if TYPE_CHECKING:

        def key(self) -> ContextKey: ...


core.own_methods(KeyBuilder, "key")


def _unique(things: Iterable[Var[Any] | Config | External[Any]]) -> tuple[Any, ...]:
    variables = with_options(things)
    for variable in variables:
        is_ours = isinstance(variable, core.Variable)
        if not (is_ours or isinstance(variable, upward.External)):
            raise TypeError(f"a key is made from variables, not from {variable!r}")
    return tuple(dict.fromkeys(variables))
