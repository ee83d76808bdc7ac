"""Carrying and isolating scopes in thread pools, asyncio tasks and greenlets."""

from __future__ import annotations

import concurrent.futures
import contextvars
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from ._carry import extras
from ._carry.propagation import propagate, snapshot
from ._core import core
from ._variables import Flag

if TYPE_CHECKING:
    import asyncio

    from ._sources.externals import External

__all__ = ["Isolation", "ThreadPoolExecutor", "isolate_greenlets", "isolate_tasks"]

P = ParamSpec("P")
T = TypeVar("T")

_PROBE = Flag("hotscope.concurrent.probe", propagate=False)


class ThreadPoolExecutor(concurrent.futures.ThreadPoolExecutor):
    """A thread pool whose tasks see the values that variables had where they were submitted.

    `also` and `copy_context` have the same meaning, and raise the same errors, as in
    `hotscope.propagate`. All other arguments go to `concurrent.futures.ThreadPoolExecutor`.
    """

    _also: tuple[External[Any], ...] = ()
    _copy_context = False

    def __init__(
        self,
        *args: Any,
        also: Iterable[External[Any]] = (),
        copy_context: bool = False,
        **kwargs: Any,
    ) -> None:
        extras.check_copy_context(copy_context)
        self._also, self._copy_context = extras.checked_externals(also), copy_context
        super().__init__(*args, **kwargs)

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        call: list[Any] = [snapshot().run, fn]
        if self._also:
            call[1:1] = extras.run_under, extras.capture(self._also)
        if self._copy_context:
            call.insert(0, contextvars.copy_context().run)
        return super().submit(*call, *args, **kwargs)

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        # With `buffersize`, later tasks are submitted by whoever consumes the results.
        task = propagate(fn, also=self._also, copy_context=self._copy_context)
        return super().map(task, *iterables, **options)


class Isolation:
    """A handle for turning off `isolate_tasks` or `isolate_greenlets`, which return it.

    Call `undo()`, or use it as a context manager, which calls `undo()` on exit.
    """

    _active = True

    def undo(self) -> None:
        """Stop isolating new tasks or greenlets. Those already isolated keep their scopes."""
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
    def __init__(self, loop: asyncio.AbstractEventLoop, asyncio: Any) -> None:
        self._loop = loop
        self._task_class = asyncio.Task
        self._previous = loop.get_task_factory()
        self._factory: Any = self
        # anyio must know of an eager factory. It tells by the code, and takes out the constructor.
        eager = getattr(asyncio, "eager_task_factory", None)
        if eager is not None and getattr(self._previous, "__code__", None) is eager.__code__:
            self._task_class = cast(Any, self._previous).__closure__[0].cell_contents
            self._factory = asyncio.create_eager_task_factory(self._new_task)
        loop.set_task_factory(self._factory)

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
        if self._previous is None:
            return self._new_task(coro, loop=loop, **options)
        return self._previous(loop, self._isolated(coro), **options)

    def _new_task(self, coro: Any, **options: Any) -> Any:
        return self._task_class(self._isolated(coro), **options)

    def _isolated(self, coro: Any) -> Any:
        if self._active and isinstance(coro, Coroutine):
            return core.Stepper(core.Layer(snapshot().scope(), leaves_context_alone=True), coro)
        return coro

    def _step_aside(self) -> None:
        if self._loop.get_task_factory() is self._factory:
            self._loop.set_task_factory(self._previous)


def isolate_tasks(loop: asyncio.AbstractEventLoop | None = None) -> Isolation:
    """Give each new asyncio task its own scopes, even of variables that belong to the thread.

    You need this only for variables with `owner="thread"`, which include the save and tracing
    contexts, and for those that JAX follows. Other variables are already separate for each task.

    A new task starts with the values that its creator had. `loop` defaults to the running loop.
    Tasks that already exist, tasks created by calling `asyncio.Task` directly, and loop callbacks
    are not isolated. Returns an `Isolation`, with which you can turn this off.
    """
    import asyncio

    return _TaskFactory(asyncio.get_running_loop() if loop is None else loop, asyncio)


class _GreenletState:
    """Shared by a thread's tracers, so that scopes move once however many are chained."""

    def __init__(self, greenlet: Any) -> None:
        self.parked: weakref.WeakKeyDictionary[Any, core.Layer] = weakref.WeakKeyDictionary()
        self.in_tracer = False
        self.isolations: weakref.WeakSet[Isolation] = weakref.WeakSet()
        # Under eventlet's patches the pure core has a state for each greenlet, and none must move.
        with _PROBE.scope():
            self.is_store_shared = greenlet.greenlet(_PROBE._peek).switch()

    @property
    def is_isolating(self) -> bool:
        return any(isolation._active for isolation in self.isolations)

    def switch_scopes(self, origin: Any, target: Any) -> None:
        if self.is_isolating:
            layer = core.Layer()
            layer.park()
            if not origin.dead:
                self.parked[origin] = layer
        if target in self.parked:
            self.parked.pop(target).unpark()


def _state_of_thread(greenlet: Any) -> _GreenletState:
    """It is kept on the main greenlet, since gevent makes `threading.local` one for each."""
    main = greenlet.getcurrent()
    while main.parent is not None:
        main = main.parent
    if not hasattr(main, "_hotscope_state"):
        main._hotscope_state = _GreenletState(greenlet)
    state: _GreenletState = main._hotscope_state
    return state


class _GreenletTracer(Isolation):
    def __init__(self, greenlet: Any) -> None:
        self._greenlet = greenlet
        self._state = _state_of_thread(greenlet)
        self._previous = greenlet.settrace(self)
        self._state.isolations.add(self)

    def __call__(self, event: str, greenlets: tuple[Any, Any]) -> None:
        state = self._state
        is_first, state.in_tracer = not state.in_tracer, True
        try:
            if is_first and state.is_store_shared:
                state.switch_scopes(*greenlets)
            if not self._active:
                self._step_aside()
            if self._previous is not None:
                self._previous(event, greenlets)
        finally:
            state.in_tracer = not is_first

    def _step_aside(self) -> None:
        if not self._state.parked and self._greenlet.gettrace() is self:
            self._greenlet.settrace(self._previous)


def isolate_greenlets() -> Isolation:
    """Give each greenlet of this thread its own scopes, even of thread-owned variables.

    You need this for the same variables as `isolate_tasks`. A new greenlet starts with the
    defaults. Returns an `Isolation`, with which you can turn this off.

    Raises `ImportError` if greenlet is not installed.
    """
    try:
        import greenlet
    except ImportError as error:
        raise ImportError(
            "isolate_greenlets needs the greenlet package; install it with `pip install "
            "hotscope[greenlet]`"
        ) from error
    return _GreenletTracer(greenlet)
