"""The private parts of TensorFlow that caches use, and the versions that were tested.

Nothing here imports TensorFlow. Call these only once the program has.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .tensorflow_patches import Patch

OLDEST = "2.16.0"
TESTED = "2.16.2", "2.19.1", "2.22.1"


def _private(name: str) -> Any:
    return sys.modules[f"tensorflow.python.{name}"]


def is_staging() -> bool:
    """Return whether this thread is tracing a function, under `tf.init_scope` too."""
    graphs = _private("framework.ops")._default_graph_stack.stack
    return any(graph.building_function for graph in graphs)


def may_trace_in(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("_maybe_define_function", "func_graph_from_py_func")


def exempt_from_autograph(package: str) -> None:
    """Have AutoGraph call the functions of `package` as they are."""
    config = _private("autograph.core.config")
    config.CONVERSION_RULES = config.DoNotConvert(package), *config.CONVERSION_RULES


# Functions that a trace defers.

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


def plan_deferred(backward: Wrapper, callback: Wrapper) -> list[Patch]:
    """Plan to pass each one through its wrapper, at the moment when a trace puts it aside."""
    from .tensorflow_patches import internal_module, wrap

    return [
        wrap(
            internal_module("ops.custom_gradient"),
            "_graph_mode_decorator",
            functools.partial(_wrapping_gradient, backward),
        ),
        wrap(
            internal_module("ops.script_ops"),
            "_internal_py_func",
            functools.partial(_wrapping_callback, callback),
        ),
    ]


def _wrapping_gradient(wrap: Wrapper, stock: Any) -> Callable[..., Any]:
    def _graph_mode_decorator(f: Any, args: Any, kwargs: Any) -> Any:
        @functools.wraps(f, updated=())
        def forward(*args: Any) -> Any:
            result, rule = f(*args)
            if (wrapped := wrap(rule)) is not rule:
                # TensorFlow looks for `variables` in its signature.
                wrapped = _private("util.tf_decorator").make_decorator(rule, wrapped)
            return result, wrapped

        return stock(forward, args, kwargs)

    return _graph_mode_decorator


def _wrapping_callback(wrap: Wrapper, stock: Any) -> Callable[..., Any]:
    @functools.wraps(stock)
    def _internal_py_func(func: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(wrap(func) if callable(func) and is_staging() else func, *args, **kwargs)

    return _internal_py_func


# Tracers. `hotscope._caches.tracers` says what these two return.


def trace_probes() -> list[tuple[Callable[[], object], object]]:
    graphs = _private("framework.ops")._default_graph_stack
    return [(functools.partial(getattr, graphs, "stack"), None)]


def search_rules() -> list[tuple[Any, Callable[[Any], Iterable[Any] | None]]]:
    tf, ops = sys.modules["tensorflow"], _private("framework.ops")
    function = _private("eager.def_function").Function
    concrete = _private("eager.function").ConcreteFunction
    return [
        ((ops.EagerTensor, tf.Graph, tf.Variable), lambda _: ()),
        ((tf.Tensor, tf.Operation), lambda tracer: None),
        (function, lambda function: (function.python_function,)),
        (concrete, lambda function: function.captured_inputs),
    ]
