"""SymPy from cold caches, with `trace_cache` where its `cacheit` has `lru_cache`."""

from harness import OtherProcess, Target, is_installed

SETUP = """
from sympy import *
from sympy.abc import x, y, z
from sympy.core.cache import clear_cache
"""
WORK = {
    "`expand`": "expand((x + y + z + 1) ** 10)",
    "`simplify`": "simplify((x**3 + x**2 - x - 1) / (x**2 + 2*x + 1) + sin(y)**2 + cos(y)**2)",
}


def targets():
    if not is_installed("sympy"):
        return
    swapped, stock = OtherProcess("import sympy_on_trace_cache" + SETUP), OtherProcess(SETUP)
    for label, statement in WORK.items():
        yield Target(
            swapped.measurement(
                f"SymPy's cold {label} on `trace_cache`", statement, "clear_cache()"
            ),
            stock.measurement("stock", statement, "clear_cache()"),
            at_most=1.1,
        )
