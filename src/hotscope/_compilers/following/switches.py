"""Binding a variable on the thread for JAX, and noticing if another request runs meanwhile."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..._core import core
from ..._core.shared import ScopeError
from ..._core.shared.handoffs import wrap_method
from ..._core.shared.requests import current_greenlet, current_task, is_bound_in_any_context

_detectors: weakref.WeakSet[LeakDetector] = weakref.WeakSet()
_lock = threading.RLock()


def keep_on_thread(variable: Any) -> None:
    """From now on, bind `variable` on the thread even in a request, for JAX to see."""
    if variable._may_be_in_context and is_bound_in_any_context(variable):
        gc.collect()  # A task that has ended may lie in a reference cycle.
        if is_bound_in_any_context(variable):
            raise RuntimeError(
                f"JAX cannot follow {variable.name!r} while a request has it bound (a request is "
                "an async task, a greenlet or a call of Context.run), because JAX's caches cannot "
                "tell requests apart. Call follow() at import time, or use "
                "hotscope.specialize(jax.jit) without follow()"
            )
    variable._leak_detector = LeakDetector
    variable._is_kept_on_thread = True
    core.shared.kept_groups.add(variable._group)


class LeakDetector:
    """Lasts as long as a request's scope of `variables`."""

    def __init__(self, variables: list[Any]) -> None:
        self._variables, self._context = variables, core.current_context()
        self._thread = threading.get_native_id()
        self._task, self._greenlet = current_task(), current_greenlet()
        self._has_paused = self._has_leaked = False
        # What each other task of asyncio was waiting for. Nothing tells of its steps.
        self._waiters: dict[Any, object] = {}
        if self._greenlet is not None:
            _trace_greenlets()
        if hasattr(self._task, "get_loop"):
            loop = self._task.get_loop()
            _note_new_tasks(loop.__class__)
            others = sys.modules["asyncio"].all_tasks(loop) - {self._task}
            self._waiters = {task: task._fut_waiter for task in others}
            self._on_pause = loop.call_soon(setattr, self, "_has_paused", True)
        elif self._task is not None:
            sys.modules["trio"].lowlevel.add_instrument(_TRIO_INSTRUMENT)
        with _lock:
            _detectors.add(self)

    @staticmethod
    def is_any_open_here() -> bool:
        return any(
            detector._context is core.current_context() for detector in _detectors_of_thread()
        )

    def end(self, error_type: type[BaseException] | None) -> None:
        """Call once the scope has been left."""
        with _lock:
            _detectors.discard(self)
        if hasattr(self, "_on_pause"):
            self._on_pause.cancel()
        has_leaked = self._has_leaked or (
            self._has_paused and any(map(_has_run, self._waiters, self._waiters.values()))
        )
        if has_leaked and issubclass(error_type or Exception, Exception):
            names = ", ".join(repr(variable.name) for variable in self._variables)
            raise ScopeError(
                f"another task or greenlet ran while this scope of {names} was open, and could "
                "see its value: a variable that JAX follows is shared by the whole thread. "
                "Decorate this coroutine with @hotscope.isolated (for greenlets, call "
                "hotscope.concurrent.isolate_greenlets()), or use hotscope.specialize(jax.jit) "
                "instead of follow()"
            )


def _detectors_of_thread() -> list[LeakDetector]:
    with _lock:
        return [
            detector for detector in _detectors if detector._thread == threading.get_native_id()
        ]


def _has_run(task: Any, waiter: object) -> bool:
    if isinstance(coroutine := task.get_coro(), core.Stepper):  # It is under isolate_tasks.
        return False
    if inspect.iscoroutine(coroutine) and inspect.getcoroutinestate(coroutine) == "CORO_CREATED":
        return False
    return bool(waiter is None or task.done() or task._fut_waiter is not waiter)


@functools.cache
def _note_new_tasks(loop_class: type) -> None:
    def create_task(create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        task = create(*args, **kwargs)
        for detector in _detectors_of_thread() if _detectors else ():
            detector._waiters[task] = None
        return task

    wrap_method(loop_class, "create_task", create_task)


class _TrioInstrument:
    def before_task_step(self, task: Any) -> None:
        if not task.name.startswith(("<", "trio.")):  # as trio's own are named
            for detector in _detectors_of_thread():
                detector._has_leaked |= task is not detector._task


_TRIO_INSTRUMENT = _TrioInstrument()


def _trace_greenlets() -> None:
    greenlet = sys.modules["greenlet"]
    main = greenlet.getcurrent()
    while main.parent is not None:
        main = main.parent
    if hasattr(main, "_hotscope_is_traced"):
        return

    def trace(event: str, greenlets: tuple[Any, Any]) -> None:
        if previous is not None:
            previous(event, greenlets)
        state = getattr(main, "_hotscope_state", None)  # from isolate_greenlets
        is_hub = isinstance(greenlets[1], getattr(sys.modules.get("gevent.hub"), "Hub", ()))
        if _detectors and not is_hub and not (state and state.is_isolating):
            for detector in _detectors_of_thread():
                # A task's own code may run in greenlets too, as under SQLAlchemy.
                is_other = core.current_context() is not detector._context
                detector._has_leaked |= detector._greenlet is not None and is_other

    main._hotscope_is_traced, previous = True, greenlet.settrace(trace)
