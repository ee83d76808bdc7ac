"""--recompute: on some hits, calls the function again in a forked child, and compares.

A part of a result *differs* if all of these hold:

- Fresh calls, in two children, agree on it. That rules out chance, counters, clocks and addresses.
- It was otherwise at the miss, and still is in the cached result. That rules out what callers have
  filled in since, and what both results share.
- A *control*, which is a fresh call right after one of the first misses, did not change it. That
  rules out what the function uses up or sets up itself, and what is otherwise in any child.
- No object around it says, by its own `==`, that it equals its counterpart.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import marshal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _child, _isolation, _process_state
from ._budget import CHECKS, CONTROLS, SAMPLES, Budget
from ._calls import is_importing, thread
from ._findings import DIFFERS, Origin, Site, callers, running_test, told_apart
from ._process_state import Change, State
from ._values import MOST_PARTS, Fingerprint, fingerprint, text_of

_get_ident, _sleep, _clock = threading.get_ident, time.sleep, time.perf_counter

_PATIENCE = 2.0
_REPEATS = 30
_MOST_CONTROLS = 3
# After that many misses of one cache, less of each result is remembered.
_FULL_SAMPLES, _FEWER_PARTS = 20, 50
_MOST_SITUATIONS = 10_000
_USES_OPEN_FILE = "it prints, or uses a file or connection that is open"
# Their threads do not survive a fork.
_UNFORKABLE = {"jax": "JAX", "jaxlib": "JAX", "tensorflow": "TensorFlow"}

# How often a cache was hit from one place, in one test, after one kind of change; and the
# state at the last of those hits.
_situations: dict[tuple[object, ...], tuple[int, State]] = {}


class Sample(NamedTuple):
    """A result as it was at its miss."""

    packed_fingerprint: bytes
    state: State
    seconds: float

    def fingerprint(self) -> Fingerprint:
        leaves: Fingerprint = marshal.loads(zlib.decompress(self.packed_fingerprint))
        return leaves


def miss(site: Site, value: object, seconds: float, call: Callable[[], object]) -> Sample | None:
    """`call` computes the value afresh."""
    sample: Sample | None = _sample(site, value, seconds)
    if sample is not None and site.controls < _MOST_CONTROLS and not _child.is_child():
        _control(site, sample, value, call)
    return sample


@SAMPLES.limits
def _sample(site: Site, value: object, seconds: float) -> Sample | None:
    if (name := _UNFORKABLE.get(site.module.partition(".")[0])) is not None:
        site.give_up(f"{name} may not survive a fork")
        return None
    site.samples += 1
    leaves = fingerprint(value, None, MOST_PARTS if site.samples <= _FULL_SAMPLES else _FEWER_PARTS)
    packed = zlib.compress(marshal.dumps(leaves), 1)
    return Sample(packed, _process_state.current(), seconds)


@CONTROLS.limits
def _control(site: Site, then: Sample, value: object, call: Callable[[], object]) -> None:
    is_urgent = not (site.controls or is_importing(sys._getframe()))
    if (is_urgent or CONTROLS.is_ample()) and CONTROLS.allows(site, then.seconds):
        site.controls += 1
        experiment = _Experiment(site, then, then.state, value, call)
        site.unsteady.update(_in_child(CONTROLS, site, experiment.control, then.seconds) or ())
        if "" in site.unsteady:
            site.give_up("a second call gives another result, with no change in between")


def hit(site: Site, origin: Origin, value: object, call: Callable[[], object]) -> object:
    """Return the value that the hit is to give. `call` computes it afresh."""
    if _child.is_child():
        return _Experiment.running.inner_hit(site, origin.sample, value, call)
    if DIFFERS not in site.findings:
        _check(site, origin, value, call)
    return value


@CHECKS.limits
def _check(site: Site, origin: Origin, value: object, call: Callable[[], object]) -> None:
    if is_importing(sys._getframe()):
        site.hits_in_imports += 1
        return
    then: Sample = origin.sample
    now = _process_state.current()
    if not _is_worth_checking(site, then.state, now):
        return
    if not CHECKS.allows(site, then.seconds):
        site.why_unchecked = "it is too slow to call again"
        return
    experiment = _Experiment(site, then, now, value, call)
    differing = _in_child(CHECKS, site, experiment.find, then.seconds)
    site.recomputed += differing is not None
    if differing:
        confirm = functools.partial(experiment.confirm, differing)
        if found := _in_child(CHECKS, site, confirm, then.seconds):
            site.note_difference(origin, *found)


def _is_worth_checking(site: Site, then: State, now: State) -> bool:
    """A situation's first hit is. Given time, so are ever fewer, and any after a change."""
    changed = tuple([old != new for old, new in zip(then, now, strict=True)])
    situation = site, _get_ident(), running_test[0], *callers(site.module), changed
    if len(_situations) > _MOST_SITUATIONS:
        _situations.clear()
    count, last = _situations.get(situation, (0, now))
    _situations[situation] = (count := count + 1), now
    is_due = count <= 4 or count & (count - 1) == 0 or last != now
    return count == 1 or (is_due and CHECKS.is_ample())


def _in_child(budget: Budget, site: Site, experiment: Callable[[], object], seconds: float) -> Any:
    try:
        outcome = _child.run(experiment, _PATIENCE + 10 * seconds)
    except _child.CannotForkError as error:
        site.why_unchecked = f"no process could be forked: {error}"
        return None
    budget.charge_for_child(site, *outcome.cpu_seconds)
    if outcome.failure == _child.STALLED and budget is CONTROLS:
        budget.charge(site, _PATIENCE)  # A program must not wait for each cache that has no hit.
    if outcome.failure is not None and outcome.failure.startswith("it raised"):
        site.why_unchecked = outcome.failure  # Other arguments may do better.
    elif outcome.failure is not None:
        site.give_up(outcome.failure)
    return outcome.value


