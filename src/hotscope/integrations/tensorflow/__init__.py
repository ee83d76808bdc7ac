"""Runs TensorFlow's save, load and checkpoint contexts on hotscope's variables."""

from __future__ import annotations

import threading

from . import _contexts
from ._patches import Patch

__all__ = ["install", "uninstall"]

_lock = threading.Lock()
_applied: list[Patch] = []


def install() -> None:
    """Make TensorFlow and hotscope see one state. Calling it again is harmless.

    Inside an open save, or on a TensorFlow whose internals differ from those that hotscope knows,
    raise `RuntimeError` and change nothing.
    """
    with _lock:
        if _applied:
            return
        patches = _contexts.plan()
        _contexts.refuse_if_open("install")
        for patch in patches:
            patch.apply()
        _applied.extend(patches)


def uninstall() -> None:
    """Give TensorFlow its own code back. Inside an open save, raise `RuntimeError`."""
    with _lock:
        if _applied:
            _contexts.refuse_if_open("uninstall")
        while _applied:
            _applied.pop().revert()
