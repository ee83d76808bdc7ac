"""Where bindings were made, under `HOTSCOPE_DEBUG`. A core holds only a number for each place."""

from __future__ import annotations

import itertools
import sys
from types import FrameType

from . import PACKAGE, SET_BIT

_unused = itertools.count(2 * SET_BIT, 2 * SET_BIT)
_numbers: dict[tuple[str, int], int] = {}
_texts: dict[int, str] = {}


def place_of_caller() -> int:
    """Return the number of the user's line that is binding something, or 0 if none is."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module == f"{__package__}.chains":  # It is rebuilding a snapshot.
            break
        if not f"{module}.".startswith((f"{PACKAGE}.", "contextlib.")):
            place = frame.f_code.co_filename, frame.f_lineno
            number = _numbers.setdefault(place, _numbers.get(place) or next(_unused))
            _texts[number] = f"{place[0]}:{place[1]}"
            return number
        frame = frame.f_back
    return 0


def text_of_place(origin: int) -> str:
    return _texts.get(origin & ~SET_BIT, "")
