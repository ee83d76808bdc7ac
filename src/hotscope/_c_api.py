"""Where `Hotscope_Import()` finds the C API."""

from ._backend import backend

if backend != "native":
    raise ImportError(
        "hotscope's C API needs the native core, but the pure one is in use; "
        "import with HOTSCOPE_BACKEND=native to see why"
    )

from ._native_core import capsule

__all__ = ["capsule"]
