"""Cache keys."""

from __future__ import annotations

from .._core import core
from .._core.shared import PACKAGE
from .._core.shared.keys import are_same_tokens, rows_of
from .._variables import UNSET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class ContextKey(core.Key):
    """The values that some variables had. Hashable, and equal to keys of the same values."""

    __slots__ = ("_digest",)
    __module__ = PACKAGE

    _digest: str
    # Not a global, which a finalizer may find emptied at shutdown.
    _rows = rows_of

    def __new__(cls) -> ContextKey:
        raise TypeError("ContextKey cannot be created directly; call KeyBuilder.key()")

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable. One that had no value gives `UNSET`."""
        return tuple((source.name, self._shown(value)) for source, value, _ in self._rows())

    def diff(self, old: ContextKey) -> dict[str, tuple[Any, Any]]:
        """Map the name of each variable that differs to its value in `old` and in this key.

        Raises `TypeError` unless `old` is a `ContextKey`.
        """
        if not isinstance(old, ContextKey):
            raise TypeError(f"diff() takes another ContextKey, not {old!r}")
        before, after = old._by_name(), self._by_name()
        changes = {}
        for name in after | before:
            old_value, a = before.get(name, (UNSET, UNSET))
            new_value, b = after.get(name, (UNSET, UNSET))
            if not are_same_tokens(a, b):
                changes[name] = old_value, new_value
        return changes

    def digest(self) -> str:
        """Return 64 hex digits that stand for these values in any process, and in later releases.

        It is the same on every Python version, platform and core, whatever the order of the
        variables, and it applies `key=`, unless that is `id`. Types count at every depth, so equal
        keys may differ in digest. Different values never share one, where all NaNs are one value.

        It covers `None`, `UNSET`, bools, numbers (with `Decimal`, `Fraction` and NumPy's), strings,
        bytes, paths, enums, classes, NumPy's and PyTorch's dtypes, and tuples, frozensets and
        frozen dataclasses of these. A class or enum must be importable by its name, outside
        `__main__`, and its code is not covered. Anything else is a `TypeError`: declare the
        variable with `key=`.
        """
        try:
            return self._digest
        except AttributeError:
            from .digests import digest_of
        # An address means nothing in another process, so under `key=id` the value must do.
        digest = digest_of(
            (source, value if getattr(source, "_declared_key", source._key) is id else token)
            for source, value, token in self._rows()
        )
        self._digest = digest
        return digest

    @staticmethod
    def _shown(value: Any) -> Any:
        return value._listed() if hasattr(type(value), "_listed") else value

    def _by_name(self) -> dict[str, tuple[Any, Any]]:
        return {source.name: (self._shown(value), token) for source, value, token in self._rows()}

    def __repr__(self) -> str:
        return f"<ContextKey {dict(self.items())!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "cannot pickle a ContextKey, which is valid only in this process; store its digest() "
            "or pickle its items() instead"
        )
