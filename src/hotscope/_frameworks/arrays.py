"""Fields of arrays that are many times faster to read by their private names."""

from __future__ import annotations

from operator import methodcaller
from typing import Any

tensorflow_shape = methodcaller("_shape_tuple")


def jax_layout(array: Any) -> object:
    if array.is_deleted():  # The private name would crash.
        return None
    try:
        return array._pjrt_layout
    except Exception:  # Its backend may have no layouts, which the public names allow for.
        return array.format if hasattr(type(array), "format") else array.layout
