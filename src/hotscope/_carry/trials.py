"""Pickles a snapshot's values on trial, since a pickler's own error would not say whose one was.

`__reduce__` is not told which pickler is at work, and some can do more than the standard one. So
a value is refused only if we can tell that the real attempt would fail too.
"""

from __future__ import annotations

import gc
import pickle
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._core.shared import PACKAGE

if TYPE_CHECKING:
    from types import FrameType

_PICKLERS = pickle.Pickler, pickle._Pickler


class _Nesting(threading.local):
    """A value may refer to the snapshot that holds it."""

    in_trial = False


_nesting = _Nesting()


def check_picklable(values: Mapping[Any, object]) -> None:
    """Raise a `PicklingError` that names the first variable whose value will not pickle."""
    if _nesting.in_trial:
        return
    for variable, value in values.items():
        error = _trial(pickle.Pickler(_Discard(), pickle.HIGHEST_PROTOCOL), value)
        if error is not None and (error := _second_opinion(value, error)) is not None:
            is_external = variable._kind == "External"
            remedy = "take it out of also=" if is_external else "declare it with propagate=False"
            raise pickle.PicklingError(
                f"the value of {variable.name!r} cannot be pickled ({error}); "
                f"{remedy} to leave it behind"
            ) from error


class _Discard:
    def write(self, data: object) -> None:
        pass


def _trial(pickler: pickle.Pickler, value: object) -> Exception | None:
    try:
        _nesting.in_trial = True
        pickler.dump(value)
    except Exception as error:
        return error
    finally:
        _nesting.in_trial = False
    return None


def _second_opinion(value: object, error: Exception) -> Exception | None:
    """Return the error that the pickler at work would raise, or None if it may succeed."""
    pickler = _calling_pickler()
    if pickler is None:
        return None if _may_be_a_custom_pickler() else error
    if _has_persistent_ids(pickler):
        return None
    try:
        return _trial((pickler if isinstance(pickler, type) else type(pickler))(_Discard()), value)
    except TypeError:
        return None  # We cannot make one of these.


def _calling_pickler() -> Any:
    """Return the pickler, or the class, whose Python method is pickling the snapshot."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{PACKAGE}."):
        frame = frame.f_back
    names = {} if frame is None else frame.f_locals
    if isinstance(pickler := names.get("self"), _PICKLERS):
        return pickler
    cls = names.get("cls")
    return cls if isinstance(cls, type) and issubclass(cls, _PICKLERS) else None


def _has_persistent_ids(pickler: Any) -> bool:
    hook = getattr(pickler, "persistent_id", None)
    if getattr(hook, "__self__", None) is pickler:  # a method, which its class may have inherited
        hook = getattr(type(pickler), "persistent_id", hook)
    return hook is not None and all(hook is not vars(cls).get("persistent_id") for cls in _PICKLERS)


def _may_be_a_custom_pickler() -> bool:
    """The C pickler's own `dump` leaves no frame to find it by, so look for one that is alive."""
    for thing in gc.get_objects():
        cls = type(thing)
        if issubclass(cls, pickle.Pickler) and cls.dump is pickle.Pickler.dump:
            is_custom = cls is not pickle.Pickler or hasattr(thing, "dispatch_table")
            if is_custom or _has_persistent_ids(thing):
                return True
    return False
