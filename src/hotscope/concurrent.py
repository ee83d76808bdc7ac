"""Context for thread pools, asyncio tasks and greenlets."""

from __future__ import annotations

import concurrent.futures
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ._backend import core
from ._carry.snapshots import propagate, snapshot

if TYPE_CHECKING:
    import asyncio

__all__ = ["Isolation", "ThreadPoolExecutor", "isolate_greenlets", "isolate_tasks"]

P = ParamSpec("P")
T = TypeVar("T")


class ThreadPoolExecutor(concurrent.futures.ThreadPoolExecutor):
    """A thread pool that runs each task under a snapshot of the thread that submitted it."""

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        return super().submit(snapshot().run, fn, *args, **kwargs)

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        # With `buffersize`, later tasks are submitted by whoever consumes the results.
        return super().map(propagate(fn), *iterables, **options)


class Isolation:
    """What `isolate_tasks` and `isolate_greenlets` return. A `with` undoes it on exit."""

    _active = True

    def undo(self) -> None:
        """Stop isolating. Work that already has scopes of its own keeps them."""
        self._active = False
        self._step_aside()

    def _step_aside(self) -> None:
        """Put the previous hook back, unless another has been chained onto this one since."""
        raise NotImplementedError

    def __enter__(self) -> Isolation:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.undo()


class _TaskFactory(Isolation):
    def __init__(self, loop: asyncio.AbstractEventLoop, task_class: Callable[..., Any]) -> None:
        self._loop = loop
        self._task_class = task_class
        self._previous = loop.get_task_factory()
        loop.set_task_factory(self)

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
        if self._active and isinstance(coro, Coroutine):
            coro = core.Stepper(core.Layer(snapshot().scope()), coro)
        if self._previous is None:
            return self._task_class(coro, loop=loop, **options)
        return self._previous(loop, coro, **options)

    def _step_aside(self) -> None:
        if self._loop.get_task_factory() is self:
            self._loop.set_task_factory(self._previous)


def isolate_tasks(loop: asyncio.AbstractEventLoop | None = None) -> Isolation:
    """Make each new task start from its creator's state, and keep its scopes to itself.

    `loop` defaults to the running one. Tasks that already exist and loop callbacks are not covered.
    """
    import asyncio

    return _TaskFactory(asyncio.get_running_loop() if loop is None else loop, asyncio.Task)


class _GreenletState(threading.local):
    """Shared by a thread's tracers, so that scopes move once however many are chained."""

    def __init__(self) -> None:
        self.parked: weakref.WeakKeyDictionary[Any, core.Layer] = weakref.WeakKeyDictionary()
        self.in_tracer = False
        self.isolations: weakref.WeakSet[Isolation] = weakref.WeakSet()


_greenlets = _GreenletState()


class _GreenletTracer(Isolation):
    def __init__(self, greenlet: Any) -> None:
        self._greenlet = greenlet
        self._previous = greenlet.settrace(self)
        _greenlets.isolations.add(self)

    def __call__(self, event: str, greenlets: tuple[Any, Any]) -> None:
        is_first, _greenlets.in_tracer = not _greenlets.in_tracer, True
        try:
            if is_first:
                _switch_scopes(*greenlets)
            if not self._active:
                self._step_aside()
            if self._previous is not None:
                self._previous(event, greenlets)
        finally:
            _greenlets.in_tracer = not is_first

    def _step_aside(self) -> None:
        if not _greenlets.parked and self._greenlet.gettrace() is self:
            self._greenlet.settrace(self._previous)


def _switch_scopes(origin: Any, target: Any) -> None:
    parked = _greenlets.parked
    if any(isolation._active for isolation in _greenlets.isolations):
        layer = core.Layer()
        layer.park()
        if not origin.dead:
            parked[origin] = layer
    if target in parked:
        parked.pop(target).unpark()


def isolate_greenlets() -> Isolation:
    """Give each greenlet of this thread scopes of its own. A new one starts from the defaults.

    Raises `ImportError` if greenlet is not installed.
    """
    try:
        import greenlet
    except ImportError as error:
        raise ImportError("isolate_greenlets needs the extra hotscope[greenlet]") from error
    return _GreenletTracer(greenlet)
