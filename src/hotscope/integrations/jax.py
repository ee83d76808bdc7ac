"""Makes bare `jax.jit`, and each of JAX's other caches, key on some variables."""

from __future__ import annotations

from typing import Any

from .._compilers.following.jax import follower
from .._frameworks.versions import import_framework
from .._options.config import Config
from .._variables import Var

__all__ = ["follow"]


def follow(*variables: Var[Any] | Config) -> None:
    """Make JAX trace anew for each value of `variables`, for the rest of the process.

    Call it when your library is imported, while no other thread uses JAX. Each new value retraces
    everything, as JAX's own options do. Calling it again for a variable is harmless. From now on,
    a value that cannot be part of a key is refused wherever it is given, and a request binds these
    variables for its whole thread.

    Raises:
        TypeError: An argument is no variable or `Config`, or a value in force is unhashable.
        ValueError: One has `owner="context"`.
        RuntimeError: A request or another thread has one of them bound. Or this JAX is too old, or
            was not tested and fails a trial of its constructs.
    """
    import_framework("jax", "JAX")
    follower.follow(variables)
