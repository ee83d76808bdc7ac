"""Ready-made scopes for a framework that builds graphs, modelled on TensorFlow's.

They keep track of the current graph, devices, colocations, distribution strategy, variable creators
and XLA context. All of these are your own objects: hotscope only stores them, and imports no
framework. "Eager mode" means that no graph is being built.

Each piece of state is a separate variable, so a cached function depends only on those it reads.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ._core import core
from ._core.shared.identity import IdentityTable
from ._options.save_options import VariablePolicy
from ._sources.recordings import untracked
from ._variables import Flag, Stack, Var
from .saving import VARIABLE_POLICY, in_save_context

if TYPE_CHECKING:
    from ._core.shared.types import Steps

__all__ = [
    "ExecutionContext",
    "check_saveable",
    "colocate_with",
    "colocation_stack",
    "current_graph",
    "current_replica_id",
    "current_strategy",
    "current_xla_context",
    "device",
    "device_stack",
    "execution_context",
    "graph_key",
    "graph_scope",
    "init_scope",
    "is_tracing",
    "mark_as_unsaveable",
    "replica_scope",
    "strategy_scope",
    "trace_scope",
    "variable_creator_scope",
    "variable_creators",
    "xla_scope",
]

_DEVICES: Stack[Any] = Stack("hotscope.tracing.devices")
_COLOCATIONS: Stack[Any] = Stack("hotscope.tracing.colocations")
_CREATORS: Stack[Any] = Stack("hotscope.tracing.variable_creators")
_STRATEGY: Var[Any] = Var("hotscope.tracing.strategy", None)
_IN_STRATEGY = Flag("hotscope.tracing.in_strategy")
_CROSS_REPLICA = Flag("hotscope.tracing.in_cross_replica_context")
_PER_DEVICE = Flag("hotscope.tracing.per_device")
_REPLICA_ID: Var[Any] = Var("hotscope.tracing.replica_id", None)
_XLA_CONTEXT: Var[Any] = Var("hotscope.tracing.xla_context", None)
_XLA_ID = Var("hotscope.tracing.xla_context_id", 0)
# Caches compare graphs by identity, as `graph_key` and `mark_as_unsaveable` do.
_GRAPH: Var[Any] = Var("hotscope.tracing.graph", None, key=id)
_PARENT_GRAPH: Var[Any] = Var("hotscope.tracing.parent_graph", None, key=id)
_TRACING = Flag("hotscope.tracing.is_tracing")
# The graph in force and those around it. Only marks use it, and never as a tracked read.
_GRAPHS: Stack[Any] = Stack("hotscope.tracing.graphs")
# The steps of each scope since the outermost graph began, from which `init_scope` works out
# what a trace has hidden. To save that at the start of the trace would be to depend on it.
_HISTORY: Stack[Steps] = Stack("hotscope.tracing.history")

_BLANK: dict[Var[Any], Any] = {
    _DEVICES: (),
    _COLOCATIONS: (),
    _CREATORS: (),
    _STRATEGY: None,
    _IN_STRATEGY: False,
    _CROSS_REPLICA: False,
    _PER_DEVICE: False,
    _REPLICA_ID: None,
}
_LEAVE_XLA = (_XLA_CONTEXT, None, False), (_XLA_ID, 0, False)
_BEGIN_TRACE = (_TRACING, True, False)

_numbers: IdentityTable[int] = IdentityTable()
_unused_numbers = itertools.count(1)
_marks: IdentityTable[dict[str, None]] = IdentityTable()


def _number_of(thing: object) -> int:
    return _numbers.get(thing) or _numbers.setdefault(thing, next(_unused_numbers))


def _require(what: str, value: object) -> None:
    if value is None:
        raise TypeError(f"{what} must not be None")


def _scope(label: str, *steps: tuple[Var[Any], Any, bool]) -> core.Scope:
    return core.computed_scope(label, None, (*steps, (_HISTORY, steps, True)))


def _reader(variable: Var[Any], name: str, doc: str) -> Callable[[], Any]:
    return core.reader(variable, __name__, name, doc)


def device(spec: str | Callable[..., Any]) -> core.Scope:
    """Return a scope that pushes `spec` on the device stack, which `device_stack()` returns.

    `spec` is a device's name, or a function that your framework calls to choose a device. Anything
    else raises `TypeError`.
    """
    if not isinstance(spec, str) and not callable(spec):
        raise TypeError(f"a device must be a string or a callable, not {spec!r}")
    return _scope("device", (_DEVICES, spec, True))


def colocate_with(obj: object) -> core.Scope:
    """Return a scope in which new operations should be placed on the same device as `obj`.

    It pushes `obj` on `colocation_stack()`, and empties `device_stack()` until the scope ends.
    """
    return _scope("colocate_with", (_COLOCATIONS, obj, True), (_DEVICES, (), False))


def strategy_scope(strategy: object, per_device: bool = False) -> core.Scope:
    """Return a scope that makes `strategy` the current distribution strategy.

    Code inside it is in cross-replica context, until it enters a `replica_scope`. With
    `per_device=True`, `execution_context()` includes the device stack, so that a function is traced
    separately for each device.

    `strategy` may be any object except `None`, which raises `TypeError`.
    """
    _require("a strategy", strategy)
    return _scope(
        "strategy_scope",
        (_STRATEGY, strategy, False),
        (_IN_STRATEGY, True, False),
        (_CROSS_REPLICA, True, False),
        (_PER_DEVICE, bool(per_device), False),
        (_REPLICA_ID, None, False),
    )


def replica_scope(replica_id: object) -> core.Scope:
    """Return a scope for code that runs as one replica of the current strategy.

    Inside it, `current_replica_id()` returns `replica_id`, which may be any object except `None`.
    `None` raises `TypeError`.
    """
    _require("a replica's id", replica_id)
    return _scope("replica_scope", (_REPLICA_ID, replica_id, False), (_CROSS_REPLICA, False, False))


def variable_creator_scope(creator: Callable[..., Any]) -> core.Scope:
    """Return a scope that pushes `creator` on the stack that `variable_creators()` returns.

    A creator is a function that your framework calls to create a model's variable. hotscope never
    calls it. Raises `TypeError` unless `creator` is callable.
    """
    if not callable(creator):
        raise TypeError(f"a variable creator must be callable, not {creator!r}")
    return _scope("variable_creator_scope", (_CREATORS, creator, True))


def xla_scope(context: object, unique: bool = False) -> core.Scope:
    """Return a scope that makes `context` the current XLA compilation context.

    With `unique=True`, `execution_context()` inside a graph identifies this particular context, so
    that traces made in it are not reused in any other.

    `context` may be any object except `None`, which raises `TypeError`.
    """
    _require("an XLA context", context)
    steps = (_XLA_CONTEXT, context, False), (_XLA_ID, _number_of(context) if unique else 0, False)
    return core.computed_scope("xla_scope", None, steps)


def _outermost_steps(graph: object, state: dict[Var[Any], Any]) -> Steps:
    steps = tuple((variable, value, False) for variable, value in state.items())
    return (
        *steps,
        (_HISTORY, (steps,), False),
        (_GRAPH, graph, False),
        (_PARENT_GRAPH, graph, False),
        (_GRAPHS, () if graph is None else (graph,), False),
        (_TRACING, False, False),
        *(() if graph is None else _LEAVE_XLA),
    )


def graph_scope(graph: object) -> core.Scope:
    """Return a scope for building `graph` as a top-level graph, and not as a function's trace.

    Inside it, the devices, colocations, strategy, variable creators and XLA context of enclosing
    scopes are hidden.

    `graph` may be any object except `None`, which raises `TypeError`.
    """
    _require("a graph", graph)
    return core.computed_scope("graph_scope", None, _outermost_steps(graph, _BLANK))


def _devices_if_any_is_callable() -> tuple[Any, ...]:
    devices = _DEVICES.get()
    return devices if any(map(callable, devices)) else ()


_CALLABLE_DEVICES = core.Derived(
    "hotscope.tracing.device_functions", (_DEVICES,), _devices_if_any_is_callable
)


def _in_graph() -> bool:
    return _TRACING.get() or _PARENT_GRAPH.get() is not None


def _inheritance() -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    in_graph = _in_graph()
    colocations = _COLOCATIONS.get() if in_graph else ()
    if _IN_STRATEGY.get():
        return _DEVICES.get(), colocations
    return _CALLABLE_DEVICES._read() if in_graph else (), colocations


_INHERITANCE = core.Derived(
    "hotscope.tracing.inherited",
    (_TRACING, _PARENT_GRAPH, _IN_STRATEGY, _DEVICES, _COLOCATIONS),
    _inheritance,
)


def _trace_steps(graph: object) -> Steps:
    devices, colocations = _INHERITANCE._read()
    steps = _BEGIN_TRACE, (_DEVICES, devices, False), (_COLOCATIONS, colocations, False)
    return *steps, (_HISTORY, steps, True), (_GRAPH, graph, False), (_GRAPHS, graph, True)


def trace_scope(graph: object) -> core.Scope:
    """Return a scope for tracing a function into `graph`. Inside it, `is_tracing()` is true.

    The trace starts with an empty device stack, so that it can be reused on any device. It keeps
    the enclosing devices in two cases: inside a strategy, and when the trace begins inside another
    graph and one of the devices is a function. It keeps the enclosing colocations only when it
    begins inside another graph.

    `graph` may be any object except `None`, which raises `TypeError`.
    """
    _require("a graph", graph)
    return core.computed_scope("trace_scope", _trace_steps, graph)


def _init_steps(_: None) -> Steps:
    state, before_traces, devices = dict[Any, Any](_BLANK), None, ()
    for variable, value, pushed in itertools.chain.from_iterable(_HISTORY.get()):
        if variable is not _TRACING:
            state[variable] = (*state[variable], value) if pushed else value
            devices = state[_DEVICES] or devices
        elif before_traces is None:
            before_traces = state.copy()
    graph = _PARENT_GRAPH.get()
    if graph is not None and before_traces is not None:
        state = before_traces
    return _outermost_steps(graph, {**state, _DEVICES: devices})


def init_scope() -> core.Scope:
    """Return a scope that temporarily steps out of all function traces, like `tf.init_scope`.

    Code inside it runs in the graph of the enclosing `graph_scope`, or in eager mode if there is
    none. Use it for work that must happen once, such as creating a model's variables.

    The device stack is the innermost one that is not empty. When the scope steps out into a graph,
    the other tracing state goes back to what it was when the outermost trace began, and there is no
    XLA context.
    """
    return core.computed_scope("init_scope", _init_steps, None)


device_stack: Callable[[], tuple[Any, ...]] = _reader(
    _DEVICES,
    "device_stack",
    "Return what `device` scopes have pushed, as a tuple, outermost first.",
)
colocation_stack: Callable[[], tuple[Any, ...]] = _reader(
    _COLOCATIONS,
    "colocation_stack",
    "Return what `colocate_with` scopes have pushed, as a tuple, outermost first.",
)
variable_creators: Callable[[], tuple[Any, ...]] = _reader(
    _CREATORS,
    "variable_creators",
    "Return the functions of the open `variable_creator_scope`s, as a tuple, outermost first.",
)
current_strategy = _reader(
    _STRATEGY,
    "current_strategy",
    "Return the strategy of the innermost `strategy_scope`, or `None` outside one.",
)
current_replica_id = _reader(
    _REPLICA_ID,
    "current_replica_id",
    "Return the id given to the innermost `replica_scope`, or `None` outside a replica.",
)
current_xla_context = _reader(
    _XLA_CONTEXT,
    "current_xla_context",
    "Return the context of the innermost `xla_scope`, or `None` outside one.",
)
current_graph = _reader(
    _GRAPH, "current_graph", "Return the graph being built, or `None` in eager mode."
)
is_tracing: Callable[[], bool] = _reader(
    _TRACING,
    "is_tracing",
    "Return whether a function is being traced, as it is inside `trace_scope`.",
)


def graph_key() -> int:
    """Return a number that identifies the graph of the enclosing `graph_scope`.

    No other graph ever gets the same number. Outside any `graph_scope` it is 0, even during a
    trace.
    """
    graph = _PARENT_GRAPH.get()
    return 0 if graph is None else _number_of(graph)


class ExecutionContext(NamedTuple):
    """The tracing state that decides whether a trace can be reused. See `execution_context()`.

    Args:
        parent_graph: The graph of the enclosing `graph_scope`, or `None` if there is none.
        device_functions: The device stack, if the current strategy has `per_device=True`, or if
            there is a parent graph and one of the devices is a function. Otherwise `()`.
        colocation_stack: The colocation stack if there is a parent graph, otherwise `()`.
        in_cross_replica_context: Whether the code is inside a `strategy_scope`, but not inside one
            of that strategy's replicas.
        variable_policy: The `VariablePolicy` of the save in progress. It is `None` outside a save,
            and in a save whose options are `None`.
        xla_context_id: A number that identifies the current XLA context and is never reused, if
            that context has `unique=True` and a graph is being built. Otherwise 0.
    """

    parent_graph: Any
    device_functions: tuple[Any, ...]
    colocation_stack: tuple[Any, ...]
    in_cross_replica_context: bool
    variable_policy: VariablePolicy | None
    xla_context_id: int


def _execution_context() -> ExecutionContext:
    parent = _PARENT_GRAPH.get()
    if _PER_DEVICE.get():
        devices = _DEVICES.get()
    else:
        devices = () if parent is None else _CALLABLE_DEVICES._read()
    xla_id = _XLA_ID.get()
    return ExecutionContext(
        parent_graph=parent,
        device_functions=devices,
        colocation_stack=() if parent is None else _COLOCATIONS.get(),
        in_cross_replica_context=_CROSS_REPLICA.get(),
        variable_policy=VARIABLE_POLICY.get(),
        xla_context_id=xla_id if xla_id and _in_graph() else 0,
    )


execution_context: Callable[[], ExecutionContext] = core.Derived(
    "hotscope.tracing.execution_context",
    (*_INHERITANCE._watched, _PER_DEVICE, _CROSS_REPLICA, _XLA_ID, VARIABLE_POLICY),
    _execution_context,
    lambda context: (id(context.parent_graph), *context[1:]),
).as_function(
    __name__,
    "execution_context",
    "Return the current `ExecutionContext`, to use as part of the key of a cache of traces.\n\n"
    "A `trace_cache` function that calls this is keyed on the result automatically.",
)


@dataclasses.dataclass(frozen=True)
class _Mark:
    reason: str

    def __call__(self) -> None:
        if in_save_context():
            return
        core.replay_on_hits(_GRAPHS, self)
        with untracked():
            graphs = _GRAPHS.get()
        for graph in graphs:
            _marks.setdefault(graph, {})[self.reason] = None


def mark_as_unsaveable(reason: str) -> None:
    """Record that the graph being built, and each graph that encloses it, cannot be saved.

    `check_saveable` then raises an error that includes `reason`. This does nothing in eager mode or
    inside `save_context`. Raises `TypeError` unless `reason` is a string.
    """
    if not isinstance(reason, str):
        raise TypeError(f"the reason must be a string, not {reason!r}")
    _Mark(reason)()


def check_saveable(graph: object) -> None:
    """Raise `ValueError`, listing the reasons, if `mark_as_unsaveable` has marked `graph`."""
    if reasons := _marks.get(graph):
        raise ValueError(f"{graph!r} cannot be saved: {'; '.join(list(reasons))}")
