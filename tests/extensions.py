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
name, source, *include_dirs = sys.argv[1:]
extension = Extension(name, [source], include_dirs=include_dirs)
setup(name=name, ext_modules=[extension], script_args=["-q", "build_ext", "--inplace"])
"""


def compile_extension(source, folder, *include_dirs, python=sys.executable, env=None):
    """Build a .c or .pyx file into `folder`, as the module that has the file's name."""
    (Path(folder) / source.name).write_bytes(source.read_bytes())
    command = [python, "-c", _BUILD, source.stem, source.name, *include_dirs]
    subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)


def import_extension(source, *include_dirs):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compile_extension(source, folder, *include_dirs)
        library = Path(folder, source.stem + sysconfig.get_config_var("EXT_SUFFIX"))
        spec = importlib.util.spec_from_file_location(source.stem, library)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
