"""Scopes that are open but in force nowhere, such as those of a paused generator."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, final

from .. import shared
from .chain import StoredSnapshot, context_part
from .frames import ContextEntry, Contexts, enter_context, is_bound_in_context, lift_from_context
from .scopes import Scope, computed_scope
from .store import BOTTOM, Entry, Thread, current_thread, still_open


def lift(thread: Thread, marker: Entry | None) -> list[Entry]:
    """Take `marker` and all above it off the thread, and return the latter. None is the bottom."""
    while True:
        top = thread.top
        frame, above = thread.frame_of(marker)
        if marker is not None and frame is BOTTOM:
            return []
        if thread.change(top, frame if marker is None else frame.below, ()):
            for entry in above:
                entry.suspended_by = thread.identity
            return above


@final
class Layer:
    """Holds scopes between the steps of a `Stepper`. It starts with a copy of `scope` open.

    With `leaves_context_alone`, which is for a task with a context of its own, `scope` is a
    snapshot's, and the layer holds only what belongs to the thread.
    """

    # See `Entry.is_test`.
    is_test = False

    def __init__(self, scope: Scope | None = None, leaves_context_alone: bool = False) -> None:
        self._entries: list[Entry] = []
        self._context_entries: list[ContextEntry] = []
        # One for all steps, since asgiref brings an earlier step's frames back into a later one.
        self._context_marker = ContextEntry(())
        self._context_marker.is_marker = True
        self._leaves_context_alone = leaves_context_alone
        self._is_idle = True
        # A snapshot that was entered before contexts were in use, and so has no part there yet.
        self._early_snapshot: StoredSnapshot | None = None
        if scope is not None and leaves_context_alone:
            self._entries.append(Entry())
            self._entries[0].steps = scope._argument
        elif scope is not None:
            _run_inside(self, computed_scope(*scope._recipe).__enter__)
            if isinstance(scope._argument, StoredSnapshot) and not Contexts.in_use:
                self._early_snapshot = scope._argument

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function` inside this layer, as one step."""
        return _run_inside(self, lambda: function(*args, **kwargs))

    def __enter__(self) -> None:
        """Begin a step that is no call."""
        if not self._is_idle:
            raise shared.already_running_error()
        self._step = _Step(self)
        try:
            self._step.begin()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self._step.end()
        del self._step

    def open_scopes(self) -> list[tuple[Any, int]]:
        """Return the steps and the origin of each scope that is open in this layer."""
        on_thread = [(e.steps, e.origin) for e in self._entries if not (e.is_set or e.closed)]
        return on_thread + shared.binding_scopes(self._context_entries)

    def park(self) -> None:
        """Move all of this thread's scopes into this layer, which is empty."""
        self._entries = lift(current_thread(), None)

    def unpark(self) -> None:
        """Move this layer's scopes onto this thread."""
        _lay_down(self, current_thread())


def _lay_down(layer: Layer, thread: Thread, *below: Entry) -> None:
    entries = still_open(layer._entries)
    thread.apply((*below, *entries))
    layer._entries = []
    for entry in entries:
        entry.suspended_by = None


def _refuse_hidden_bindings(entries: Iterable[Entry]) -> None:
    """What the layer bound on the thread would lie beneath what its resumer's context binds."""
    for entry in entries:
        if isinstance(entry.steps, StoredSnapshot):
            return
        for step in entry.steps if isinstance(entry.steps, tuple) else ():
            if type(step) is tuple and is_bound_in_context(step[0]):
                raise shared.hidden_binding_error(step[0].name)


class _Step:
    """One run inside a layer. `end` must follow `begin`, even if that fails."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.thread, self.marker = layer, current_thread(), Entry()
        self.marker.steps, self.marker.is_marker = (), True
        if layer.is_test:
            self.marker.is_test = layer._context_marker.is_test = True
        self.context_marker: ContextEntry | None = None
        self.began_without_contexts = not (Contexts.in_use or layer._leaves_context_alone)

    def begin(self) -> None:
        layer = self.layer
        layer._is_idle = False
        entries = still_open(layer._entries)
        _lay_down(layer, self.thread, self.marker)
        if Contexts.in_use and not layer._leaves_context_alone:
            if early := layer._early_snapshot:
                layer._context_entries.insert(0, ContextEntry(context_part(early)))
                layer._early_snapshot = None
            _refuse_hidden_bindings(entries)
            self.context_marker = marker = layer._context_marker
            enter_context(marker, *still_open(layer._context_entries))
            layer._context_entries = []

    def end(self) -> None:
        layer = self.layer
        layer._entries += lift(self.thread, self.marker)
        if self.context_marker or (Contexts.in_use and self.began_without_contexts):
            layer._context_entries += lift_from_context(self.context_marker)
        layer._is_idle = True


def _run_inside(layer: Layer, function: Callable[..., Any], *args: Any) -> Any:
    if not layer._is_idle:
        raise shared.already_running_error()
    step = _Step(layer)
    try:
        step.begin()
        return function(*args)
    finally:
        step.end()


@final
class Stepper:
    """Stands in for a generator or a coroutine, and runs each of its steps inside `layer`."""

    def __init__(self, layer: Layer, inner: Any) -> None:
        self._layer = layer
        self._inner = inner

    def __iter__(self) -> Stepper:
        return self

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return _run_inside(self._layer, self._inner.send, value)

    def throw(self, *exception: Any) -> Any:
        return _run_inside(self._layer, self._inner.throw, *exception)

    def close(self) -> Any:
        return _run_inside(self._layer, self._inner.close)

    def __getattr__(self, name: str, /) -> Any:
        return getattr(self._inner, name)
