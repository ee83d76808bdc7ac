"""Calls of a specialized function from inside another compiler's trace.

A bare `jit`, `scan` or `tf.function` keeps what the variant gave it, and never asks again. So the
framework must follow all that the variant is keyed on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import core
from ..._core.shared.recordings import catch_up, scope_of
from .. import inner_caches
from . import jax, tensorflow

_FOLLOWERS = {"jax": jax.follower, "tensorflow": tensorflow.follower}


def connect() -> None:
    """Patch each framework that the program has imported, or raise if one cannot be."""
    for name in inner_caches.frameworks_in_use():
        _FOLLOWERS[name].connect()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, which finds and calls a variant, and follow the reads that escape."""
    if inner_caches.outermost_variant() is not None:
        return function(*args, **kwargs)
    frameworks = inner_caches.unwatched_traces()
    if not (frameworks or core.is_observed()):
        return function(*args, **kwargs)
    recording = core.Recording()
    # A variant tells of its reads on a hit too, so a `record()` need not have it traced again.
    with recording, inner_caches.left_warm(recording):
        with scope_of(recording):
            result = function(*args, **kwargs)
        catch_up(recording)
        sources = list(recording.values())
    for name in frameworks:
        _FOLLOWERS[name].follow_reads(
            sources,
            "by a specialized function inside a trace that is not specialized",
            "use specialize on the outer function too",
        )
    return result
