"""Runs TensorFlow's save, load and checkpoint contexts on hotscope's variables."""

from __future__ import annotations

import threading
from types import ModuleType

from . import _contexts, _keras, _replicas
from ._patches import Patch

__all__ = ["install", "uninstall"]

_lock = threading.Lock()
# The patches in place, by the module that planned them.
_applied: dict[ModuleType, list[Patch]] = {}


def install(*, replicas: bool = True) -> None:
    """Make TensorFlow and hotscope see one state. Calling it again is harmless.

    With `replicas`, the threads of `strategy.run` work under their caller's snapshot. If
    tf_keras is in use by now, its callbacks get hotscope's path functions.
    Inside an open save, or on a TensorFlow whose internals differ from those that hotscope knows,
    raise `RuntimeError` and change nothing.
    """
    wanted = {_contexts: True, _replicas: replicas, _keras: _keras.is_in_use()}
    _switch_to([part for part in wanted if wanted[part]], "install")


def uninstall() -> None:
    """Give TensorFlow its own code back. Inside an open save, raise `RuntimeError`."""
    _switch_to([], "uninstall")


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
