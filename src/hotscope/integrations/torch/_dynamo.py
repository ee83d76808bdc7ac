"""The scopes that are open in the code that Dynamo is tracing.

They are kept with Dynamo's own state, through functions that it runs at compile time. A list in
the traced program would be a side effect, which export and checkpointed regions refuse.
"""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

from ..._caches.trace_cache import is_cached_function

# Dynamo finds these as globals. `connect` sets them. Import the functions below by name: reaching
# this module by a second route would add a slow guard to each compiled call.
comptime: Any = None
graph_break: Any = None
is_dynamo_compiling: Any = None
_Unsupported: Any = None

_REGION_CACHES = "subgraph_reuse_cache", "subgraph_reuse_key_cache"


def connect() -> None:
    """Raise `AttributeError` or `ImportError` if Dynamo lacks something that is used here."""
    global comptime, graph_break, is_dynamo_compiling, _Unsupported
    module = importlib.import_module("torch._dynamo.comptime")
    _ = (
        module.ComptimeContext._i_will_not_complain_if_bc_breaks_InstructionTranslator,
        importlib.import_module("torch._dynamo.output_graph").OutputGraph.compile_subgraph,
    )
    guards = importlib.import_module("torch._guards")
    for cache in guards.TracingContext(None).hop_dispatch_set_cache.hop_cache_map.values():
        operator.attrgetter(*_REGION_CACHES)(cache)
    comptime = module.comptime
    graph_break = importlib.import_module("torch._dynamo").graph_break
    is_dynamo_compiling = importlib.import_module("torch.compiler").is_dynamo_compiling
    _Unsupported = importlib.import_module("torch._dynamo.exc").Unsupported


def patches() -> list[tuple[object, str, object]]:
    """Have Dynamo trace through a `trace_cache` function, as it does through `lru_cache`'s."""
    utils = importlib.import_module("torch._dynamo.utils")
    stock: Callable[[object], bool] = utils.is_lru_cache_wrapped_function
    spare_the_warning = utils.allow_lru_cache_wrapper_trace_without_warning

    def is_lru_cache_wrapped_function(value: Any) -> bool:
        if not is_cached_function(value):
            return stock(value)
        spare_the_warning(value)
        return True

    users = [f"torch._dynamo.variables.{name}" for name in ("builder", "user_defined")]
    return [
        (importlib.import_module(user), stock.__name__, is_lru_cache_wrapped_function)
        for user in users
    ]


def disconnect() -> None:
    """Make every polyfill break the graph, since Dynamo cannot be made to forget them."""
    global comptime
    comptime = _break_instead


def _break_instead(function: object) -> None:
    require(False)


def is_tracing() -> Any:
    return is_dynamo_compiling()


def require(condition: bool) -> None:
    """Break the graph unless `condition` holds.

    Dynamo cannot resume after a break in a loop, so it runs the whole caller as it is.
    """
    for _ in () if condition else (None,):
        graph_break()


def open_scopes() -> list[Any]:
    """Return them, oldest first."""
    scopes: list[Any] = []
    comptime(_load)
    return scopes


def keep_open(scopes: list[Any]) -> None:
    """Make `scopes` the open ones."""
    comptime(_store)


def _load(context: Any) -> None:
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    frame.symbolic_locals["scopes"].items.extend(vars(frame.output).get("hotscope_scopes", ()))


def _store(context: Any) -> None:
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    output = vars(frame.output)
    output["hotscope_scopes"] = list(frame.symbolic_locals["scopes"].items)
    if output["hotscope_scopes"]:
        output["compile_subgraph"] = _refuse_to_end
    else:
        output.pop("compile_subgraph", None)
    # Dynamo would use a `nested_compile_region` again as it was traced under other scopes.
    for cache in frame.output.tracing_context.hop_dispatch_set_cache.hop_cache_map.values():
        for name in _REGION_CACHES:
            getattr(cache, name).clear()


def _refuse_to_end(*args: object, **kwargs: object) -> None:
    """Code after the graph would not see a scope that exists only in the trace. This makes Dynamo
    run the frame as it is, where the scope is a real one."""
    raise _Unsupported(
        "torch.compile would end its graph inside a hotscope scope that the compiled code opened"
    )
