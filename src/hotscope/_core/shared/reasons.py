"""Saying why a call missed or could not be looked up, and showing a program's values."""

from __future__ import annotations

import _weakref
import functools
import reprlib
import sys

from . import UNSET
from .equality import SCALARS
from .keys import are_same_tokens, is_hashable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn, TypeAlias

    from .. import core

    Reason: TypeAlias = "str | Explanation | tuple[core.Key, core.Key] | None"

_DEBUG = 10


@functools.cache
def _logger() -> Any:
    """Cached, since an interrupt inside `getLogger` can leave all of logging locked."""
    return sys.modules["logging"].getLogger("hotscope")


def log_miss(cache: core.Cache, reason: Reason) -> None:
    """A core calls this only once the program has imported `logging`. Values may be secrets."""
    if not hasattr(sys.modules.get("logging"), "NullHandler"):  # It is still being imported.
        return
    logger = _logger()
    # The logger's own memory of which levels are off, which `logging` empties whenever that may
    # change. It spares later misses this call. Were it to go, each would make it.
    cache.log_levels = getattr(logger, "_cache", {})
    if logger.isEnabledFor(_DEBUG):
        logger.debug("%s: %s", escaped(cache.name), explain(reason, with_values=False))


def explain(reason: Reason, with_values: bool = True) -> str | None:
    """A core may keep two keys of plain numbers and strings in place of their `Change`."""
    reason = Change(*reason) if isinstance(reason, tuple) else reason
    if isinstance(reason, Explanation):
        reason = reason.describe() if with_values else reason.name_sources()
    return reason and escaped(reason)


def escaped(text: str) -> str:
    """Escape control characters, which a `repr` may hold and a terminal would act on."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def not_cached(reason: str) -> str:
    return f"the last result was not cached: {reason}"


def label_of(source: Any) -> object:
    """Return an object whose `str` is the source's name."""
    return source._label() if hasattr(source, "_label") else source.name


def short_name(source: Any) -> str:
    """Return the name of `source`, without any value in it."""
    return _without_values(label_of(source))


def _without_values(label: Any) -> str:
    return label if isinstance(label, str) else str(label.without_values())


