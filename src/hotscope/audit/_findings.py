"""What has been found so far. It grows with the program's code, and not with its calls."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import inspect
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from .._core import core
from .._core.shared import UNSET
from .._core.shared.copies import Copy
from .._core.shared.reasons import brief
from .._sources.answers import Raised
from .._sources.arguments import given
from . import _values
from ._calls import Reads, changes, current, getter_of, is_watched, recording_around

CACHE, PROPERTY, TRACE_CACHE = "lru_cache", "cached_property", "trace_cache"
JIT, TF_FUNCTION, CHECKPOINT = "jax.jit", "tf.function", "checkpoint"
STALE, DIFFERS, AT_RISK = "stale", "differs", "at risk"
ENVIRONMENT = "os.environ"
TEST_VARIABLE = "PYTEST_CURRENT_TEST"

MAX_STATES = 50
_BUSY, _MOST_SKIPPED = 2000, 100

# Two values as text: at the miss, and at the hit.
Pair = tuple[str, str]


class Origin(NamedTuple):
    """What is known of the miss that made one result."""

    reads: Reads
    test: str | None = None
    sample: Any = None  # for --recompute


@dataclasses.dataclass
class Finding:
    # The tests that were running at the miss and at the hit.
    filled_in: str | None
    hit_in: str | None = None
    hit_from: list[str] = dataclasses.field(default_factory=list)
    count: int = 0
    states: dict[str, Pair | None] = dataclasses.field(default_factory=dict)
    # What a trace_cache must do to be keyed on those.
    steps: set[str] = dataclasses.field(default_factory=set)
    getters: set[str] = dataclasses.field(default_factory=set)
    # For one that differs: the part of the result, and the stale caches that the function calls.
    part: tuple[str, Pair] | None = None
    inner_caches: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class Site:
    """A function whose results are kept. The closures of one `def` share it."""

    cache: str
    name: str
    module: str
    file: str
    line: int
    is_ignored: bool
    findings: dict[str, Finding] = dataclasses.field(default_factory=dict)
    is_used: bool = False
    has_reads: bool = False
    is_hiding: bool = False
    # A result of this cached_property refers to its instance, or that takes no weak reference.
    cannot_be_weak: bool = False

    # For --recompute.
    hits: int = 0
    hits_to_skip: int = 0
    hits_in_imports: int = 0
    recomputed: int = 0
    why_unchecked: str | None = None
    is_given_up: bool = False
    samples: int = 0
    controls: int = 0
    # The paths of the parts of a result that a second call changes by itself.
    unsteady: set[str] = dataclasses.field(default_factory=set)

    def give_up(self, reason: str) -> None:
        self.why_unchecked, self.is_given_up = reason, True

    def note_miss(self, reads: Reads, at_risk: Reads | None = None) -> None:
        """`at_risk` has those of `reads` that its key may lack, unless that is all of them."""
        self.is_used = True
        if reads:
            self.has_reads, self.hits_to_skip = True, 0
        if at_risk := reads if at_risk is None else at_risk:
            self._add(AT_RISK, running_test[0], dict.fromkeys(at_risk))

    def note_hit(self, origin: Origin, arguments: object = ()) -> bool:
        """Return whether it is stale."""
        self.hits += 1
        if not (reads := origin.reads):
            # Just looking at each hit of a very busy cache would slow the program several times.
            self.hits_to_skip = 0 if self.has_reads else min(self.hits // _BUSY, _MOST_SKIPPED)
            return False
        values = {source: (reads[source], now) for source, now in changes(reads).items()}
        values = {s: pair for s, pair in values.items() if not _is_in_key(pair, arguments)}
        if (finding := self._add(STALE, origin.test, values)) and not finding.hit_from:
            finding.hit_in, finding.hit_from = running_test[0], callers(self.module)
        if self.cache not in (CHECKPOINT, TRACE_CACHE):
            if (call := current()) is not None:
                call.add_reads(reads)
            self.is_hiding = self.is_hiding or _is_hiding(reads)
        return bool(values)

    def note_difference(
        self,
        origin: Origin,
        part: tuple[str, Pair],
        causes: list[tuple[str, str, Pair]],
        inner_caches: list[str],
    ) -> None:
        kept = [cause for cause in causes if not _is_ignored(*_spellings(cause[0]))]
        if kept or not causes:
            self.findings[DIFFERS] = Finding(
                origin.test,
                running_test[0],
                callers(self.module),
                count=1,
                states={name: values for name, _, values in kept},
                steps={step for _, step, _ in kept},
                part=part,
                inner_caches=inner_caches,
            )

    def _add(self, kind: str, test: str | None, states: dict[Any, Any]) -> Finding | None:
        if ignored:
            states = {s: v for s, v in states.items() if not _is_ignored(*_spellings(_name_of(s)))}
        if self.is_ignored or not states:
            return None
        finding = self.findings.get(kind) or self.findings.setdefault(kind, Finding(test))
        finding.count += 1
        for source, values in states.items():
            if len(finding.states) < MAX_STATES and _name_of(source) not in finding.states:
                finding.states[_name_of(source)] = values and _texts(source, *values)
            if hasattr(source, "_getter"):
                finding.getters.add(getattr(source._getter, "code", None) or getter_of(source))
        return finding


sites: dict[tuple[object, ...], Site] = {}
ignored: list[str] = []
notes: list[str] = []
errors: list[str] = []
# The names of what is watched, besides hotscope's own state.
watched: list[str] = []
running_test: list[str | None] = [None]


def site_of(cache: str, function: Any, place: tuple[str, int]) -> Site:
    """`function` may be just a name."""
    name, module = function, ""
    if type(function) is not str:
        while isinstance(function, functools.partial):
            function = function.func
        if inspect.isroutine(function):
            function = inspect.unwrap(function)
        name = str(getattr(function, "__qualname__", type(function).__qualname__))
        module = str(getattr(function, "__module__", None) or "")
        if inspect.isfunction(function := getattr(function, "__func__", function)):
            place = function.__code__.co_filename, function.__code__.co_firstlineno
    if (key := (cache, name, *place)) not in sites:
        is_ignored = _is_ignored(name, f"{module}.{name}", place[0], shown(place[0]))
        sites.setdefault(key, Site(cache, name, module, *place, is_ignored))
    return sites[key]


def note_failure(site: Site, error: Exception) -> None:
    """The audit's own trouble must not reach the program, but that of its signal handlers must."""
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
    note = f"a call of {site.name} was not checked, since that raised {type(error).__name__}"
    if note not in notes:
        notes.append(note)


