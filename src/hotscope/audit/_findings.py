"""What has been found so far. It grows with the program's code, and not with its calls."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._core import core
from .._core.shared.recordings import listening
from .._sources.answers import Raised
from . import _secrecy
from ._calls import Reads, changes, current, getter_of

CACHE, PROPERTY, CHECKPOINT = "lru_cache", "cached_property", "checkpoint"
JIT, TF_FUNCTION = "jax.jit", "tf.function"
ENVIRONMENT = "os.environ"

MAX_STATES = 50


@dataclasses.dataclass
class Finding:
    kind: str
    site: Site
    count: int = 0
    # By name. For a stale one, each has the two values as text.
    states: dict[str, tuple[str, str] | None] = dataclasses.field(default_factory=dict)
    getters: set[str] = dataclasses.field(default_factory=set)
    hit_from: list[str] = dataclasses.field(default_factory=list)
    is_hiding: bool = False


found: dict[tuple[object, ...], Finding] = {}
ignored: list[str] = []
notes: list[str] = []
errors: list[str] = []


class Site:
    """A function whose results are kept. The closures of one `def` share their findings."""

    def __init__(self, cache: str, function: Any, place: tuple[str, int]) -> None:
        self.cache, self.name, self.module = cache, function, ""
        self.file, self.line = place
        if not isinstance(function, str):
            while isinstance(function, functools.partial):
                function = function.func
            if inspect.isroutine(function):
                function = inspect.unwrap(function)
            self.name = str(getattr(function, "__qualname__", type(function).__qualname__))
            self.module = str(getattr(function, "__module__", None) or "")
            if inspect.isfunction(function := getattr(function, "__func__", function)):
                self.file, self.line = (
                    function.__code__.co_filename,
                    function.__code__.co_firstlineno,
                )

    def note_reads(self, reads: Reads) -> bool:
        """Say that a result was computed from `reads`, and return whether there are any."""
        if reads:
            self._add("at risk", dict.fromkeys(reads))
        return bool(reads)

    def note_hit(self, reads: Reads, arguments: object = ()) -> None:
        """Say that a result is being used again, which was computed from `reads`."""
        if changed := changes(reads):
            values = {source: (reads[source], now) for source, now in changed.items()}
            values = {s: pair for s, pair in values.items() if not _is_in_key(pair, arguments)}
            if (finding := self._add("stale", values)) and not finding.hit_from:
                finding.hit_from = _callers(self.module)
        if self.cache == CHECKPOINT:
            return
        if (call := current()) is not None:
            call.add_reads(reads)
        if core.is_recording() and (finding := found.get(self._key("at risk"))):
            finding.is_hiding = finding.is_hiding or _is_hiding(reads)

    def _key(self, kind: str) -> tuple[object, ...]:
        return kind, self.cache, self.name, self.file, self.line

    def _add(self, kind: str, states: dict[Any, Any]) -> Finding | None:
        if ignored:
            if _is_ignored(self.name, f"{self.module}.{self.name}", self.file, shown(self.file)):
                return None
            states = {s: v for s, v in states.items() if not _is_ignored(*_spellings(s))}
        if not states:
            return None
        finding = found.get(self._key(kind)) or found.setdefault(
            self._key(kind), Finding(kind, self)
        )
        finding.count += 1
        for source, values in states.items():
            if len(finding.states) < MAX_STATES and _name_of(source) not in finding.states:
                finding.states[_name_of(source)] = values and _texts(source, *values)
                finding.getters |= {getter_of(source)} if hasattr(source, "_getter") else set()
        return finding


def _is_hiding(reads: Reads) -> bool:
    """Return whether a cache of hotscope's around this hit would have seen those reads."""
    call = current()
    around = next((r for r in listening() if not (call and call.is_recorded_by(r))), None)
    audible = [s for s in reads if not hasattr(getattr(s, "_getter", None), "is_secret")]
    return around is not None and not set(audible) <= around.values().keys()


def _is_ignored(*names: str) -> bool:
    return any(name == one or fnmatch.fnmatch(name, one) for name in names for one in ignored)


def _spellings(source: Any) -> list[str]:
    """A getter's call goes by its whole name, by the getter's, and by its first argument."""
    name = _name_of(source)
    match = re.match(r"(.*?)[(\[](?:b?'(.*?)')?", name)
    return [name, *filter(None, match.groups() if match else ())]


def _name_of(source: Any) -> str:
    """Names are asked for at each miss, so a getter's call keeps its own."""
    if not hasattr(source, "_getter"):
        return str(source.name)
    if (name := vars(source).get("_audited_as")) is None:
        name = getter_of(source) + source.name.removeprefix(source._getter.name)
        if source._getter.name == ENVIRONMENT:
            name = f"{ENVIRONMENT}[{os.fsdecode(source._call()[0][1])!r}]"
        elif _secrecy.holds_secret(source._arguments) or _secrecy.holds_secret(
            source.name.partition("(")[2]
        ):
            name = f"{getter_of(source)}({_secrecy.HIDDEN})"
        name = source._audited_as = _secrecy.cut(name)
    return str(name)


def _texts(source: Any, then: object, now: object) -> tuple[str, str]:
    getter = getattr(source, "_getter", None)
    if getter is not None and getter.name == ENVIRONMENT:
        other = "set" if type(then) is Raised else "set to another value"
        return "unset" if type(then) is Raised else "set", "unset" if type(now) is Raised else other
    is_from_dask = (
        getter
        and getter_of(source) == "dask.config.get"
        and _secrecy.is_dask_setting(str(source._arguments[0]))
    )
    if is_from_dask or getattr(getter, "is_secret", False) or getattr(source, "_env", None):
        return _secrecy.HIDDEN, _secrecy.HIDDEN
    return _secrecy.text_of(then), _secrecy.text_of(now)


def _is_in_key(values: tuple[object, object], arguments: object) -> bool:
    """A key written by hand may hold "a" for "A", or a default for a variable that is unset."""
    given = {text.strip().lower() for text in _secrecy.strings_in(arguments, 3)}
    texts = [value for value in values if type(value) is not Raised]
    spellings = {text.strip().lower() if isinstance(text, str) else None for text in texts}
    return len(spellings) == 1 and spellings <= given


def _callers(module: str) -> list[str]:
    """Return the caller of a cache, and the nearest one outside the cache's own package."""
    places: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            is_inside = package in (module.partition(".")[0], "torch", *sys.stdlib_module_names)
            is_outside = not is_inside or "test" in os.path.basename(frame.f_code.co_filename)
            if is_outside or not places:
                file, name = shown(frame.f_code.co_filename), frame.f_code.co_name
                places.append(f"{file}:{frame.f_lineno} in {name}")
            if is_outside:
                break
        frame = frame.f_back
    return places


_start_folder = os.path.join(os.getcwd(), "")


def shown(file: str) -> str:
    """Return a path from the folder that packages are installed in, or that the audit began in."""
    return file.rpartition(f"site-packages{os.sep}")[2].removeprefix(_start_folder)


def noting_failure(patch: Callable[[Any], None]) -> Callable[[Any], None]:
    """A version of a library that we do not know must still import."""

    def attempt(module: Any) -> None:
        try:
            patch(module)
        except (AttributeError, TypeError) as error:
            notes.append(f"this version of {module.__name__} could not be watched: {error}")

    return attempt
