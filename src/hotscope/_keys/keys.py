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
    """A hashable record of the values that some variables had, for use as a cache key.

    Get one from `KeyBuilder.key()`, `Config.key()` or `record()`. Two keys are equal if they hold
    the same values for the same variables, in the same order.
    """

    __slots__ = ("_digest",)
    __module__ = PACKAGE

    _digest: str
    # Not a global, which a finalizer may find emptied at shutdown.
    _rows = rows_of

    def __new__(cls) -> ContextKey:
        raise TypeError("ContextKey cannot be created directly; call KeyBuilder.key()")

    def items(self) -> tuple[tuple[str, Any], ...]:
        """Return a (name, value) pair for each variable. The value is `UNSET` if it had none."""
        return tuple((source.name, self._shown(value)) for source, value, _ in self._rows())

    def diff(self, old: ContextKey) -> dict[str, tuple[Any, Any]]:
        """Return `{name: (old value, new value)}` for each variable that differs in `old`.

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
        """Return a stable hash of the key, as 64 hex digits, for use on disk or across processes.

        The digest is the same in every process, Python version, platform and later release of
        hotscope, on either core, and for any order of the variables. Different values get different
        digests, except that all NaNs count as one value. The types of nested values count too, so
        two keys that compare equal can have different digests. A variable's `key` function is
        applied first, unless that function is `id`.

        The supported values are `None`, `UNSET`, bools, numbers (including `Decimal`, `Fraction`
        and NumPy's), strings, bytes, paths, enums, classes, NumPy and PyTorch dtypes, and tuples,
        frozensets and frozen dataclasses of these. A class or enum must be importable by name from
        a module other than `__main__`. Only its name is hashed, not its code.

        Raises `TypeError` for any other value. Declare such a variable with a `key` function that
        returns a supported value.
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