class Explanation:
    """A reason for a miss that is put into words only if somebody asks."""

    def note_stored(self, key: core.Key) -> None:
        """An entry with `key` was made for this miss."""

    def name_sources(self) -> str:
        """Say what changed, with no values."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError


class Change(Explanation):
    """How two keys of the same sources differ. It keeps no value alive, and calls no `repr` yet."""

    def __init__(self, old: core.Key, new: core.Key) -> None:
        self._keys = [_weakref.ref(old), _weakref.ref(new)]
        self._redeclared: list[str] = []
        # For each source that differs: its label, its place in the keys or -1, and two outlines.
        self._rows: list[tuple[Any, ...]] = []
        for i, source in enumerate(old._sources):
            before, after = (key._functions[i] if key._functions else None for key in (old, new))
            if before is not after:
                self._redeclared.append(source.name)
            elif hasattr(source, "answers_with"):  # It is a group.
                if old._values[i] is not new._values[i]:
                    inner = Change(old._values[i].key, new._values[i].key)
                    self._rows += [(label, -1, *outlines) for label, _, *outlines in inner._rows]
            elif not are_same_tokens(old._tokens[i], new._tokens[i]):
                source = label_of(source)
                if old._values[i] is new._values[i]:  # It was changed in place.
                    self._rows.append((source, -1, *(outline(k._tokens[i]) for k in (old, new))))
                else:  # A list or dict may yet be, so its outline is what shows it as it was.
                    place = -1 if before and isinstance(new._values[i], (list, dict)) else i
                    self._rows.append((source, place, *(outline(k._values[i]) for k in (old, new))))

    def note_stored(self, key: core.Key) -> None:
        """That key may have the new values."""
        if (old := self._keys[0]()) is not None and old._sources is key._sources:
            self._keys[1] = _weakref.ref(key)

    def name_sources(self) -> str:
        names = {*self._redeclared, *(_without_values(row[0]) for row in self._rows)}
        return f"{', '.join(sorted(names)) or 'a value'} changed"

    def describe(self) -> str:
        keys = [reference() for reference in self._keys]
        lines = [
            f"{name}: declared again with a different key= function" for name in self._redeclared
        ]
        # A variable that has another list also has other contents, and the first says it all.
        for source, i, *outlines in {row[0]: row for row in reversed(self._rows)}.values():
            values = [
                o if k is None or i < 0 else k._values[i]
                for k, o in zip(keys, outlines, strict=True)
            ]
            for name, before, after in _changes(str(source), *values):
                lines.append(f"{name}: {brief(before)} -> {brief(after)}")
        return ", ".join(sorted(lines)) or "a value no longer compares equal to itself"


class _Gone:
    """Stands for a value that the cache may have let go of."""

    def __init__(self, value: object) -> None:
        self._type = type(value).__name__
        self._reference = _weakref.ref(value) if type(value).__weakrefoffset__ else None

    def __repr__(self) -> str:
        value = self._reference and self._reference()
        return f"<{self._type} object>" if value is None else brief(value)


def outline(value: Any, depth: int = 4) -> object:
    if value is UNSET or id(type(value)) in SCALARS:
        return value
    if depth and (type(value) is tuple or type(value) is list):
        return type(value)([outline(item, depth - 1) for item in value[:64]])
    if depth and hasattr(type(value), "_outlined"):
        return value._outlined(lambda item: outline(item, depth - 1))
    if depth and type(value) is dict and len(value) <= 8:
        return {outline(k, 0): outline(item, depth - 1) for k, item in value.copy().items()}
    return _Gone(value)


def _changes(source: str, before: Any, after: Any) -> list[tuple[str, object, object]]:
    """Of an object or one of our externals, only the parts that differ are of interest."""
    before, after = _unfolded(before), _unfolded(after)
    if source.startswith("hotscope.external.") and type(before) is type(after) is tuple:
        old, new = dict(before), dict(after)
        names = [n for n in old | new if brief(old.get(n)) != brief(new.get(n))]
        return [(f"{source}.{name}", old.get(name), new.get(name)) for name in names]
    if type(before) is type(after) and hasattr(type(before), "_differences"):
        pairs = before._differences(after).items()
        changes = [change for name, pair in pairs for change in _changes(f"{source}.{name}", *pair)]
        return changes or [(source, before, after)]
    return [(source, before, after)]


def _unfolded(value: Any) -> object:
    """Return a copy as a tree. Their modules are not imported here, since few programs have any."""
    return value._outlined(lambda part: part) if hasattr(type(value), "_outlined") else value


def safe_repr(value: object, width: int | None = None) -> str:
    """A `repr` that does not raise. With `width`, it shortens containers and each part of them."""
    try:
        if width is None:
            return repr(value)
        limits = reprlib.Repr()
        limits.maxstring = limits.maxother = width
        return limits.repr(value)
    except Exception:
        return object.__repr__(value)


def brief(value: object) -> str:
    return safe_repr(value, 120)


def refuse_unhashable(cache: core.Cache, values: Sequence[Any], error: TypeError) -> NoReturn:
    """`values` are the arguments, or the key. With none, `error` is one of `signature_of`."""
    if not values:
        raise error
    # Callers such as SymPy look for CPython's opening words, and then run the function uncached.
    problem = str(error)
    if not problem.startswith("unhashable type:"):
        culprit = next((one for one in values if not is_hashable(one)), None)
        problem = f"unhashable type: {type(culprit).__name__!r} ({problem})"
    if cache.parameters is not None:
        raise TypeError(f"{problem}, in what the key function of {cache.name} returned") from error
    raise TypeError(
        f"{problem}, in a call of {cache.name}, which is cached on its arguments. Pass a hashable "
        "value, such as a tuple; or, for lists, dicts and arrays, cache the function with "
        "key=hotscope.signature_of; or call its __wrapped__ attribute to skip the cache"
    ) from error
