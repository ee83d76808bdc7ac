"""What each release pickled still loads, and new pickles name nothing that could move."""

import importlib
import pickle
import re

import pytest
from support import ROOT, run_python

import hotscope
from hotscope import _old_names, _pickling

DATA = ROOT / "tests" / "data"
ENV = {"PYTHONPATH": str(ROOT / "tests")}
OF_PURE_CORE = ["methods_of_variables", "methods_of_a_snapshot", "class_of_options"]
LEFT_OUT = {
    # It holds a copy of a variable that was private to that release's core.
    "0.1.0": ["untracked_scope"],
    "0.2.0": [],
    # These name the pure core's own code, which takes no native object.
    "0.3.0": OF_PURE_CORE if hotscope.backend == "native" else [],
}


@pytest.mark.parametrize("release", LEFT_OUT)
def test_all_that_a_release_pickled_loads_and_works(release):
    path = str(DATA / f"{release}.pickle")
    code = f"from support import stored; print(stored.check_file({path!r}, {LEFT_OUT[release]!r}))"
    assert int(run_python(code, env=ENV).stdout) >= 15


def test_a_pickle_finds_an_old_module_before_hotscope_is_imported():
    data = pickle.loads((DATA / "0.3.0.pickle").read_bytes())["option", "pickle"]
    assert b"hotscope._state.config" in data
    assert run_python(f"import pickle; print(pickle.loads({data!r}).help)").stdout == "help\n"


def names_in(paths):
    return [re.split("[:.]", path.partition("=")[0])[-1] for path in paths.split()]


@pytest.mark.parametrize("old", _old_names.MODULES)
def test_each_old_module_has_its_names_and_hides_no_file(old):
    module = importlib.import_module(f"hotscope.{old}")
    assert not hasattr(module, "__file__")
    assert all(hasattr(module, name) for name in names_in(_old_names.MODULES[old]))


def test_a_module_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError, match=r"hotscope\._state\.missing"):
        importlib.import_module("hotscope._state.missing")


@pytest.mark.parametrize("name", names_in(_pickling._NAMES))
def test_each_stored_name_pickles_as_itself(name):
    thing = getattr(_pickling, name)
    assert (thing.__module__, thing.__qualname__) == ("hotscope._pickling", name)


def test_new_pickles_work_and_name_only_public_modules_and_pickling():
    code = "from support import stored; print(*stored.check_new_pickles())"
    modules = run_python(code, env=ENV).stdout.split()
    assert [m for m in modules if m.startswith("hotscope") and "._" in m] == ["hotscope._pickling"]


@pytest.mark.parametrize(
    "thing", ["var", "var.get", "hotscope.scope(dict)", "hotscope.snapshot()", "hotscope.option(1)"]
)
def test_cloudpickle_copies_no_loader_though_it_is_the_first_to_pickle(thing):
    code = f"""
        import cloudpickle, hotscope
        var = hotscope.Var("var", 0)
        data = cloudpickle.dumps({thing})
        print(b"hotscope._pickling" in data, b"_make_function" in data)
    """
    assert run_python(code).stdout == "True False\n"
