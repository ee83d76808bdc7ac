"""SymPy's own tests, where it is installed, with `trace_cache` in place of its `lru_cache`."""

import pytest
import sympy
from support import run_installed_tests

import hotscope


@pytest.mark.slow
def test_sympys_core_tests_pass_on_trace_cache(tmp_path):
    modules = [f"sympy.core.tests.test_{name}" for name in ("cache", "arit", "expand")]
    assert run_installed_tests("sympy_on_trace_cache", modules, tmp_path) > 100


def test_equal_sympy_floats_hit():
    echo = hotscope.trace_cache(lambda x: x)
    assert {echo(sympy.Float("1.5")) for _ in range(300)} == {sympy.Float("1.5")}
    assert echo.cache_info()[:2] == (299, 1)
