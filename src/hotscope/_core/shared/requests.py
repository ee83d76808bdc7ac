"""Where a variable with no owner is bound: in a request's context, or else on the thread.

A request is a task, a greenlet other than the main one, or work under `Context.run`. Until a
request binds it, such a variable lives in TSS alone, and costs what a thread's does. From then on a
read looks in the context first, and then on the thread. So a context's binding hides the thread's,
and a new one goes to the context wherever that has one already.
"""

from __future__ import annotations

import contextvars
import functools
import gc
import sys

from .. import core
from . import CARRIED, CONTEXT, UNSET, ScopeError, resolve
from .chains import from_steps, values_of, visible_bindings
from .context_edits import (
    frames_of,
    has_boundary_in_context,
    prepare_contexts,
    threads_first_context,
)
from .handoffs import run_once, wrap_method
from .recordings import mark_all_uncacheable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .types import Binding, Steps

_NOTEBOOK_MODULES = "IPython.core.interactiveshell", "ipykernel.kernelbase"


def is_request() -> bool:
    """Return whether the current context is a request's. The cores remember the answer."""
    if current_greenlet() is not None:
        return True
    if (task := current_task()) is None:
        return not _is_threads_own(core.current_context()())
    return not ("IPython" in sys.modules and _runs_cell(task))


def current_greenlet() -> Any:
    """Return None for the main one."""
    get = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    return get() if get is not None and get().parent is not None else None


def current_task() -> Any:
    """Return the task of asyncio or trio that is running on this thread, or None."""
    if (tasks := sys.modules.get("asyncio.tasks")) and tasks.events._get_running_loop():
        if (task := tasks.current_task()) is not None:
            return task
    run = getattr(sys.modules.get("trio._core._run"), "GLOBAL_RUN_CONTEXT", None)
    return getattr(run, "task", None)


def _is_threads_own(context: contextvars.Context) -> bool:
    """A thread's own context is never entered, except by `threading` from Python 3.14 on."""
    if context is threads_first_context():
        return True
    try:
        context.run(int)
    except RuntimeError:
        return False
    return True


def _contexts_in(thing: object) -> list[contextvars.Context]:
    """Return a task's own context, or the context from which a context was entered."""
    if type(own := getattr(thing, "context", None)) is contextvars.Context:
        return [own]
    if hasattr(thing, "get_context"):
        return [thing.get_context()]
    if hasattr(thing, "_context"):
        return [thing._context]
    return [held for held in gc.get_referents(thing) if type(held) is contextvars.Context]


def _is_in_own_context(task: object) -> bool:
    here = core.current_context()()
    return any(context is here for context in _contexts_in(task))


def _runs_cell(task: Any) -> bool:
    """A kernel runs cells as tasks, yet each must see what the last one set."""
    coroutine = task.get_coro() if hasattr(task, "get_coro") else task.coro
    root, frame = getattr(coroutine, "cr_frame", None), sys._getframe()
    while frame.f_globals.get("__name__") not in _NOTEBOOK_MODULES:
        if frame is root or frame.f_back is None:
            return False
        frame = frame.f_back
    return _is_in_own_context(task)


def _is_top_level(task: Any) -> bool:
    """Return whether the loop was started for `task`, by code that is no request itself."""
    outer = _contexts_in(core.current_context()())
    if hasattr(task, "_runner"):
        is_main = task._runner.main_task is task
    else:
        names = (getattr(callback, "__qualname__", "") for callback, _ in task._callbacks or ())
        is_main = any("run_until_complete" in name for name in names)
        if type(task.get_loop()).__module__ == "uvloop":  # It enters one of its own first.
            outer = [context for loops in outer for context in _contexts_in(loops)]
    return is_main and current_greenlet() is None and all(map(_is_threads_own, outer))


def _open_to_requests(variable: Any) -> None:
    if not variable._may_be_in_context:
        prepare_contexts()
        _hide_requests_from_threads()
        variable._look_in_contexts()


def admit(steps: Steps) -> Any:
    """Prepare for a scope that a request opens. Return None, or what to `end` as it is left."""
    kept = []
    for step in steps:
        variable = step[0] if type(step) is tuple else getattr(step, "variable", None)
        if variable is not None and variable._is_unowned:
            if not variable._is_kept_on_thread:
                _open_to_requests(variable)
            elif type(step) is tuple:
                kept.append(variable)
    has_layer, _ = core.markers_on_thread()
    return kept[0]._leak_detector(kept) if kept and not has_layer else None


def takes_set(variable: Any, is_reset: bool) -> bool:
    """Return whether a request's set of a variable that it has not bound goes to its context."""
    task = current_task()
    task = task if task is not None and _is_in_own_context(task) else None
    if variable._is_kept_on_thread:
        has_own_boundary = (
            any(core.markers_on_thread()) or variable._leak_detector.is_any_open_here()
        )
        if is_reset or (task is not None and _is_top_level(task)):
            return False
        if has_own_boundary and core.has_boundary_on_thread(variable):
            return False
        raise ScopeError(
            f"cannot set {variable.name!r} in this task or greenlet alone: JAX follows it, so its "
            "value is shared by the whole thread. Use scope() for a temporary change, or "
            "set_default() for the whole process"
        )
    if task is not None and _is_top_level(task):
        # A snapshot around the loop is a boundary on the thread, and the task has inherited it too.
        if not has_boundary_in_context(variable, own_only=core.has_boundary_on_thread(variable)):
            return False
    elif task is not None and not has_boundary_in_context(variable):
        if not (is_reset or core.has_boundary_on_thread(variable)):
            raise ScopeError(
                f"cannot set {variable.name!r} in this task, outside any scope of it: the new "
                "value could be meant for this task alone or, as in start-up code, for the whole "
                "program. Use scope() for this task, or set_default() for the whole process. To "
                'allow set() here, declare the variable with owner="context" (a value for each '
                'task) or owner="thread" (one value for all tasks of the thread)'
            )
    _open_to_requests(variable)
    return True


