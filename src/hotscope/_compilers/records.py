"""Read tracking for those who build their own caches."""

from __future__ import annotations

import contextlib
from typing import Any

from .._core import core
from .._core.shared import exported
from .._core.shared.contents import ContentsOf
from .._core.shared.keys import is_hashable
from .._core.shared.polling import dispute, settled_values
from .._core.shared.recordings import catch_up, scope_of
from .._keys.builders import KeyBuilder, MembershipSource
from .._keys.keys import ContextKey
from .._sources.externals import External, external_values
from .._variables import Var
from . import inner_caches
from .following import escapes

# What a cache would remember of the blocks that got two answers to one read.
_disputes: dict[int, set[int]] = {}


@exported
def record() -> Reads:
    """Return a context manager that records which variables its block reads, for your own cache.

        with hotscope.record() as reads:
            result = trace()
        if (key := reads.key()) is not None:
            store(result, reads.variables, key)

    After the block, `reads.variables` holds the variables and other tracked state that it read,
    sorted by name. Values that the block bound itself do not count. `reads.key()` is the
    `ContextKey` of their values, to compare later with `KeyBuilder(*reads.variables).key()`. It is
    `None` if the result must not be cached, for example because a value changed during the block.

    Enclosing caches see the same reads. A plain `jax.jit` or `tf.function` that the block calls is
    traced again, because reusing its earlier trace would hide what it reads.
    """
    return Reads()


class Reads:
    """The result of `record()`. Reading it before its block has ended raises `RuntimeError`."""

    def __init__(self) -> None:
        self._recording = core.Recording()
        self._scope = scope_of(self._recording)
        self._variables: tuple[Var[Any] | External[Any], ...] | None = None
        self._key: ContextKey | Exception | None = None
        self._externals_before: dict[External[Any], Any] = {}

    def __enter__(self) -> Reads:
        if self._recording.level:
            raise core.ScopeError(
                "a record() object can be used for only one block; call hotscope.record() again"
            )
        self._externals_before = external_values()
        escapes.connect()
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._recording)
            cleanup.enter_context(inner_caches.hidden_from(self._recording))
            self._scope.__enter__()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._scope.__exit__(None, None, None)
        with self._cleanup:
            catch_up(self._recording)
            self._settle()

    def __del__(self) -> None:
        # If the block is still open, a context may hold its recording, and so all that it read.
        self._recording.__exit__(None, None, None)

    def _settle(self) -> None:
        values: dict[Any, Any] = {}
        read = settled_values(self._recording)
        is_enough = not (self._recording.why_uncacheable or self._recording.effects())
        for source, value in read.items():
            if isinstance(source, core.Variable):
                values[source] = value
            elif isinstance(source, ContentsOf):
                is_enough = is_enough and source._confirm(value)
                if value is not None and is_hashable(read[source.source]):
                    values[source] = value  # Any other value is refused, or goes by its `key`.
            elif source._is_polled and source._confirm:
                values[source] = self._externals_before.get(source, value)
            elif isinstance(source, core.Derived):
                values = {variable: variable._peek() for variable in source._watched} | values
            elif not isinstance(source, MembershipSource):  # which, like code, is the caller's care
                is_enough = False
                if isinstance(source, core.DefaultOf):
                    values.setdefault(source.variable, None)
        self._variables = variables = tuple(sorted(values, key=lambda source: source.name))
        names = hash(tuple(source.name for source in variables))
        if dispute(_disputes, names, self._recording.notes.other_answers):
            return
        try:
            if is_enough and all(v._confirm(values[v]) for v in values if v._is_polled):
                for source in [source for source in values if hasattr(source, "_getter")]:
                    if core.same(exact := source._peek_exactly(), values[source]):
                        values[source] = exact
                self._key = (
                    KeyBuilder(*variables)._select().key_of(tuple(map(values.get, variables)))
                )
        except Exception as error:
            self._key = error

    @property
    def variables(self) -> tuple[Var[Any] | External[Any], ...]:
        """The variables and other tracked state that the block read but did not bind, by name."""
        if self._variables is None:
            raise RuntimeError(
                "the reads of a record() block are available only after the block has ended"
            )
        return self._variables

    def key(self) -> ContextKey | None:
        """Return the key that `KeyBuilder(*variables).key()` would have returned outside the block.

        Returns `None` if those values alone do not determine the block's result, which must then
        not be cached. Raises `TypeError` if a value is unhashable.
        """
        _ = self.variables
        if isinstance(self._key, Exception):
            raise self._key
        return self._key
