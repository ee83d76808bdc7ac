"""The remedies that the audit prints for the state of other libraries work as they are printed."""

import re

import pytest
from support.audit import audit, needs_fork

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("imports", "getter", "rest", "change"),
    [
        (
            "import matplotlib; from matplotlib import RcParams",
            "RcParams.__getitem__",
            "(matplotlib.rcParams, 'font.size')",
            "matplotlib.rc('font', size=7)",
        ),
        ("import dask", "dask.config.get", "('size', 0)", "dask.config.set(size=7)"),
        (
            "import pandas",
            "pandas.get_option",
            "('display.max_rows')",
            "pandas.set_option('display.max_rows', 7)",
        ),
        (
            "import sklearn",
            "sklearn.get_config",
            "()['working_memory']",
            "sklearn.set_config(working_memory=7)",
        ),
    ],
    ids=["matplotlib", "dask", "pandas", "sklearn"],
)
def test_a_known_getter_can_be_tracked(tmp_path, imports, getter, rest, change):
    def run(cache, getter):
        code = f"""
            import functools, hotscope; {imports}
            @{cache}
            def f(): return {getter}{rest}

            f(), f(), {change}
            print(f() == 7, f() == 7, f.cache_info().hits)
        """
        return audit(tmp_path, code, "--strict")

    (finding,) = run("functools.cache", getter).findings
    result = run("hotscope.trace_cache", finding["remedy"].partition("through ")[2])
    assert (result.stdout, result.returncode) == ("True True 2\n", 0), result.stderr


@needs_fork
@pytest.mark.parametrize(
    ("package", "read", "change"),
    [
        ("jax", "jax.config.jax_enable_x64", "jax.config.update('jax_enable_x64', True)"),
        (
            "sklearn",
            "dict(sklearn.get_config())['assume_finite']",
            "sklearn.set_config(assume_finite=True)",
        ),
    ],
    ids=["jax", "sklearn"],
)
def test_a_cache_can_depend_on_a_librarys_settings(tmp_path, package, read, change):
    code = f"""
        import functools, hotscope.external, {package}
        @functools.cache
        def f(): return {read}

        f(), {change}
        print(f())
    """
    (finding,) = audit(tmp_path, code, "--recompute").findings
    option = re.search(r"give it (\S+)", finding["remedy"])[1]
    cured = code.replace("functools.cache", f"hotscope.trace_cache({option})")
    result = audit(tmp_path, cured, "--recompute", "--strict")
    assert (result.stdout, result.returncode) == ("True\n", 0), result.stderr


def test_a_jit_that_reads_the_environment_can_be_specialized(tmp_path):
    code = """
        import hotscope, jax, os
        @jax.jit
        def f(x): return x * int(os.getenv("SCALE"))

        for os.environ["SCALE"] in "12":
            print(f(1))
    """
    (finding,) = audit(tmp_path, code).findings
    decorator, getter = re.findall(r"hotscope\.\w+\(.+?\)", finding["remedy"])
    cured = code.replace("jax.jit", decorator).replace("os.getenv", getter)
    result = audit(tmp_path, cured, "--strict")
    assert (result.stdout, result.returncode) == ("1\n2\n", 0), result.stderr
