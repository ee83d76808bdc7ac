"""Picks a core, once. The layers above use only what `interface.pyi` declares, and `shared`."""

import os

from .shared import PACKAGE

__all__ = ["backend", "core"]

_setting = os.environ.get("HOTSCOPE_BACKEND", "")
_wanted = _setting.strip().lower()
if _wanted not in ("", "native", "pure"):
    raise ImportError(f"HOTSCOPE_BACKEND must be 'native', 'pure' or empty, not {_setting!r}")

backend = "pure"
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import interface as core
else:
    if _wanted != "pure":
        try:
            core, backend = __import__("_native", globals(), level=1), "native"
        except ImportError as error:
            if _wanted == "native" and PACKAGE == "hotscope":  # A vendored copy need not have one.
                raise ImportError(
                    f"HOTSCOPE_BACKEND is 'native', but the native core cannot load: {error}"
                ) from error
    if backend == "pure":
        from .pure import core

        _ = core.shared.sets  # A finalizer may set a variable at shutdown, when imports fail.
    # The native core outlives a re-import of the package, and must not call the old modules.
    for _name in ("hooks", "options", "snapshots", "rebuild_boundary", "rebuild_scope"):
        vars(core.shared).pop(_name, None)
