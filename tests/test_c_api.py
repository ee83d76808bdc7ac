"""Compiles the manual's C and Cython extensions against the installed wheel, and uses them."""

import os
import textwrap
from pathlib import Path

import pytest
from extensions import compile_extension
from support import ROOT, docs, run_python
from support.distributions import install

pytestmark = pytest.mark.packaging

EXAMPLE = ROOT / "examples" / "c_extension.c"
PAGE = ROOT / "docs" / "c-api.md"
DECLARE = "import hotscope; dtype = hotscope.Var('mylib.dtype', validate=len)\n"


class Installation:
    def __init__(self, wheel, folder):
        install(wheel, folder)
        self.folder = folder
        self.env = {"PYTHONPATH": str(folder / "site"), "HOTSCOPE_BACKEND": "native"}
        self.include = Path(self.run("print(hotscope.get_include())").stdout.strip())
        assert self.include.is_relative_to(folder)

    def compile(self, source, include, *others):
        env = {**os.environ, **self.env}
        compile_extension(source, self.folder, include, env=env, others=others)

    def run(self, code, check=True, **env):
        code = DECLARE + textwrap.dedent(code)
        return run_python(code, cwd=self.folder, env=self.env | env, check=check)


@pytest.fixture
def installation(wheel, tmp_path):
    return Installation(wheel, tmp_path)


def test_the_c_example(installation):
    assert docs.snippets(PAGE, "c")[0] in EXAMPLE.read_text()
    installation.compile(EXAMPLE, installation.include)
    installation.run("""
        import pytest
        from c_extension import call_with_dtype, current_dtype

        assert call_with_dtype("half", dtype.get) == dtype.scope("half")(current_dtype)() == "half"
        cached = hotscope.trace_cache(current_dtype)
        assert [call_with_dtype(value, cached) for value in "ABA"] == ["A", "B", "A"]
        assert cached.cache_info().misses == 2
        for value in "AB":
            dtype.set(value)
            assert current_dtype() == cached() == value
        dtype.reset()
        with pytest.raises(ZeroDivisionError):
            call_with_dtype("half", lambda: 1 / 0)
        with pytest.raises(TypeError, match="len"):
            call_with_dtype(16, print)
        with pytest.raises(LookupError, match="mylib.dtype"):
            current_dtype()
    """)
    on_pure = installation.run("import c_extension", check=False, HOTSCOPE_BACKEND="pure")
    assert "ImportError: hotscope's C API needs the native core" in on_pure.stderr


def test_the_c_api_reads_and_binds_a_context_owned_variable(installation):
    installation.compile(EXAMPLE, installation.include)
    code = """
        import asyncio, hotscope
        dtype = hotscope.Var("mylib.dtype", "default", owner="context")
        from c_extension import call_with_dtype, current_dtype

        cached = hotscope.trace_cache(lambda: asyncio.run(asyncio.to_thread(current_dtype)))
        print(*(call_with_dtype(value, cached) for value in "ABA"), cached())
    """
    result = run_python(code, cwd=installation.folder, env=installation.env)
    assert result.stdout == "A B A default\n"


SECOND_FILE = """
#include "hotscope.h"

int import_there(void) { return Hotscope_Import(); }
PyObject *read_there(HotscopeVar *variable) { return Hotscope_Get(variable, NULL); }
"""


def test_a_second_source_file_imports_the_api_for_itself(installation, tmp_path_factory):
    text = EXAMPLE.read_text()
    for old, new in [
        ("*dtype;", "*dtype; int import_there(void); PyObject *read_there(HotscopeVar *);"),
        ("Hotscope_Import() < 0", "Hotscope_Import() < 0 || import_there() < 0"),
        ("Hotscope_Get(dtype, NULL)", "read_there(dtype)"),
    ]:
        assert old in text
        text = text.replace(old, new)
    (first := tmp_path_factory.mktemp("source") / EXAMPLE.name).write_text(text)
    (second := first.with_name("second.c")).write_text(SECOND_FILE)
    installation.compile(first, installation.include, second)
    code = "import c_extension as c; print(c.call_with_dtype('half', c.current_dtype))"
    assert installation.run(code).stdout == "half\n"


@pytest.mark.slow
def test_the_cython_example(installation, tmp_path_factory):
    source = tmp_path_factory.mktemp("source") / "cython_extension.pyx"
    source.write_text(docs.snippets(PAGE, "cython")[0])
    installation.compile(source, installation.include)
    installation.run("""
        import pytest
        from cython_extension import call_pushed, read

        stack = hotscope.Stack("mylib.stack")
        assert call_pushed(stack, (1, 2), lambda: read(stack, None)) == ((1, 2),)
        assert (read(stack, None), read(dtype, "fallback")) == ((), "fallback")
        with pytest.raises(TypeError, match="expected a hotscope variable"):
            read("mylib.stack", None)
    """)


@pytest.mark.parametrize(
    ("old", "new"),
    [("API_VERSION 1", "API_VERSION 2"), ("} Hotscope_API;", "void *newer; } Hotscope_API;")],
    ids=["another version", "a longer table"],
)
def test_an_extension_built_for_another_api_does_not_import(
    installation, tmp_path_factory, old, new
):
    include = tmp_path_factory.mktemp("include")
    header = (installation.include / "hotscope.h").read_text()
    (include / "hotscope.h").write_text(header.replace(old, new))
    installation.compile(EXAMPLE, include)
    error = installation.run("import c_extension", check=False).stderr
    assert "ImportError: this extension needs version" in error
