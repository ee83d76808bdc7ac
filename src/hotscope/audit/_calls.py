"""What one cached call has read, and whether that still holds.

A recording sees variables and the program's own tracked getters. The getters that only the
audit watches must stay out of the program's keys, so they tell the `Call` itself.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._core import core
from .._core.shared.recordings import listening, scope_of
from .._sources import getter_calls, temporaries
from .._sources.answers import Incomparable
from .._sources.recordings import has_bindings_inside, untracked

# Each source, with the value that was compared: the answer, or what its key function made of it.
Reads = dict[Any, Any]
# The name of the audit's function around a trace_cache.
TRACE_CACHE_FRAME = "look_up_traced"


class _Thread(threading.local):
    call: Call | None = None
    # The audit itself is running, so what is read or hit meanwhile is not the program's doing.
    is_checking = False


thread = _Thread()
current: Callable[[], Call | None] = functools.partial(getattr, thread, "call")


class Call:
    """Wraps a computation. Afterwards, `reads` has what it read from outside."""

    # `hotscope.specialize` is keying this trace on what it reads.
    is_specialized = False

    def __enter__(self) -> Call:
        self.reads: Reads = {}
        # The state that it has set: a getter's name, with a first argument or None for any.
        self.written: set[tuple[str, object]] = set()
        # The getters' calls that it made directly, and those that it made inside a tracked getter.
        self._by_tracking: tuple[set[object], set[object]] = set(), set()
        self.around = recording_around() if core.is_recording() else None
        self.outer = thread.call
        self._frame: FrameType | None = sys._getframe(1)
        self._recording = core.Recording()
        self._scope = scope_of(self._recording)
        self._recording.__enter__()
        self._scope.__enter__()
        thread.call = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        thread.call, self._frame = self.outer, None
        self._scope.__exit__(None, None, None)
        recorded = self._recording.values()
        if self._recording.notes.pins:
            recorded, self.reads = (
                temporaries.settle(self._recording, reads, lambda *_: None)
                for reads in (recorded, self.reads)
            )
        self._recording.__exit__(None, None, None)
        own = list(self.reads)
        for source, value in recorded.items():
            if not source._is_polled or source._confirm:  # The rest stand for a whole snapshot.
                self.reads[source] = _token(source, value)
        if self.written:
            # It may have pinned the very value that is outside too, so that cannot be compared.
            self.reads |= {s: Incomparable() for s in self.reads if self._has_written(s)}
        if self.outer is not None:
            self.outer.add_reads({source: self.reads[source] for source in own})
            self.outer.written |= self.written
        if self.reads:
            # What differs out here, the call has changed for itself.
            for source in changes(self.reads):
                del self.reads[source]

    def _has_written(self, source: Any) -> bool:
        if not hasattr(source, "_getter"):
            return False
        keys = None, *(argument for argument in source._arguments if type(argument) is str)
        return any((getter_of(source), key) in self.written for key in keys)

    def add_reads(self, reads: Reads) -> None:
        """Take reads that no recording has seen."""
        if not reads or is_importing(frame := sys._getframe(1), self._frame):
            return
        is_tracked = not core.is_recording() or _is_in_getter(frame, self._frame)
        self._by_tracking[is_tracked].update(map(_call_of, reads))
        if fresh := [source for source in reads if source not in self.reads]:
            may_have_bound = has_bindings_inside(self._recording)
            for source in fresh:
                if source._is_polled or not may_have_bound:
                    self.reads[source] = reads[source]

    def unseen_reads(self) -> tuple[Reads, Reads]:
        """Return the reads that it made directly, and those of them that it made no other way."""
        direct, tracked = self._by_tracking
        reads = {s: v for s, v in self.reads.items() if is_watched(s) and _call_of(s) in direct}
        return reads, {s: v for s, v in reads.items() if _call_of(s) not in tracked}


def is_watched(source: Any) -> bool:
    """Whether only the audit hears of it."""
    return hasattr(getattr(source, "_getter", None), "is_the_audits")


def _call_of(source: Any) -> object:
    """It stays the same when the source is settled, at the end of a call."""
    return getattr(source, "_hash_of_call", None)


def _frames(frame: FrameType | None, end: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame is not end:
        yield frame
        frame = frame.f_back


def is_importing(frame: FrameType, end: FrameType | None = None) -> bool:
    """A module runs once, so what it reads would be no fresher without the cache."""
    return any(one.f_code.co_name == "_load_unlocked" for one in _frames(frame, end))


def _is_in_getter(frame: FrameType, end: FrameType | None) -> bool:
    """Whether a tracked getter is running, or an inner trace_cache, which is checked by itself."""
    return any(
        one.f_globals is vars(getter_calls) or one.f_code.co_name == TRACE_CACHE_FRAME
        for one in _frames(frame, end)
    )


def recording_around() -> core.Recording | None:
    """Return the nearest recording that is the program's own."""
    nearest, call = next(listening(), None), thread.call
    return call.around if call is not None and nearest is call._recording else nearest


def getter_of(source: Any) -> str:
    """Return one name for a getter, whether the program or the audit tracks it."""
    name, function = source._getter.name, source._getter.function
    return str(name if "." in name else f"{getattr(function, '__module__', None)}.{name}")


def hide_from_warnings(wrapper: Any, function: object = None) -> Any:
    """Keep a wrapper of `function` from changing which line a warning blames."""
    name = "<hotscope.audit, skipped like importlib._bootstrap>"  # by `warnings` and `logging`
    if str(getattr(function, "__module__", "")).partition(".")[0] == "pandas":
        # It counts frames by itself, up to the first that is not in its folder.
        name = os.path.join(sys.modules["pandas"].__path__[0], "<hotscope.audit>")
    wrapper.__code__ = wrapper.__code__.replace(co_filename=name)
    return wrapper


def changes(reads: Reads) -> dict[Any, Any]:
    """Return the sources that have other values now, with those. These reads are untracked."""
    call, thread.call = thread.call, None
    try:
        if not core.is_recording():
            return _changes(reads)
        with untracked():
            return _changes(reads)
    finally:
        thread.call = call


def _changes(reads: Reads) -> dict[Any, Any]:
    changed = {}
    for source, then in reads.items():
        try:
            now = _token(source, source._peek())
            # Plain equality too, since that is what a key written by hand has compared.
            if not (now is then or _is_opaque(now, then) or core.same(now, then) or now == then):
                changed[source] = now
        except Exception:
            continue  # What cannot be compared is not known to be stale.
    return changed


def _is_opaque(*values: object) -> bool:
    return Incomparable in map(type, values)


def _token(source: Any, value: object) -> object:
    try:
        return value if source._key is None else source._key(value)
    except Exception:
        return Incomparable()
