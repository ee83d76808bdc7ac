"""Caches of real libraries that are stale on stock, and right with the ports in examples/ports."""

import textwrap

import pytest
from support import ROOT, run_installed_tests
from support.audit import audit, kinds
from support.ports import run_with

pytestmark = pytest.mark.slow

# Each prints what the library gives after a change, and what it should.
STALE = {
    "a path's width": """
        import matplotlib
        from matplotlib.textpath import TextPath

        def width():
            return round(TextPath((0, 0), "$abc$", size=20).get_extents().width, 2)

        width()
        matplotlib.rcParams["mathtext.default"] = "bf"
        print(width(), 37.47)
    """,
    "a label's width": """
        import matplotlib
        from matplotlib.figure import Figure

        def label():
            return Figure().text(0, 0, "$abc$")

        warm = label()
        warm.get_window_extent()
        with matplotlib.rc_context({"mathtext.default": "bf"}):
            print(warm.get_window_extent().width, label().get_window_extent().width)
    """,
    "chunks": """
        import dask, numpy
        from dask.array.core import normalize_chunks_cached

        def count():
            return len(normalize_chunks_cached("auto", (10**8,), dtype=numpy.dtype("f8"))[0])

        count()
        with dask.config.set({"array.chunk-size": "1MiB"}):
            print(count(), 763)
    """,
    "weights": """
        import flax, flax.linen as nn, jax

        def first_weight(key):
            weights = nn.Sequential([nn.Dense(1)]).init(key, jax.numpy.ones(1))
            return weights["params"]["layers_0"]["kernel"]

        compiled, key = jax.jit(first_weight), jax.random.key(0)
        compiled(key)
        flax.config.update("flax_fix_rng_separator", True)
        print(*(f"{f(key).item():.5f}" for f in (compiled, first_weight)))
    """,
    "axes": """
        import flax.linen as nn, jax

        def sharded_axes():
            return sum(axis is not None for axis in nn.logical_to_mesh_axes(("batch",)))

        compiled = jax.jit(sharded_axes)
        compiled()
        with nn.logical_axis_rules([["batch", "data"]]):
            print(compiled(), sharded_axes())
    """,
}
PORTS = ["matplotlib", "matplotlib", "dask", "flax", "flax"]


@pytest.mark.parametrize(("name", "port"), list(zip(STALE, PORTS, strict=True)))
def test_it_is_stale_on_stock_and_right_with_the_port(name, port):
    stock, ported = (run_with(side, STALE[name]).split() for side in (None, port))
    assert stock[0] != stock[1] and ported == [stock[1]] * 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("port", "tests", "at_least"),
    [
        (
            "matplotlib",
            [f"matplotlib.tests.test_{name}" for name in ("rcparams", "textpath", "style")],
            250,
        ),
        (
            "matplotlib",
            ["matplotlib.tests.test_mathtext", "-k", "not rendering and not fontset"],
            50,
        ),
        ("dask", ["dask.tests.test_config", "dask.array.tests.test_rechunk"], 140),
        ("dask", ["dask.array.tests.test_array_core", "-k", "normalize"], 15),
    ],
)
def test_the_librarys_own_tests_pass_as_on_stock(port, tests, at_least, tmp_path):
    """A few fail on stock too, as root or with no baseline images."""
    stock = run_installed_tests("ports", tests, tmp_path, check=False)
    assert run_installed_tests(f"ports.{port}", tests, tmp_path, check=False) == stock
    assert len(stock) >= at_least


@pytest.mark.parametrize(
    ("name", "port", "function"),
    [
        ("a path's width", "matplotlib", "MathTextParser._parse_cached"),
        ("chunks", "dask", "normalize_chunks_cached"),
    ],
)
def test_the_audit_finds_it_with_no_flags_until_it_is_ported(name, port, function, tmp_path):
    code = textwrap.dedent(STALE[name])
    stock = kinds(audit(tmp_path, code))
    assert [name for name, kind in stock.items() if kind == "stale"] == [function]
    path = {"PYTHONPATH": str(ROOT / "examples")}
    ported = audit(tmp_path, f"import ports.{port}\n{code}", env=path)
    assert function not in kinds(ported) and ported.returncode == 0


def test_the_audit_knows_the_settings_of_pandas_and_scikit_learn(tmp_path):
    code = """
        import functools, pandas, sklearn

        @functools.cache
        def rows(): return pandas.get_option("display.max_rows")
        @functools.cache
        def finite(): return sklearn.get_config()["assume_finite"]
        @functools.cache
        def memory(): return sklearn.get_config().get("working_memory")
        @functools.cache
        def pinned():
            with pandas.option_context("display.max_rows", 60):
                with sklearn.config_context(assume_finite=False):
                    return rows.__wrapped__(), finite.__wrapped__()

        rows(), finite(), memory(), pinned()
        with pandas.option_context("display.max_rows", 1), sklearn.config_context(assume_finite=1):
            rows(), finite(), memory(), pinned()
    """
    found = kinds(audit(tmp_path, code))
    assert [found[name] for name in ("rows", "finite", "memory")] == ["stale", "stale", "at risk"]
    assert found["pinned"] == "at risk"


def test_the_audit_hides_what_dask_took_from_the_environment(tmp_path):
    code = """
        import functools, dask, matplotlib

        @functools.cache
        def f():
            with matplotlib.rc_context({"font.size": 10}):
                return dask.config.get("my-login"), matplotlib.rcParams["font.size"]

        f()
        dask.config.set(my_login=None), matplotlib.rc("font", size=20)
        f()
    """
    result = audit(tmp_path, code, env={"DASK_MY_LOGIN": '{"word":"hunter2"}'})
    assert len(result.findings[0]["state"]) == 1 and "hunter2" not in result.stderr
