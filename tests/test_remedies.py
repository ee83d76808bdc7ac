"""Doing what an error says ends that error. Other remedies are tested beside their features."""

import contextvars
import dataclasses
import os
import pickle
import sys
from pathlib import Path

import pytest
from support import ROOT, on_new_thread, run_python, unique_name

import hotscope
from hotscope.concurrent import isolate_greenlets
from hotscope.distributed import Worker, atomic_write, write_dirpath
from hotscope.preemption import PreemptionGuard


@pytest.mark.parametrize("owner", [None, "thread", "context"])
def test_an_isolated_generator_can_leave_its_scope_on_another_thread(owner):
    var = hotscope.Var(unique_name(), "default", owner=owner)

    def values():
        with var.scope("own"):
            yield var.get()
            yield var.get()

    on_new_thread(next, isolated := hotscope.isolated(values)())
    assert on_new_thread(list, isolated) == ["own"]
    scope = var.scope("own")
    with scope, pytest.raises(hotscope.ScopeError, match=r"@hotscope\.isolated"):
        on_new_thread(scope.__exit__, None, None, None)


def test_only_a_program_that_uses_fastapi_is_told_about_it(var, monkeypatch):
    monkeypatch.delitem(sys.modules, "fastapi", raising=False)
    scope = var.scope(1)
    with scope, pytest.raises(hotscope.ScopeError) as raised:
        on_new_thread(scope.__exit__, None, None, None)
    assert "FastAPI" not in str(raised.value)


def test_a_generator_of_a_context_owned_variable_can_be_resumed_in_a_request():
    var = hotscope.Var(unique_name(), owner="context")

    @hotscope.isolated
    def values():
        with var.scope("own"):
            yield var.get()
            yield var.get()

    next(started := values())
    assert contextvars.Context().run(var.scope("theirs")(lambda: list(started))) == ["own"]


def test_a_missing_value_can_be_read_with_a_fallback(stack):
    for read, remedy in [(hotscope.Var(unique_name()).get, "get"), (stack.top, "top")]:
        with pytest.raises(LookupError, match=rf"{remedy}\(fallback\)"):
            read()
        assert read("fallback") == "fallback"


def test_a_variable_can_be_bound_by_name_through_lookup(var):
    with pytest.raises(TypeError, match=r"hotscope\.lookup\(name\)"):
        hotscope.scope({var.name: 1})
    with hotscope.scope({hotscope.lookup(var.name): 1}):
        assert var.get() == 1


def test_a_variable_is_found_once_its_module_is_imported():
    code = """
        import hotscope
        try:
            hotscope.lookup("tests.tasks.dtype")
        except LookupError as error:
            assert "is the module that declares it imported?" in str(error)
            from support import tasks
            print(hotscope.lookup("tests.tasks.dtype") is tasks.dtype)
    """
    assert run_python(code, cwd=ROOT / "tests").stdout == "True\n"


def test_the_extra_that_isolate_greenlets_asks_for_installs_greenlet(monkeypatch):
    monkeypatch.setitem(sys.modules, "greenlet", None)
    with pytest.raises(ImportError, match=r"pip install hotscope\[greenlet\]"):
        isolate_greenlets()
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    extras = project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]
    assert '\ngreenlet = ["greenlet' in extras


def test_the_items_and_digest_of_a_key_can_be_pickled_in_its_place(var):
    key = hotscope.KeyBuilder(var).key()
    with pytest.raises(TypeError, match=r"digest\(\) or pickle its items\(\)"):
        pickle.dumps(key)
    assert pickle.loads(pickle.dumps((key.items(), key.digest()))) == (key.items(), key.digest())


def test_a_specialized_function_can_be_pickled_in_place_of_its_method():
    specialized = hotscope.specialize(Compiled)(abs)
    with pytest.raises(TypeError, match="pickle the function itself"):
        pickle.dumps(specialized.lower)
    assert pickle.loads(pickle.dumps(specialized)).lower(-1) == 1


@dataclasses.dataclass
class Compiled:
    function: object

    def __call__(self, x):
        return self.function(x)

    lower = __call__


def test_a_pickled_stack_with_no_usable_default_loads_once_it_is_declared():
    stack = hotscope.Stack(unique_name(), [lambda: None])
    code = f"""
        import pickle, hotscope
        data = {pickle.dumps(stack)!r}
        try:
            pickle.loads(data)
        except pickle.UnpicklingError as error:
            assert "Declare the stack" in str(error)
            print(hotscope.Stack({stack.name!r}) is pickle.loads(data))
    """
    assert run_python(code, cwd=Path(sys.prefix)).stdout == "True\n"


def test_a_guard_without_signals_works_on_another_thread():
    def train():
        with PreemptionGuard(saved.append, signals=(), exit_code=None) as guard:
            guard.request()
            return guard.step(7)

    saved = []
    assert on_new_thread(train) and saved == [7]


def test_a_suffix_that_a_library_adds_belongs_in_the_path(tmp_path):
    def save(path):
        with atomic_write(path) as staging:
            Path(staging).with_suffix(".npy").write_text("new")

    with pytest.raises(FileNotFoundError, match="include that suffix in the path"):
        save(tmp_path / "weights")
    save(tmp_path / "weights.npy")
    assert (tmp_path / "weights.npy").read_text() == "new"


def test_a_checkpoint_of_several_files_can_be_a_directory(tmp_path):
    def save(file):
        file.write_text("graph")
        Path(f"{file}.data").write_text("weights")

    with pytest.raises(OSError, match="make the staging path a directory"):
        with atomic_write(tmp_path / "model") as staging:
            save(staging)
    with atomic_write(tmp_path / "model") as staging:
        staging.mkdir()
        save(staging / "graph")
    assert sorted(os.listdir(tmp_path / "model")) == ["graph", "graph.data"]


def test_a_path_in_the_home_folder_works_once_it_is_expanded(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(ValueError, match="expanduser"):
        write_dirpath("~/out")
    write_dirpath(os.path.expanduser("~/out"))
    assert (tmp_path / "out").is_dir()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_worker_can_write_once_the_link_at_its_scratch_directory_is_removed(tmp_path):
    with pytest.raises(ValueError, match="pass is_chief=False"):
        Worker(index=1)
    worker = Worker(index=1, is_chief=False)
    (link := tmp_path / "workertemp_1").symlink_to(tmp_path)
    with pytest.raises(FileExistsError, match="remove the link"):
        write_dirpath(tmp_path, worker)
    link.unlink()
    assert write_dirpath(tmp_path, worker).is_dir()
