"""The private parts of TensorFlow that caches use, and the versions that were tested.

Nothing here imports TensorFlow. Call these only once the program has.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

OLDEST = "2.16.0"
TESTED = "2.16.2", "2.19.1", "2.22.1"


def _private(name: str) -> Any:
    return sys.modules[f"tensorflow.python.{name}"]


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
