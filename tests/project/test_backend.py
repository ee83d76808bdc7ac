import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from support import native_only, run_python

import hotscope

BREAK_NATIVE = "import sys; sys.modules['hotscope._core._native'] = None; "
SHOW = "import hotscope; print(hotscope.backend)"


def backend_under(setting, prelude=""):
    return run_python(prelude + SHOW, env={"HOTSCOPE_BACKEND": setting}, check=False)


def test_the_suite_runs_on_the_core_that_was_asked_for():
    assert hotscope.backend == os.environ["HOTSCOPE_BACKEND"].lower()


@pytest.mark.parametrize(
    ("setting", "backend"),
    [
        ("Pure", "pure"),
        pytest.param("NATIVE", "native", marks=native_only),
        pytest.param("", "native", marks=native_only),
    ],
)
def test_the_setting_picks_a_core(setting, backend):
    assert backend_under(setting).stdout.strip() == backend


def test_a_missing_native_core_falls_back_only_if_it_was_not_demanded():
    assert backend_under("", BREAK_NATIVE).stdout.strip() == "pure"
    error = backend_under("native", BREAK_NATIVE).stderr
    assert "ImportError: HOTSCOPE_BACKEND is 'native', but the native core cannot load: " in error


def test_an_unknown_setting_is_an_error():
    assert "ImportError: HOTSCOPE_BACKEND must be" in backend_under("0").stderr


@native_only
@pytest.mark.skipif("TEST_PUBLIC_API_ONLY" in os.environ, reason="that path needs Python helpers")
def test_importing_a_reader_loads_no_slow_module():
    code = """
        import os, sys
        before = set(sys.modules)
        from hotscope import in_save_context
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    result = run_python(code, "-S", env={"PYTHONPATH": str(Path(hotscope.__file__).parents[1])})
    assert {name for name in result.stdout.split() if "cython" not in name} == {"hotscope"}


def test_every_public_name_loads():
    assert set(hotscope.__all__) <= set(dir(hotscope))
    assert all(hasattr(hotscope, name) for name in hotscope.__all__)
    assert not hasattr(hotscope, "missing")


def test_a_copy_under_another_name_works_beside_the_original(tmp_path):
    litter = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    package, copy = Path(hotscope.__file__).parent, tmp_path / "lib" / "scopes"
    shutil.copytree(package, copy, ignore=litter, copy_function=shutil.copy)  # wine lacks copy2
    code = """
        import pickle, sys
        from lib import scopes
        from lib.scopes import concurrent, distributed, external, preemption, tracing

        class Options(scopes.Config, name="options"):
            a: int = 0

        options = Options()
        read = scopes.trace_cache(lambda: options.a)
        with options.scope(a=1):
            data = pickle.dumps((scopes.snapshot(), scopes.UNSET, scopes.Var, external.DECIMAL))
        assert (read(), pickle.loads(data)[0].run(read)) == (0, 1)
        assert read.explain() == "options.a: 0 -> 1"
        assert [variable.name for variable in scopes.variables()] == ["options.a"]
        assert not any(name.startswith("hotscope") for name in sys.modules)

        import hotscope
        with scopes.save_context(None):
            print(scopes.backend, scopes.in_save_context(), hotscope.in_save_context())
    """
    assert run_python(code, cwd=tmp_path).stdout == "pure True False\n"


def test_no_module_of_ours_makes_up_an_attribute():
    ours = [module for name, module in sys.modules.copy().items() if name.startswith("hotscope")]
    assert [module for module in ours if hasattr(module, "erf")] == []


def test_the_first_set_may_come_from_a_finalizer_at_shutdown():
    code = """
        import os, hotscope

        class Late:
            def __del__(self, write=os.write):
                self.cached(), write(1, self.var.get())

        late = Late()
        late.var = var = hotscope.Var("var")
        late.cached = hotscope.trace_cache(lambda var=var: var.set(b"set"))
    """
    assert run_python(code).stdout == "set"


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_each_public_module_works_under_lazy_imports():
    code = """
        import importlib
        for name in ". .concurrent .distributed .external .preemption .saving .tracing".split():
            module = importlib.import_module(name, "hotscope")
            for public in module.__all__:
                getattr(module, public)
        from hotscope.distributed import Worker
        from hotscope.preemption import PreemptionGuard
        print(Worker.__module__, PreemptionGuard.__module__)
    """
    output = run_python(code, "-X", "lazy_imports=all").stdout
    assert output == "hotscope.distributed hotscope.preemption\n"


def test_only_the_pure_core_cloudpickles_a_local_cache():
    cloudpickle = pytest.importorskip("cloudpickle")
    cached = hotscope.trace_cache(lambda x: -x)
    cached(1)
    if hotscope.backend == "native":
        with pytest.raises((AttributeError, pickle.PicklingError), match="local"):
            cloudpickle.dumps(cached)
    else:
        copy = pickle.loads(cloudpickle.dumps(cached))
        assert (copy.cache_info().currsize, copy(2)) == (0, -2)
