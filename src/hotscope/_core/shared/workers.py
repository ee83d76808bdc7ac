"""Lets a cached call hear the reads of the work that it hands to a standard pool or a new thread.

Only its recordings go along, so a worker keeps its own values. A recording that has ended hears
nothing and holds nothing, so a thread that outlives the call goes on as any other does.
"""

from __future__ import annotations

import functools
import sys

from .. import core
from . import SHARED, unwrapped_modules
from .handoffs import SUBMIT_METHODS, add_carrier

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def hear_workers() -> bool:
    """Wrap the modules that the program has imported. False if one has yet to finish that.

    A core calls this around a recording. One during which a module came may have missed reads.
    """
    is_complete = True
    for name in [] if sys.is_finalizing() else unwrapped_modules.copy():
        if (module := sys.modules.get(name)) is None:
            continue
        if not hasattr(module, SUBMIT_METHODS[name].split()[0]):
            is_complete = False
            continue
        add_carrier(_with_recordings, name)  # If two threads get here, a read is heard twice.
        unwrapped_modules[:] = [other for other in unwrapped_modules if other != name]
    return is_complete


def _with_recordings(function: Callable[..., Any], thread: object) -> Callable[..., Any]:
    if not (core.is_recording() and any(hears & SHARED for _, hears in core.audience())):
        return function
    # A snapshot with no bindings keeps none alive, and still has the recordings.
    return functools.partial(_run_recorded, core.EMPTY_SNAPSHOT.run(core.snapshot), function)


def _run_recorded(listeners: core.Snapshot, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with core.computed_scope("worker", None, (listeners,)):
        return function(*args, **kwargs)