def _is_hiding(reads: Reads) -> bool:
    """Return whether a cache of hotscope's around this hit would have seen those reads."""
    if not core.is_recording() or (around := recording_around()) is None:
        return False
    audible = {source for source in reads if not is_watched(source)}
    return not audible <= around.values().keys()


def _is_ignored(*names: str) -> bool:
    return any(name == one or fnmatch.fnmatch(name, one) for name in names for one in ignored)


def _spellings(name: str) -> list[str]:
    """A getter's call goes by its whole name, by the getter's, and by its first argument."""
    match = re.match(r"(.*?)[(\['](?:b?'?(.*?)')?", name)
    return [name, *filter(None, match.groups() if match else ())]


def _name_of(source: Any) -> str:
    """Names are asked for at each miss, so a getter's call keeps its own."""
    if not hasattr(source, "_getter"):
        return str(source.name)
    if (name := vars(source).get("_audited_as")) is None:
        if source._getter.name != ENVIRONMENT:
            call = source._name(given)
            text = str(call) if _values.shows_all else call.without_values()
            name = getter_of(source) + text.removeprefix(source._getter.name)
        elif source._arguments:
            name = f"{ENVIRONMENT}[{brief(source._arguments[1])}]"
        else:
            name = f"all of {ENVIRONMENT}"
        source._audited_as = name
    return str(name)


def _texts(source: Any, then: object, now: object) -> Pair:
    if hasattr(source, "_getter") and source._getter.name == ENVIRONMENT:
        then, now = (UNSET if type(value) is Raised else value for value in (then, now))
        return shown_pair(then, now, hidden="set")
    return shown_pair(then, now)


def shown_pair(then: object, now: object, hidden: str | None = None) -> Pair:
    """Any value but None, a number, a boolean or an enum may be a secret, and shows as its type."""

    def text(value: Any) -> str:
        if value is UNSET:
            return "unset"
        if _values.shows_all or type(value) is Raised:
            return brief(value)
        if type(value) is Copy:
            return f"<{value.rows[0][0].__name__}>"
        return hidden or _values.leaf_of(value)[0]

    return told_apart(text(then), text(now))


def told_apart(then: str, now: str) -> Pair:
    if then != now:
        return then, now
    return then, "set to another value" if now == "set" else f"another {now}"


def _strings_in(value: Any, depth: int) -> Iterator[str]:
    cls = type(value)
    if cls is str or cls is bytes:
        yield os.fsdecode(value)
    elif depth and any(cls is container for container in (tuple, frozenset, dict)):
        for item in value.items() if cls is dict else value:
            yield from _strings_in(item, depth - 1)


def _is_in_key(values: tuple[object, object], arguments: object) -> bool:
    """A key written by hand may hold "a" for "A", or a default for a variable that is unset."""
    given = {text.strip().lower() for text in _strings_in(arguments, 3)}
    texts = [value for value in values if type(value) is not Raised]
    spellings = {text.strip().lower() if type(text) is str else None for text in texts}
    return len(spellings) == 1 and spellings <= given


def callers(module: str) -> list[str]:
    """Return the caller of a cache, and the nearest one outside the cache's own package."""
    places: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            is_inside = package in (module.partition(".")[0], "torch")
            is_inside = is_inside or package in sys.stdlib_module_names
            is_outside = not is_inside or "test" in os.path.basename(frame.f_code.co_filename)
            if is_outside or not places:
                file, name = shown(frame.f_code.co_filename), frame.f_code.co_name
                places.append(f"{file}:{frame.f_lineno} in {name}")
            if is_outside or package == "__main__":
                break
        frame = frame.f_back
    return places


_start_folder = os.path.join(os.getcwd(), "")


def shown(file: str) -> str:
    """Return a path from the folder that packages are installed in, or that the audit began in."""
    return file.rpartition(f"site-packages{os.sep}")[2].removeprefix(_start_folder)


def noting_failure(patch: Callable[[Any], object]) -> Callable[[Any], None]:
    """A version of a library that we do not know must still import."""

    def attempt(module: Any) -> None:
        try:
            patch(module)
        except (AttributeError, TypeError) as error:
            notes.append(f"this version of {module.__name__} could not be watched: {error}")

    return attempt
