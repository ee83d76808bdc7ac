"""Applying the patches that the modules beside this one plan."""

from __future__ import annotations

import threading
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._compilers.following.tensorflow import follower
from ..._frameworks import tensorflow as internals
from ..._frameworks import versions
from ..._frameworks.tensorflow_patches import Patch
from ..._frameworks.versions import import_framework
from . import _contexts, _fast_calls, _keras, _replicas

if TYPE_CHECKING:
    from ..._options.config import Config
    from ..._variables import Var


_lock = threading.Lock()
# The patches in place, by the module that planned them.
_applied: dict[ModuleType, list[Patch]] = {}


def install(*, replicas: bool = True, fast_calls: bool = False) -> None:
    """Run TensorFlow's save, load and checkpoint contexts on hotscope's variables.

    Both libraries then agree on whether a save, a load, a preemption save or an asynchronous
    checkpoint's metrics context is open, and on the options of the save or load. Nothing else is
    shared: `hotscope.tracing` does not see TensorFlow's graph, devices or strategy, nor they its.

    With `replicas`, the threads of `strategy.run` work under their caller's snapshot. If tf_keras
    is in use by now, its callbacks get hotscope's path functions.

    With `fast_calls`, a warm `tf.function` call finds its trace by `signature_of` its arguments,
    where that is certain to give TensorFlow's own choice. On a version that was not tested, this
    stays off, with a `RuntimeWarning`.

    Calling it again is harmless, and the latest call's options hold.

    Inside an open save, or on a TensorFlow that is too old or whose internals differ from those
    that hotscope knows, raise `RuntimeError` and change nothing.
    """
    version = import_framework("tensorflow", "TensorFlow").__version__
    versions.require_version("TensorFlow", version, internals.OLDEST)
    wanted = {
        _contexts: True,
        _replicas: replicas,
        _keras: _keras.is_in_use(),
        _fast_calls: fast_calls and _fast_calls.is_available(),
    }
    _switch_to([part for part in wanted if wanted[part]], "install")


def uninstall() -> None:
    """Give TensorFlow its own code back, but for what `follow` and `specialize` need.

    Inside an open save, raise `RuntimeError`.
    """
    _switch_to([], "uninstall")


def follow(*variables: Var[Any] | Config) -> None:
    """Make `tf.function` trace anew for each value of `variables`, for the rest of the process.

    Each new value retraces every function. It needs no `install()`, and calling it again for a
    variable is harmless. From now on, a value that cannot be part of a key is refused wherever it
    is given.

    Raises:
        TypeError: An argument is no variable or `Config`, or a value in force is unhashable.
        RuntimeError: This TensorFlow is too old, or its internals differ from those that
            hotscope knows.
    """
    import_framework("tensorflow", "TensorFlow")
    follower.follow(variables)


def _switch_to(parts: list[ModuleType], action: str) -> None:
    with _lock:
        planned = {part: part.plan() for part in parts if part not in _applied}
        unwanted = [part for part in _applied if part not in parts]
        if planned or unwanted:
            _contexts.refuse_if_open(action)
        for part in unwanted:
            for patch in _applied.pop(part):
                patch.revert()
        for patches in planned.values():
            for patch in patches:
                patch.apply()
        _applied.update(planned)
