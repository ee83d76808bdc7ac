"""Makes bare `jax.jit`, and each of JAX's other caches, key on some variables.

JAX compares the parts of its keys by identity first, so an object whose hash reads a variable
would leave it stale. Each change has to be pushed to it instead.

It also traces a custom derivative's forward rule only when that is needed, and keeps the result
with the trace that called the function. By then a scope inside that trace has ended.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from hotscope._backend import core
from hotscope._caches.jax_contexts import JaxContext
from hotscope._carry.snapshots import with_values_of
from hotscope._config import Config
from hotscope._locks import RenewedLock
from hotscope._variables import Stack, Var

from ._shared import followable, import_framework

__all__ = ["follow"]

_lock = RenewedLock()
_followed: set[Var[Any]] = set()


def follow(*variables: Var[Any] | Config) -> None:
    """Make JAX trace anew for each value of `variables`, for the rest of the process.

    Call it when your library is imported, while no other thread uses JAX. Each new value retraces
    everything, as JAX's own options do. Calling it again for a variable is harmless. From now on,
    a value that cannot be part of a key is refused wherever it is given.

    Raises:
        TypeError: An argument is no variable or `Config`, or a value in force is unhashable.
        ValueError: One has `owner="context"`.
        RuntimeError: Another thread has one of them bound, or this JAX lacks what is needed.
    """
    jax = import_framework("jax", "JAX")
    with _lock.current:
        fresh = [variable for variable in followable(variables) if variable not in _followed]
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
        tracing: Any = sys.modules.get("jax._src.interpreters.partial_eval")
        if not hasattr(tracing, "_memoize"):
            raise RuntimeError(
                f"hotscope cannot reach the custom derivatives of JAX {jax.__version__}, which has "
                "no partial_eval._memoize as 0.10 does"
            )
        for variable in fresh:
            _follow(jax, variable)
            if len(_followed) == 1:
                tracing._memoize = functools.partial(_memoize_late_rule, tracing._memoize)


def _memoize_late_rule(memoize: Any, rule: Any) -> Any:
    return memoize(with_values_of(tuple(_followed), rule))


def _follow(jax: Any, variable: Var[Any]) -> None:
    bound = JaxContext(jax)
    # A stack's default counts beneath what a thread has pushed, so that must not override it.
    default = JaxContext(jax) if isinstance(variable, Stack) else bound
    selection = core.selection_of((variable,))

    def push_default() -> None:
        # Of two threads that set a default, the last to push reads the one that stays.
        with _lock.current:
            default.set_for_all(selection.key_of((variable._get_default(),)))

    variable._needs_key = True
    variable._default_followers += (push_default,)
    push_default()
    core.Follower(variable, bound.set_here, bound.unbound).start()
    _followed.add(variable)
