"""Finds a framework's tracers in a result, which would outlive their trace if it were cached.

A framework's module in `hotscope._frameworks` has two functions for this.

`trace_probes()` returns (probe, idle) pairs. A trace may be running on this thread if `probe()` is
true and is not `idle`. Every miss calls them, so they are builtins where that is possible.

`search_rules()` returns (types, parts) pairs. For an instance of the first types that match,
`parts(instance)` returns what to search next, or None if it is a tracer.
"""

from __future__ import annotations

import functools
import gc
import sys
from types import CodeType, FrameType, FunctionType, ModuleType

from .._core.shared import trace_probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Parts = Callable[[Any], Iterable[Any] | None]

MAX_REFERENCES = 100_000

_HOLDS_TRACER = (
    "it held a tracer (a framework's placeholder for an array), which is valid only during the "
    "trace that created it"
)
_TOO_LARGE = (
    "it was computed during a framework's trace, and is too large to check for tracers (over "
    f"{MAX_REFERENCES:,} references)"
)
# A stand-in for a framework, as documentation tools install, has no such module.
MARKER_MODULES = {
    "jax": "jax._src.core",
    "torch": "torch._subclasses.fake_tensor",
    "tensorflow": "tensorflow.python.framework.ops",
}
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type})

# These have an item for each framework whose probes are loaded.
_probes: dict[str, list[tuple[Callable[[], object], object]]] = {}
_rules: dict[str, list[tuple[Any, Parts]]] = {}


def is_tracing(framework: str) -> bool:
    if framework not in _probes and not _load_probes(framework):
        return False
    return any((answer := probe()) is not idle and answer for probe, idle in _probes[framework])


def _load_probes(framework: str) -> bool:
    """Learn how to ask `framework`, unless it is still being imported."""
    if sys.is_finalizing() or MARKER_MODULES[framework] not in sys.modules:
        return False
    from .._frameworks import jax, tensorflow, torch, versions

    if versions.imported(framework) is None:
        return False
    module: Any = {"jax": jax, "tensorflow": tensorflow, "torch": torch}[framework]
    try:
        _rules[framework] = module.search_rules()
    except (AttributeError, KeyError):
        _rules[framework] = [(object, lambda _: None)]  # Any object may then be a tracer.
    try:
        _probes[framework] = module.trace_probes()
    except (AttributeError, KeyError):
        _probes[framework] = [(lambda: True, None)]  # It is slow to always search, but right.
    _publish()
    return True


def _publish() -> None:
    rows: list[tuple[str | None, Callable[[], object], object]] = []
    for framework, marker in MARKER_MODULES.items():
        if framework in _probes:
            rows += [(None, probe, idle) for probe, idle in _probes[framework]]
        else:
            rows.append((marker, functools.partial(is_tracing, framework), False))
    trace_probes[0] = tuple(rows)


def reason_not_to_cache(result: object) -> str | None:
    """A core calls this after a miss under a trace."""
    for framework in MARKER_MODULES.keys() - _probes.keys():
        _load_probes(framework)
    rules = [rule for some in list(_rules.values()) for rule in some]
    parts_by_type: dict[int, Parts] = {}
    seen, todo = set(), [result]
    for thing in todo:
        cls = type(thing)
        if id(thing) in seen or (type(cls) is type and cls in _ATOMS):
            continue
        seen.add(id(thing))
        if id(cls) not in parts_by_type:
            parts_by_type[id(cls)] = _rule_for(cls, rules)
        if (parts := parts_by_type[id(cls)](thing)) is None:
            return _HOLDS_TRACER
        todo += parts
        if len(todo) > MAX_REFERENCES:
            return _TOO_LARGE
    return None


def _rule_for(cls: type, rules: list[tuple[Any, Parts]]) -> Parts:
    if cls in (tuple, list, dict):
        return gc.get_referents
    if cls is FunctionType:
        return _parts_of_function
    if issubclass(cls, (ModuleType, type, CodeType, FrameType)):
        return lambda _: ()
    for types, parts in rules:
        if issubclass(cls, types):
            return parts
    if issubclass(cls, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _parts_of_array
    return gc.get_referents


def _parts_of_function(function: FunctionType) -> Iterable[Any]:
    if compiled := vars(function).get("_torchdynamo_orig_callable"):
        return (compiled,)  # The closure is Dynamo's, and leads to all that it has traced.
    return function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)


def _parts_of_array(array: Any) -> Iterable[Any]:
    """The collector does not see the objects in a NumPy array."""
    items = array.flat[: MAX_REFERENCES + 1] if array.dtype == object else ()
    return *items, *gc.get_referents(array)


_publish()
