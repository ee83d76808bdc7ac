"""Makes bare `jax.jit`, and each of JAX's other caches, key on some variables.

JAX compares the parts of its keys by identity first, so an object whose hash reads a variable
would leave it stale. Each change has to be pushed to it instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..._core import core
from ..._core.shared import observe_misses
from ..._frameworks import jax as internals
from ..._frameworks import versions
from ..._sources.recordings import untracked
from ..._variables import Stack, Var
from .. import inner_caches
from . import deferred, notifications
from .follower import Follower, trial_variable
from .jax_trials import trials
from .switches import keep_on_thread


class _Jax(Follower):
    title = "JAX"
    own_external = "hotscope.external.jax"
    _epoch_part: Any = None
    # The constructs that do not follow on this version, once they have been tried.
    _failed: list[str] | None = None

    def _connect(self) -> None:
        if self._failed is None:
            inner_caches.connect_jax()
            self._failed = self._patch()
        versions.require_trials("JAX", internals.version(), internals.TESTED, self._failed)

    def _patch(self) -> list[str]:
        variable = None if internals.is_tested() else trial_variable()
        if variable is not None:
            self._add(variable)
        try:
            wrappers = deferred.forward_rule, deferred.backward_rule, deferred.callback
            internals.wrap_deferred(*[functools.partial(wrap, self) for wrap in wrappers])
            with untracked():
                return [] if variable is None else versions.failing(trials(variable))
        except AttributeError as error:
            return [f"custom derivatives and callbacks ({error})"]
        finally:
            self.followed.clear()

    def _admit(self, variables: list[Var[Any]]) -> None:
        for variable in variables:
            if variable.owner == "context":
                raise ValueError(
                    f"JAX cannot follow {variable.name!r}: it has owner='context', and JAX's "
                    "caches cannot tell when the contextvars context changes. Compile with "
                    "hotscope.specialize(jax.jit) instead"
                )
            if core.is_bound_elsewhere(variable):
                raise RuntimeError(
                    f"cannot follow {variable.name!r} while another thread has it bound or set: "
                    "JAX would cache that thread's traces as if the variable had its default. "
                    "Call follow() at import time, before other threads use the variable"
                )
        if variables:
            observe_misses[0] = True

    def _key_on(self, variable: Var[Any]) -> Callable[[], object]:
        keep_on_thread(variable)
        # It comes first, so that no key has a new epoch and an old default.
        self._epoch_part = self._epoch_part or internals.new_key_part(0)
        bound = internals.new_key_part(None)
        # A stack's default counts beneath what a thread has pushed, so that must not override it.
        default = internals.new_key_part(None) if isinstance(variable, Stack) else bound
        selection = core.selection_of((variable,))
        notifications.follow(variable, bound.set_local, bound.get_local())
        return lambda: default.set_global(selection.key_of((variable._get_default(),)))

    def _set_epoch(self, epoch: int) -> None:
        self._epoch_part.set_global(epoch)

    def _may_trace_in(self, frame: FrameType) -> bool:
        return internals.may_trace_in(frame)


follower = _Jax(inner_caches.followed_by_jax)
