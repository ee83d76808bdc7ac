"""Picks a core, once."""

import os

__all__ = ["backend", "core"]

TYPE_CHECKING = False

_setting = os.environ.get("HOTSCOPE_BACKEND", "")
_wanted = _setting.strip().lower()
if _wanted not in ("", "native", "pure"):
    raise ImportError(f"HOTSCOPE_BACKEND must be 'native', 'pure' or empty, not {_setting!r}")

backend = "pure"
if not TYPE_CHECKING and _wanted != "pure":
    try:
        import hotscope._native_core as core
    except ImportError as error:
        if _wanted == "native":
            raise ImportError(
                f"HOTSCOPE_BACKEND is 'native', but the native core cannot load: {error}"
            ) from error
    else:
        backend = "native"

if backend == "pure":
    import hotscope._pure.core as core

# The native core outlives a re-import of the package, and must not call the old modules.
vars(core.upward).clear()
