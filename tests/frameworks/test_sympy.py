"""SymPy's own tests, where it is installed, with `trace_cache` in place of its `lru_cache`."""

import pytest
import sympy
from support import ROOT, run_installed_tests, run_python

import hotscope


@pytest.mark.slow
def test_sympys_core_tests_pass_on_trace_cache(tmp_path):
    modules = [f"sympy.core.tests.test_{name}" for name in ("cache", "arit", "expand")]
    assert len(run_installed_tests("sympy_on_trace_cache", modules, tmp_path)) > 100


def test_equal_sympy_floats_hit():
    echo = hotscope.trace_cache(lambda x: x)
    assert {echo(sympy.Float("1.5")) for _ in range(300)} == {sympy.Float("1.5")}
    assert echo.cache_info()[:2] == (299, 1)


@pytest.mark.parametrize("text", ["0.0", "1.5"])
def test_comparing_sympy_floats_does_not_enter_sympys_caches(text):
    code = f"""
        import sympy_on_trace_cache, hotscope, sympy
        echo = hotscope.trace_cache(lambda x: x)
        first, second = sympy.Float({text!r}), sympy.Float({text!r})
        echo(first)
        before = [cached.cache_info() for cached in sympy.core.cache.CACHE]
        assert echo(second) is first is not second
        assert [cached.cache_info() for cached in sympy.core.cache.CACHE] == before
    """
    run_python(code, env={"PYTHONPATH": str(ROOT / "tests")})
