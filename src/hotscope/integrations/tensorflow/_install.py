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
    """Patch TensorFlow to store its save, load and checkpoint contexts in hotscope's variables.

    Both libraries then agree on whether a save, a load, a preemption save or an asynchronous
    checkpoint's metrics context is open, and on the options of the save or load. Nothing else is
    shared: TensorFlow's graph, devices and strategy stay separate from those of `hotscope.tracing`.
    If the program already uses tf_keras, its callbacks are also patched to choose each worker's
    checkpoint path as `hotscope.distributed` does.

    You can call this again. The options of the latest call apply.

    Args:
        replicas: Whether the replica threads of `strategy.run` see the values that variables have
            in the caller.
        fast_calls: Whether to speed up calls of a `tf.function` that has already been traced, by
            looking up the trace with `signature_of` the arguments. That is done only where it is
            certain to find the trace that TensorFlow would. On an untested version of TensorFlow it
            stays off, with a `RuntimeWarning`.

    Raises:
        RuntimeError: One of these contexts is open, or this version of TensorFlow is too old or has
            internals that hotscope does not recognize. Nothing is changed then.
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
    """Undo `install`. The patches that `follow` and `specialize` need stay in place.

    Raises `RuntimeError` if a save, load or checkpoint context is open.
    """
    _switch_to([], "uninstall")


def follow(*variables: Var[Any] | Config) -> None:
    """Add these variables and `Config`s to `tf.function`'s cache keys for the rest of the process.

    Every `tf.function` is then traced again for each new value of these variables, whether or not
    it reads them. This works without `install()`, and following a variable twice is harmless.
    Afterwards, giving one of them a value that is unhashable, after its `key` function, raises
    `TypeError`.

    Raises:
        TypeError: An argument is not a variable or `Config`, or a variable's current value or
            default is unhashable.
        RuntimeError: This version of TensorFlow is too old, or has internals that hotscope does not
            recognize.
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
