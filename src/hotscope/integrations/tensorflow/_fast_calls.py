"""Puts the routes in front of `tf.function`'s own lookup."""

from __future__ import annotations

import dataclasses
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ..._frameworks import tensorflow as internals
from ..._frameworks import versions
from ..._frameworks.tensorflow_patches import Patch, wrap


def is_available() -> bool:
    """No quick trial could show that another version picks its traces by the same rules."""
    version = sys.modules["tensorflow"].__version__
    if versions.is_tested(version, internals.TESTED):
        return True
    warnings.warn(
        f"fast_calls is off, since it has not been tested on TensorFlow {version}. To use it, "
        f"install a tested version: {', '.join(internals.TESTED)}",
        RuntimeWarning,
        stacklevel=3,
    )
    return False


def plan() -> list[Patch]:
    # These import TensorFlow.
    from ..._frameworks import tensorflow_calls as calls
    from . import _routes

    def with_routes(stock: Callable[..., Any]) -> Callable[..., Any]:
        def _call(self: Any, *args: Any, **kwds: Any) -> Any:
            found = _routes.find(self, args, kwds)
            return stock(self, *args, **kwds) if found is None else calls.run(*found)

        return _call

    patch = wrap(calls.Function, calls.CALL, with_routes)
    return [
        dataclasses.replace(patch, after_revert=_routes.forget),
        *calls.plan_hiding(__file__, _routes.__file__),
    ]