class _Experiment:
    """Its methods run in a child."""

    running: _Experiment

    def __init__(
        self, site: Site, then: Sample, now: State, value: object, call: Callable[[], object]
    ) -> None:
        self._unsteady, self._is_control = site.unsteady, False
        self._then, self._now, self._value, self._call = then, now, value, call
        self._results: list[object] = []  # They stay, so that no address is used twice.
        self._inner_values: dict[int, tuple[Sample, object]] = {}
        self._stale_inner_caches: dict[str, None] = {}

    def control(self) -> list[str]:
        """Return the paths of the leaves that differ already."""
        self._is_control = True
        return list(self._differences(self._then, self._value, self._fresh()))

    def find(self) -> Fingerprint:
        """Return the fresh leaves that differ."""
        differing = self._differences(self._then, self._value, self._fresh())
        steady = {path: leaf for path, leaf in differing.items() if path not in self._unsteady}
        return self._reproduced(steady, _REPEATS)

    def confirm(self, differing: Fingerprint) -> tuple[Any, ...] | None:
        """Return the arguments of `note_difference`, or None if nothing differs after all."""
        if not (differing := self._reproduced(differing, 2)):
            return None
        inner_caches = list(self._stale_inner_caches)
        then = self._then.fingerprint()
        causes = self._causes({path: then[path] for path in differing})
        if not causes:
            _sleep(1)  # It may show the time, to the second.
            differing = self._reproduced(differing, 1)
        # One that shows a difference without --show-values says the most.
        path = next((p for p, leaf in differing.items() if leaf[0] != then[p][0]), None)
        if (path := next(iter(differing), None) if path is None else path) is None:
            return None
        leaf = f"result{path}", told_apart(text_of(then[path]), text_of(differing[path]))
        return leaf, [cause.describe() for cause in causes], inner_caches

    def _fresh(self) -> object:
        _Experiment.running, thread.is_checking = self, False
        self._inner_values.clear()
        try:
            self._results.append(_process_state.run(self._call))
        except BaseException as error:
            _child.stop(_why_failed(error))
        if _isolation.has_printed():
            _child.stop(_USES_OPEN_FILE)
        _child.report_progress()
        return self._results[-1]

    def _reproduced(self, leaves: Fingerprint, times: int) -> Fingerprint:
        deadline = _clock() + 1
        for i in range(times):
            if not leaves or (i and _clock() > deadline):
                break
            again = fingerprint(self._fresh())
            leaves = {path: leaf for path, leaf in leaves.items() if again.get(path) == leaf}
        return leaves

    @staticmethod
    def _differences(sample: Sample, cached: object, fresh: object) -> Fingerprint:
        cached_parts: dict[str, Any] = {}
        fresh_parts: dict[str, Any] = {}
        then, now = sample.fingerprint(), fingerprint(cached, cached_parts)
        differing = {
            path: leaf
            for path, leaf in fingerprint(fresh, fresh_parts).items()
            if then.get(path, leaf) != leaf and then[path] == now.get(path)
        }
        for path, part in fresh_parts.items() if differing else ():
            inside = [p for p in differing if p.startswith((f"{path}.", f"{path}["))]
            if inside and path in cached_parts and _say_they_are_equal(part, cached_parts[path]):
                differing = {p: leaf for p, leaf in differing.items() if p not in inside}
        return differing

    def _causes(self, old_leaves: Fingerprint) -> list[Change]:
        """Return the fewest changes that, when undone, give the old result again."""

        def restores(changes: Iterable[Change]) -> bool:
            with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
                for change in changes:
                    stack.enter_context(change.put_back())
                self._inner_values.clear()
                leaves = fingerprint(_process_state.run(self._call))
                _child.report_progress()
                return old_leaves.items() <= leaves.items()
            return False

        changes = list(_process_state.changes(self._then.state, self._now))
        if not (changes and restores(changes)):
            return next(([change] for change in changes if restores([change])), [])
        for change in reversed(changes.copy()):
            if restores(others := [other for other in changes if other is not change]):
                changes = others
        return changes

    def inner_hit(
        self, site: Site, then: Sample, value: object, call: Callable[[], object]
    ) -> object:
        """A stale cache inside the function must not make the function look right."""
        thread.is_checking = True
        has_changed = not self._is_control and then.state != _process_state.current()
        thread.is_checking = False
        if has_changed and id(then) not in self._inner_values:
            self._inner_values[id(then)] = then, value
            fresh = call()
            differing = self._differences(then, value, fresh)
            if differing and differing.items() & fingerprint(call()).items():
                self._inner_values[id(then)] = then, fresh
                self._stale_inner_caches[site.name] = None
        return self._inner_values[id(then)][1] if has_changed else value


def _why_failed(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.EBADF, errno.ENOTSOCK):
        return _USES_OPEN_FILE
    return f"it raised {type(error).__name__} when called again"


def _say_they_are_equal(a: object, b: object) -> bool:
    """The `==` of a container does not count, since it takes 1 for 1.0."""
    if type(a) is not type(b) or type(type(a).__eq__) is not type(_say_they_are_equal):
        return False
    try:
        return (a == b) is True
    except Exception:
        return False
