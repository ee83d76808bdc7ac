import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import not_under_wine, tree

from hotscope.distributed import (
    Worker,
    atomic_write,
    current_worker,
    remove_temp_dir_with_filepath,
    remove_temp_dirpath,
    write_dirpath,
    write_filepath,
)

CHIEF = Worker(world_size=2)
ONE = Worker("worker", 1, 1, 2, False)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def begin(*args, **options):
    atomic_write(*args, **options).__enter__()


def strategy(role, index, is_chief, multi_worker=True):
    extended = SimpleNamespace(
        _task_type=role,
        _task_id=index,
        should_checkpoint=is_chief,
        _in_multi_worker_mode=lambda: multi_worker,
    )
    return SimpleNamespace(extended=extended)


@pytest.mark.parametrize(
    ("who", "expected"),
    [
        (None, "out"),
        (CHIEF, "out"),
        (ONE, "out/workertemp_1"),
        (Worker("ps", 1, None, 2, False), "out/workertemp_ps_1"),
        (strategy("chief", 0, True), "out"),
        (strategy("worker", 0, False), "out/workertemp_0"),
        (strategy("evaluator", 0, True, multi_worker=False), "out/workertemp_evaluator_0"),
        (strategy(None, None, False, multi_worker=False), "out"),
    ],
)
@pytest.mark.parametrize("kind", [str, Path])
def test_only_the_chief_writes_at_the_path_itself(who, expected, kind, monkeypatch):
    if who is not None:  # which then counts for more than the launcher
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
    assert write_dirpath(kind("out"), who) == kind(os.path.normpath(expected))
    assert os.path.isdir(expected)
    assert Path(write_filepath(kind("out/f.pt"), who)) == Path(expected, "f.pt")


@pytest.mark.parametrize(
    "given",
    [
        "out",
        "out/",
        "out//",
        "out/.",
        "real/../out",
        "my out",
        "Ausgabe/\u51fa\u529b",
        "link/out",
        "link/../out",
        "",
        ".",
    ],
)
def test_either_path_may_be_given_again_and_removal_repeated(given):
    os.makedirs("real/inner")
    os.symlink("real/inner", "link")
    scratch = write_dirpath(given, ONE)
    assert os.path.samefile(scratch, os.path.join(write_dirpath(given, CHIEF), "workertemp_1"))
    Path(given, "chief's").write_text("kept")
    for again in (given, scratch, scratch + "/", scratch + "/."):
        assert write_dirpath(again, ONE) == scratch
        Path(scratch, "part").write_text("x")
        for _ in range(2):
            remove_temp_dirpath(again, ONE)
            assert not os.path.exists(scratch)
    assert Path(given, "chief's").read_text() == "kept"


@pytest.mark.parametrize("given", ["model.pt", "out/model.pt", "out/model/"])
def test_a_file_goes_into_the_scratch_directory_beside_it(given):
    assert write_filepath(given, CHIEF) == given
    file = write_filepath(given, ONE)
    assert Path(file) == Path(given).parent / "workertemp_1" / Path(given).name
    for again in (given, file):
        Path(write_filepath(again, ONE)).write_text("x")
        remove_temp_dir_with_filepath(again, ONE)
        assert not Path(file).parent.exists()


def test_removal_touches_only_this_workers_scratch_directory():
    for name in ("my_workertemp_1", "workertemp_11", "workertemp_0", "workertemp_ps_1"):
        os.makedirs(f"out/{name}")
        Path("out", name, "data").write_text("x")
    Path("workertemp_1").write_text("a file")
    before = tree(".")
    for given in ("out", "out/my_workertemp_1", "out/workertemp_11", "", "missing/deeper"):
        remove_temp_dirpath(given, ONE)
    remove_temp_dirpath("out/workertemp_0", CHIEF)
    assert tree(".") == before
    assert not os.path.exists("missing")


@not_under_wine
def test_links_are_not_followed():
    os.mkdir("data")
    Path("data/precious").write_text("x")
    os.symlink("../data", os.path.join(write_dirpath("", ONE), "link"))
    remove_temp_dirpath("", ONE)
    os.symlink("data", "workertemp_1")
    remove_temp_dirpath("workertemp_1/", ONE)
    with pytest.raises(FileExistsError, match="link"):
        write_dirpath("", ONE)
    assert Path("workertemp_1/precious").read_text() == "x"


@pytest.mark.parametrize(
    "use",
    [write_dirpath, write_filepath, remove_temp_dirpath, lambda *args: begin(*args, agree=False)],
)
@pytest.mark.parametrize(
    ("path", "error", "complaint"),
    [
        ("gs://bucket/out", ImportError, r"hotscope\[fsspec\]"),
        (Path("gs://bucket/out"), ValueError, "URL"),
        (" gs://bucket/out", ValueError, "URL"),
        ("here/gs:/bucket/out", ValueError, "URL"),
        ("~/out", ValueError, "expanduser"),
        (b"out", TypeError, "path"),
    ],
)
def test_a_url_is_never_a_local_folder(monkeypatch, use, path, error, complaint):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    with pytest.raises(error, match=complaint):
        use(path, ONE)
    assert os.listdir() == []


def test_what_is_no_strategy_is_refused():
    with pytest.raises(TypeError, match="strategy"):
        write_dirpath("out", 1)


LAUNCHED = [
    {"RANK": "0", "WORLD_SIZE": "2"},
    {"RANK": "1", "WORLD_SIZE": "2"},
    {"PMIX_RANK": "0"},  # which does not say whether there are others
    {"TF_CONFIG": '{"task": {"type": "evaluator"}}'},
]


@pytest.fixture(params=LAUNCHED, ids=lambda variables: ",".join(variables.values())[:9])
def launched(request, monkeypatch):
    for name, value in request.param.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    "use",
    [write_dirpath, write_filepath, remove_temp_dirpath, remove_temp_dir_with_filepath, begin],
)
def test_in_a_job_of_several_the_writer_must_be_named(launched, use):
    with pytest.raises(ValueError, match=r"current_worker\(\).*Worker\(\)"):
        use("out/ckpt")
    assert os.listdir() == []


def test_a_worker_of_several_must_say_whether_the_chiefs_copy_is_whole(launched):
    with pytest.raises(ValueError, match=r"agree=False.*Worker\(\)"):
        begin("out/ckpt", current_worker())
    assert os.listdir() == []


def test_each_remedy_for_an_unnamed_writer_works(launched):
    worker = current_worker()
    with atomic_write(Path("own"), strategy=Worker()) as own:
        own.write_text("own")
    with atomic_write(Path("common"), worker, agree=False) as common:
        common.write_text("common")
    assert sorted(tree(".").values()) == ["common"] * worker.is_chief + ["own"]
    assert (write_filepath("common", worker) == "common") is worker.is_chief