def is_bound_in_any_context(variable: Any) -> bool:
    """Only the collector knows of every context. This is slow, and seldom needed."""
    return any(
        binding.variable is variable
        for thing in gc.get_objects()
        if type(thing) in (core.Frame, core.Snapshot)
        for binding in visible_bindings(
            thing.head if type(thing) is core.Frame else thing._context_head
        )
    )


def is_per_request(variable: Any) -> bool:
    return bool(variable._is_unowned and not variable._is_kept_on_thread)


def snapshot_for_request(snapshot: core.Snapshot) -> core.Snapshot:
    """Return an equivalent snapshot that a request can enter without affecting other requests."""
    here = [b for b in visible_bindings(core.heads()[0]) if is_per_request(b.variable)]
    there = visible_bindings(snapshot._head)
    if _steps_of(here, id) == _steps_of([b for b in there if is_per_request(b.variable)], id):
        return snapshot
    # The new bindings will not show which calls made the old ones.
    mark_all_uncacheable(
        snapshot._audience,
        "a task or greenlet entered a snapshot that the call took, while its thread had other "
        "values, so some reads may have been missed",
    )
    values = values_of(snapshot)
    for binding in here:
        if binding.variable not in values:
            values[binding.variable] = binding.variable._default_source._read()
    for variable in filter(is_per_request, values):
        _open_to_requests(variable)
    stays = [b for b in there if not is_per_request(b.variable)]
    moves = [v for v in values if is_per_request(v) or v.owner == "context"]
    return from_steps(_steps_of(stays + here), tuple((v, values[v], False) for v in moves))


def _steps_of(bindings: list[Binding], show: Callable[[Any], Any] = lambda value: value) -> Steps:
    return tuple((binding.variable, show(binding.value), binding.pushed) for binding in bindings)


@functools.cache
def _hide_requests_from_threads() -> None:
    """Have each new thread see the defaults, even where it gets a copy of its creator's context."""
    if sys.version_info >= (3, 14):
        import threading

        def start(method: Callable[..., Any], thread: Any) -> None:
            def run(run: Callable[..., Any] = thread.run) -> None:
                drop_inherited_requests()
                run()

            if thread.ident is None:
                thread.run = functools.partial(run_once, thread, run)
            method(thread)

        wrap_method(threading.Thread, "start", start)


def drop_inherited_requests() -> None:
    """Call as a thread begins. From Python 3.14 on, it may have a copy of a request's context."""
    top = core.top_frame()
    if not any(binding.variable._is_unowned for binding in visible_bindings(top.head)):
        return
    frames = frames_of(top)
    frame = frames[0].below
    for old in frames:
        frame = core.frame_over(frame, _without_requests(old.entry), old.context)
    core.commit_frame(top, frame)


def _without_requests(entry: core.ContextEntry) -> core.ContextEntry:
    if isinstance(steps := entry.steps, core.Snapshot):
        owned = [b for b in visible_bindings(steps._context_head) if not b.variable._is_unowned]
        mark_all_uncacheable(
            steps._audience,
            "a new thread inherited the call's snapshot from a task or greenlet, so some reads "
            "may have been missed",
        )
        return core.ContextEntry(from_steps(_steps_of(owned)))
    if not isinstance(steps, tuple):
        return entry
    kept = tuple(step for step in steps if type(step) is not tuple or not step[0]._is_unowned)
    return entry if len(kept) == len(steps) else core.ContextEntry(kept)


class Side:
    """What the thread alone, or the context alone, binds a variable to.

    It is the source for a recording that hears only that side, as of work that the call ran in
    a copy of its context on another thread.
    """

    _is_polled, _confirm = True, None

    def __init__(self, variable: Any, kind: int) -> None:
        self._variable, self._kind, self._watched = variable, kind, (variable,)
        self.name = f"{variable.name} {'on the thread' if kind == CARRIED else 'in the context'}"

    def _key(self, value: Any) -> object:
        key = self._variable._key
        is_plain = key is None or (type(value) is tuple and value and value[0] is UNSET)
        return value if is_plain else (key, key(value))

    def outside(self, binding: Binding | None, default: Any) -> Callable[[int], tuple[Any, int]]:
        def below(level: int) -> tuple[Any, int]:
            outer = binding
            while outer is not None and outer.level >= level:
                outer = outer.shadowed
            if outer is None:
                return (default if self._kind == CARRIED else UNSET), 0
            # Pushes in the context differ from a scope there that has the same items.
            return resolve(outer, default if self._kind == CARRIED else (UNSET,)), outer.level

        return below

    def _here(self) -> Callable[[int], tuple[Any, int]]:
        binding = core.binding_of(self._variable, self._kind == CONTEXT)
        return self.outside(binding, self._variable._get_default())

    def _peek(self) -> Any:
        return self._here()(sys.maxsize)[0]

    def _read(self) -> Any:
        core.report_bound(self, outside := self._here(), self._kind)
        return outside(sys.maxsize)[0]


_sides: dict[tuple[Any, int], Side] = {}


def side_of(variable: Any, kind: int) -> Side:
    return _sides.get((variable, kind)) or _sides.setdefault((variable, kind), Side(variable, kind))
