"""Adds hotscope variables to the cache keys of plain `jax.jit` and of JAX's other caches."""

from __future__ import annotations

from typing import Any

from .._compilers.following.jax import follower
from .._frameworks.versions import import_framework
from .._options.config import Config
from .._variables import Var

__all__ = ["follow"]


def follow(*variables: Var[Any] | Config) -> None:
    """Add these variables and `Config`s to JAX's cache keys for the rest of the process.

    A plain `jax.jit` function is then traced again for each new value of these variables, whether
    or not it reads them, as it is for JAX's own options. Call this when your library is imported,
    while no other thread is using JAX. Following a variable twice is harmless.

    Following a variable restricts it in two ways. Giving it a value that is unhashable, after its
    `key` function, raises `TypeError`. And its scopes belong to the whole thread, even if an async
    task or greenlet opens them. `hotscope.specialize(jax.jit)` has neither restriction.

    Raises:
        TypeError: An argument is not a variable or `Config`, or a variable's current value or
            default is unhashable.
        ValueError: A variable has `owner="context"`.
        RuntimeError: A task, a greenlet or another thread has one of the variables bound. Also if
            this version of JAX is too old, or is untested and fails hotscope's self-test.
    """
    import_framework("jax", "JAX")
    follower.follow(variables)
