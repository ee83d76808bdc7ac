"""Where `Hotscope_Import()` finds the C API."""

from ._core import backend, core

if backend != "native":
    raise ImportError(
        "hotscope's C API needs the native core, but the pure-Python core is in use. Set "
        "HOTSCOPE_BACKEND=native to require the native core; if it cannot load, `import hotscope` "
        "then says why"
    )

capsule = vars(core)["capsule"]  # Only the native core has it.
