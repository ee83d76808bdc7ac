"""SymPy's own tests, where it is installed, with `trace_cache` in place of its `lru_cache`."""

from support import run_installed_tests


def test_sympys_core_tests_pass_on_trace_cache(tmp_path):
    modules = [f"sympy.core.tests.test_{name}" for name in ("cache", "arit", "expand")]
    assert run_installed_tests("sympy_on_trace_cache", modules, tmp_path) > 100
