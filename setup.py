"""Builds the native core where it can. HOTSCOPE_BACKEND=native insists, and `pure` declines."""

import os
import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

SETTING = os.environ.get("HOTSCOPE_BACKEND", "")
BACKEND = SETTING.strip().lower()
if BACKEND not in ("", "native", "pure"):
    sys.exit(f"HOTSCOPE_BACKEND must be 'native', 'pure' or empty, not {SETTING!r}")

NATIVE = "src/hotscope/_core/native"
NATIVE_CORE = Extension(
    "hotscope._core._native",
    sources=[f"{NATIVE}/core.pyx", *sorted(glob("csrc/*/*.c"))],
    depends=sorted(glob("csrc/*/*.h") + glob(f"{NATIVE}/*.px[di]")),
    include_dirs=["csrc", "src/hotscope/include"],
)


def wants_symbols(debug: object) -> bool:
    return bool(debug) or any(
        flag.startswith("-g") for flag in os.environ.get("CFLAGS", "").split()
    )


class BuildNativeCore(build_ext):
    def build_extension(self, extension: Extension) -> None:
        from Cython.Build import cythonize

        (generated,) = cythonize(extension, build_dir=self.build_temp, include_path=[NATIVE])
        extension.sources = generated.sources
        if self.compiler.compiler_type == "unix" and sys.platform == "linux":
            extension.extra_compile_args = ["-fno-plt"]
        # CPython's own flags ask for debugging symbols, which are most of the file.
        if self.compiler.compiler_type == "unix" and not wants_symbols(self.debug):
            extension.extra_compile_args += ["-g0"]
            extension.extra_link_args = ["-Wl,-x"]
        super().build_extension(extension)

    def run(self) -> None:
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError, OSError) as error:
            if BACKEND == "native":
                sys.exit(
                    f"HOTSCOPE_BACKEND is 'native', but the native core did not build: {error}"
                )
            self.extensions = []
            print(
                f"hotscope: the native core did not build ({error}).\n"
                "hotscope: installing the pure-Python core, which is several times slower.",
                file=sys.stderr,
            )


wants_native = BACKEND == "native" or (BACKEND == "" and sys.implementation.name == "cpython")
setup(ext_modules=[NATIVE_CORE] if wants_native else [], cmdclass={"build_ext": BuildNativeCore})
