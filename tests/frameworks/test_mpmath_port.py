"""mpmath's port. SymPy holds mpmath below 1.4, so `make test-versions` runs these."""

import pytest
from support import run_installed_tests
from support.ports import run_with

pytest.importorskip("mpmath", minversion="1.4")


def test_memoize_is_stale_on_stock_and_right_with_the_port():
    code = """
        from mpmath import mp

        inverse = mp.memoize(lambda x: 1 / mp.mpf(x))
        inverse(3)
        mp.rounding = "u"
        print(inverse(3) == 1 / mp.mpf(3))
    """
    assert (run_with(None, code), run_with("mpmath", code)) == ("False\n", "True\n")


def test_its_own_tests_pass_as_on_stock(tmp_path):
    tests = [f"mpmath.tests.test_{name}" for name in ("basic_ops", "mpmath", "fp", "pickle")]
    stock = run_installed_tests("ports", tests, tmp_path, check=False)
    assert run_installed_tests("ports.mpmath", tests, tmp_path, check=False) == stock
    assert len(stock) > 20
