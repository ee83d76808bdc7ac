"""Runs the replica threads of `strategy.run` under their caller's snapshot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._carry.propagation import snapshot
from ..._frameworks.tensorflow_patches import Patch, internal_module, wrap
from ..._variables import Flag
from ...saving import in_save_context

_REPLICA_OF_A_SAVE = Flag("hotscope.tensorflow.replica_of_a_save", propagate=False)


def _carrying_context(original: Callable[..., Any]) -> Callable[..., Any]:
    def _call_for_each_replica(distribution: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        callers, is_saving = snapshot(), in_save_context()

        def replica_fn(*args: Any, **kwargs: Any) -> Any:
            with _REPLICA_OF_A_SAVE.scope(is_saving):
                return callers.run(fn, *args, **kwargs)

        return original(distribution, replica_fn, args, kwargs)

    return _call_for_each_replica


def _false_on_replicas(original: Callable[[], bool]) -> Callable[[], bool]:
    """Were it true there, each replica would write its own value to the one exported variable,
    where it should aggregate with the others."""

    def is_saving_non_distributed() -> bool:
        return not _REPLICA_OF_A_SAVE.get() and original()

    return is_saving_non_distributed


def plan() -> list[Patch]:
    return [
        wrap(
            internal_module("distribute.mirrored_run"), "_call_for_each_replica", _carrying_context
        ),
        wrap(
            internal_module("distribute.values_util"),
            "is_saving_non_distributed",
            _false_on_replicas,
        ),
    ]
