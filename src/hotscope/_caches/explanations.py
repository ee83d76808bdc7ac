"""Saying why a call missed, or could not be looked up."""

from __future__ import annotations

import functools
import reprlib
import sys

from hotscope._backend import core

from .keys import are_same_tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_DEBUG = 10
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120


@functools.cache
def _logger() -> Any:
    """Only once, since an interrupt in there can leave all of logging locked."""
    return sys.modules["logging"].getLogger("hotscope")


def log_miss(cache: core.Cache) -> None:
    """A core calls this only once the program has imported `logging`."""
    if not hasattr(sys.modules["logging"], "NullHandler"):  # It is still being imported.
        return
    logger = _logger()
    # The logger's own memory of which levels are off, which `logging` empties whenever that may
    # change. It spares later misses this call. Were it to go, each would make it.
    cache.log_levels = getattr(logger, "_cache", {})
    if logger.isEnabledFor(_DEBUG):
        logger.debug("%s: %s", cache.name, cache.explain())


def describe_change(old: core.Key, new: core.Key) -> str:
    """Compare two keys of the same sources."""
    lines = []
    for i, source in enumerate(old._sources):
        before, after = (key._functions[i] if key._functions else None for key in (old, new))
        if before is not after:
            lines.append(f"{source.name}: declared again with another key")
        elif not are_same_tokens(old._tokens[i], new._tokens[i]):
            for name, before, after in _changes(source, old._values[i], new._values[i]):
                lines.append(f"{name}: {_brief_of(before)} -> {_brief_of(after)}")
    return ", ".join(sorted(lines)) or "a value no longer compares equal to itself"


def _changes(source: Any, before: Any, after: Any) -> list[tuple[str, object, object]]:
    """Our own externals hold many settings, of which only those that differ are of interest."""
    if source.name.startswith("hotscope.external.") and before and after:
        old, new = dict(before), dict(after)
        names = [name for name in old | new if not core.same(old.get(name), new.get(name))]
        return [(f"{source.name}.{name}", old.get(name), new.get(name)) for name in names]
    return [(source.name, before, after)]


def _brief_of(value: object) -> str:
    try:
        return _brief.repr(value)
    except Exception:
        return object.__repr__(value)


def unhashable_argument_error(name: str, arguments: Iterable[Any], error: TypeError) -> TypeError:
    # Callers such as SymPy look for CPython's opening words, and then run the function uncached.
    problem = str(error)
    if not problem.startswith("unhashable type:"):
        culprit = next(filter(_is_unhashable, arguments), None)
        problem = f"unhashable type: {type(culprit).__name__!r} ({problem})"
    return TypeError(
        f"{problem}, in a call of {name}, which is cached on its arguments; "
        "pass a hashable value, such as a tuple, or call its __wrapped__"
    )


def _is_unhashable(value: object) -> bool:
    try:
        core.hash_value(value)
    except TypeError:
        return True
    return False
