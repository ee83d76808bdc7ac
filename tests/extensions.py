"""Compiles small extension modules for tests and benchmarks."""

import importlib.util
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

_BUILD = """
import sys
from setuptools import Extension, setup
name, sources, *include_dirs = sys.argv[1:]
extension = Extension(name, sources.split(","), include_dirs=include_dirs)
setup(name=name, ext_modules=[extension], script_args=["-q", "build_ext", "--inplace"])
"""


def compile_extension(source, folder, *include_dirs, python=sys.executable, env=None, others=()):
    """Build a .c or .pyx file and any `others` into `folder`, as the module of the first's name."""
    for file in (source, *others):
        (Path(folder) / file.name).write_bytes(file.read_bytes())
    names = ",".join(file.name for file in (source, *others))
    command = [python, "-c", _BUILD, source.stem, names, *include_dirs]
    subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)


def import_extension(source, *include_dirs):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compile_extension(source, folder, *include_dirs)
        library = Path(folder, source.stem + sysconfig.get_config_var("EXT_SUFFIX"))
        spec = importlib.util.spec_from_file_location(source.stem, library)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
