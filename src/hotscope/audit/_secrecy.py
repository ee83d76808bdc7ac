"""Shows values in the report, but none that the environment has held."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from .._core.shared.reasons import safe_repr

HIDDEN = "<from the environment>"
_WIDTH = 80
# Shorter values, such as "1", are in too many other texts to say anything.
_SHORTEST = 3
_MAX_REMEMBERED = 1000

_first = dict(os.environ)
_set_since: dict[str, None] = {}


def remember(value: str) -> None:
    _set_since[value] = None
    for oldest in list(_set_since)[:1] if len(_set_since) > _MAX_REMEMBERED else ():
        _set_since.pop(oldest, None)


def strings_in(value: object, depth: int = 8) -> Iterator[str]:
    if isinstance(value, (str, bytes)):
        yield os.fsdecode(value)
    elif depth and isinstance(value, (tuple, list, set, frozenset, dict)):
        for item in list(value.items() if isinstance(value, dict) else value):
            yield from strings_in(item, depth - 1)


def holds_secret(value: object) -> bool:
    texts = [*strings_in(value), safe_repr(value)]
    secrets = {*_first.values(), *_set_since.copy(), *os.environ.values()}
    return any(s in text for s in secrets if len(s) >= _SHORTEST for text in texts)


def is_dask_setting(key: str) -> bool:
    """Dask parses `DASK_A__B` into its setting "a.b", where no search for the text finds it."""
    name = f"DASK_{key}__".upper().replace(".", "__").replace("-", "_")
    given = [f"{variable.upper()}__" for variable in (*_first, *os.environ)]
    return any(name.startswith(one) or one.startswith(name) for one in given)


def text_of(value: object) -> str:
    return HIDDEN if holds_secret(value) else cut(safe_repr(value), _WIDTH)


def cut(text: str, width: int = 2 * _WIDTH) -> str:
    text = re.sub(r"\s*\n\s*", " ", text[: 2 * width])
    return text if len(text) <= width else f"{text[: width - 3]}..."
