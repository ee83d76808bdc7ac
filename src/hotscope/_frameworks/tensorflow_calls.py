"""The private parts of a warm `tf.function` call. Importing this imports TensorFlow.

A function keeps a *dispatch table* for each context in which it was traced. A call binds its
arguments, builds their type, finds a trace for that type in the table, and flattens the arguments
into the trace's inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .tensorflow_patches import Patch, internal_module

_atomic = internal_module("eager.polymorphic_function.atomic_function")
_binding = internal_module("eager.polymorphic_function.function_type_utils")
_contexts = internal_module("eager.polymorphic_function.function_context")
_tracing = internal_module("eager.polymorphic_function.tracing_compilation")
_variables = internal_module("ops.resource_variable_ops")
_executing_eagerly = internal_module("eager.context").executing_eagerly

Function = internal_module("eager.polymorphic_function.polymorphic_function").Function
EagerTensor = internal_module("framework.ops").EagerTensor
OwnedIterator = internal_module("data.ops.iterator_ops").OwnedIterator
ResourceVariable = _variables.ResourceVariable
CALL = "_call"  # the method beneath the profiler's hooks and the warning about retracing


def _options_of(function: Any) -> Any:
    # Another thread's first trace holds the lock until it is known which of the two applies.
    with function._lock:
        if function._created_variables:
            return function._no_variable_creation_config
        return function._variable_creation_config


def dispatch_table(function: Any) -> Any:
    """Return the table that an eager call would search now, or None."""
    if not _executing_eagerly() or function._is_pure:
        return None
    if (options := _options_of(function)) is None:
        return None
    # Through the module, where `follow` replaces it.
    context = _contexts.make_function_context(options.scope_type)
    return options.function_cache._dispatch_dict.get(context)


def trace_count(table: Any) -> int:
    return len(table._dispatch_table)


def defaults_of(function: Any) -> Iterable[object]:
    return (function._default_values or {}).values()


class _OneTable:
    """Stands in for a function's cache, and raises where that would have it traced."""

    def __init__(self, cache: Any, table: Any) -> None:
        self.cache, self.table = cache, table

    def lookup(self, function_type: object, context: object) -> object:
        trace = self.cache.lookup(function_type, context)
        # Another thread can change a followed default, and with it the context.
        if trace is None or self.cache._dispatch_dict[context] is not self.table:
            raise LookupError
        return trace


def resolve(
    function: Any, table: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, list[Any]]:
    """Have TensorFlow pick a call's trace from `table`, and its inputs. Neither traces nor runs.

    Raises `LookupError` if there is no such trace, and anything else for a call that is wrong.
    """
    original = _options_of(function)
    options = object.__new__(type(original))  # much faster than `copy.copy`
    vars(options).update(vars(original), function_cache=_OneTable(original.function_cache, table))
    call = _binding.bind_function_inputs(
        args, kwargs, function._function_type, function._default_values or {}
    )
    trace = _tracing.trace_function(call.args, call.kwargs, options)
    parameters = trace.function_type
    return trace, parameters.unpack_inputs(parameters.bind(*call.args, **call.kwargs))


def input_for(array: Any) -> Any:
    """Return the tensor that a trace takes for a tensor, a variable or an iterator."""
    if type(array) is EagerTensor:
        return array
    return array._iterator_resource if type(array) is OwnedIterator else array.handle


def share_a_handle(variables: Sequence[Any]) -> bool:
    """Two objects with one handle are one variable to a trace."""
    return len({variable.handle._id for variable in variables}) < len(variables)


show_to_tapes = _variables.variable_accessed


def run(trace: Any, inputs: list[Any]) -> Any:
    return trace._call_flat(inputs, trace.captured_inputs)


def plan_hiding(*files: str) -> list[Patch]:
    """Plan to leave the frames of `files` out of tracebacks and messages, as TensorFlow's are."""
    patches = []
    for owner, name in (
        (internal_module("util.traceback_utils"), "_EXCLUDED_PATHS"),
        (_atomic.InterpolateRuntimeError, "DENY_LIST_PHRASES"),
    ):
        hidden = getattr(owner, name)
        patches.append(Patch(owner, name, hidden, (*hidden, *files, __file__)))
    return patches
