"""Where `Hotscope_Import()` finds the C API."""

from ._core import backend, core

if backend != "native":
    raise ImportError(
        "hotscope's C API needs the native core, but the pure one is in use; "
        "import with HOTSCOPE_BACKEND=native to see why"
    )

capsule = vars(core)["capsule"]  # Only the native core has it.
