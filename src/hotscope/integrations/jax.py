"""Makes bare `jax.jit`, and each of JAX's other caches, key on some variables.

JAX compares the parts of its keys by identity first, so an object whose hash reads a variable
would leave it stale. Each change has to be pushed to it instead.

It also traces a custom derivative's forward rule only when that is needed, and keeps the result
with the trace that called the function. By then a scope inside that trace has ended.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._caches.inner_caches import followed_by_jax
from .._carry.snapshots import with_values_of
from .._core import core
from .._core.shared import followers
from .._core.shared.locks import RenewedLock
from .._frameworks import jax as internals
from .._frameworks import versions
from .._reads.recordings import untracked
from .._state import Stack, Var
from .._state.config import Config
from ._jax_trials import trials
from ._shared import followable, import_framework, trial_variable

__all__ = ["follow"]

_lock = RenewedLock()


def follow(*variables: Var[Any] | Config) -> None:
    """Make JAX trace anew for each value of `variables`, for the rest of the process.

    Call it when your library is imported, while no other thread uses JAX. Each new value retraces
    everything, as JAX's own options do. Calling it again for a variable is harmless. From now on,
    a value that cannot be part of a key is refused wherever it is given.

    On a version of JAX that hotscope was not tested on, the first call tries each construct, and
    gives a `RuntimeWarning` that names those that do not follow.

    Raises:
        TypeError: An argument is no variable or `Config`, or a value in force is unhashable.
        ValueError: One has `owner="context"`.
        RuntimeError: Another thread has one of them bound, or this JAX is too old, or its `jit`
            cannot be made to follow.
    """
    import_framework("jax", "JAX")
    versions.require_version("JAX", internals.version(), internals.OLDEST)
    with _lock.current:
        fresh = [variable for variable in followable(variables) if variable not in followed_by_jax]
        for variable in fresh:
            if variable.owner == "context":
                raise ValueError(
                    f"JAX cannot follow {variable.name!r}: it has owner='context', and nothing "
                    "tells JAX of a switch of contexts; use hotscope.specialize(jax.jit)"
                )
            if core.is_bound_elsewhere(variable):
                raise RuntimeError(
                    f"cannot follow {variable.name!r} while another thread has it bound or set, "
                    "whose traces would be filed under the default; call follow() at import"
                )
        failed = _connect() if fresh and not followed_by_jax else []
        for variable in fresh:
            _follow(variable)
    versions.warn_of_failures("JAX", internals.version(), failed)


@functools.cache
def _connect() -> list[str]:
    """Patch JAX, and return the constructs that do not follow on this version."""
    variable = None if internals.is_tested() else trial_variable()
    if variable is not None:
        _follow(variable)
    internals.wrap_forward_rules(_under_values_of_now)
    if variable is None:
        return []
    try:
        with untracked():
            return versions.failing(trials(variable))
    finally:
        followed_by_jax.remove(variable)


def _under_values_of_now(rule: Callable[..., Any]) -> Callable[..., Any]:
    return with_values_of(tuple(followed_by_jax), rule)


def _follow(variable: Var[Any]) -> None:
    bound = internals.new_key_part(None)
    # A stack's default counts beneath what a thread has pushed, so that must not override it.
    default = internals.new_key_part(None) if isinstance(variable, Stack) else bound
    selection = core.selection_of((variable,))

    def push_default() -> None:
        # Of two threads that set a default, the last to push reads the one that stays.
        with _lock.current:
            default.set_global(selection.key_of((variable._get_default(),)))

    variable._needs_key = True
    variable._default_followers += (push_default,)
    push_default()
    followers.follow(variable, bound.set_local, bound.get_local())
    followed_by_jax.append(variable)
