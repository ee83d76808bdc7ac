"""`atomic_write` with an agreement."""

import contextlib
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
from support import run, tree
from support.jobs import Team

from hotscope.distributed import Worker, _rounds, _syscalls, atomic_write
from hotscope.preemption import PreemptionGuard

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="cannot replace a directory")


@pytest.fixture(autouse=True)
def with_an_old_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("ckpt")
    Path("ckpt/7").write_text("old")


def is_untouched():
    return (os.listdir(), list(tree(".").values())) == (["ckpt"], ["old"])


def save(worker, agree, path="ckpt", fail=lambda place: None):
    fail("before")
    with atomic_write(Path(path), worker, agree=agree) as staging:
        (staging / str(worker.index)).write_text("new")
        fail("in the body")
    fail("after")


def test_each_adds_and_syncs_its_files_and_none_returns_before_the_commit(monkeypatch):
    synced, sync = set(), _syscalls.sync

    def spy(path):
        synced.add((threading.get_ident(), os.path.basename(path)))
        sync(path)

    def work(worker, agree):
        save(worker, agree)
        assert sorted(os.listdir("ckpt")) == ["0", "1", "2"]
        assert (threading.get_ident(), str(worker.index)) in synced

    monkeypatch.setattr(_syscalls, "sync", spy)
    assert (Team().run(work), os.listdir()) == ([None] * 3, ["ckpt"])


def test_the_chief_may_have_any_role():
    def work(worker, agree):
        index = max(worker.index - 1, 0)
        save(Worker("chief") if worker.is_chief else Worker("worker", index, None, 3, False), agree)

    assert (Team().run(work), sorted(os.listdir("ckpt"))) == ([None] * 3, ["0", "1"])


def failing(worker, culprit, where):
    def fail(place):
        if (worker.rank, place) == (culprit, where):
            raise KeyError(place)

    return fail


@pytest.mark.parametrize("culprit", [0, 2])
def test_if_one_fails_all_raise_and_can_try_again(culprit):
    team = Team()
    errors = team.run(lambda w, agree: save(w, agree, fail=failing(w, culprit, "in the body")))
    assert isinstance(errors.pop(culprit), KeyError) and is_untouched()
    assert [str(error) for error in errors] == ["another worker failed to write 'ckpt'"] * 2
    assert team.run(save) == [None] * 3


def test_all_raise_if_the_chief_cannot_begin_or_commit():
    def write_nothing(worker, agree):
        with atomic_write("ckpt", worker, agree=agree):
            pass

    for work, error in [
        (write_nothing, FileNotFoundError),
        (lambda w, agree: save(w, agree, "ckpt/7"), NotADirectoryError),
        (lambda w, agree: save(w, agree, "ckpt" if w.rank else ".."), ValueError),
    ]:
        assert list(map(type, Team().run(work))) == [error, RuntimeError, RuntimeError]
        assert is_untouched()


@pytest.mark.parametrize(("chiefs", "word"), [((), "none"), ((0, 2), "several")])
def test_without_exactly_one_chief_all_raise_before_the_body(chiefs, word):
    def work(worker, agree):
        with atomic_write("ckpt", Worker(is_chief=worker.rank in chiefs), agree=agree):
            pytest.fail("the body ran")

    errors = Team().run(work)
    assert all(type(e) is ValueError and f"there are {word}" in str(e) for e in errors)
    assert is_untouched()


def test_workers_that_do_not_share_storage_are_refused_before_the_body(tmp_path_factory):
    own_disk = tmp_path_factory.mktemp("own") / "ckpt"
    shutil.copytree("ckpt", own_disk)

    def work(worker, agree):
        with atomic_write(own_disk if worker.rank == 1 else "ckpt", worker, agree=agree):
            pytest.fail("the body ran")

    errors = Team().run(work)
    assert list(map(type, errors)) == [RuntimeError, OSError, RuntimeError]
    assert "storage that they share" in str(errors[1]) and is_untouched()


@pytest.mark.parametrize("where", ["before", "in the body", "after"])
@pytest.mark.parametrize("culprit", [0, 1])
def test_a_failure_anywhere_in_a_guards_save_reaches_all_at_once(monkeypatch, culprit, where):
    def work(worker, agree):
        def guarded_save(step):
            save(worker, agree, fail=failing(worker, culprit, where))

        with PreemptionGuard(guarded_save, agree=agree, signals=()) as guard:
            guard.request()
            guard.step(0)

    monkeypatch.setattr(_rounds, "FAILURE_WAIT_SECONDS", 60)
    errors = Team().run(work)
    assert isinstance(errors.pop(culprit), KeyError)
    assert all("another worker failed" in str(error) for error in errors)
    assert is_untouched() == (where != "after")


def test_workers_that_are_out_of_step_all_raise():
    def work(worker, agree):
        with PreemptionGuard(print, agree=agree, signals=()) as guard:
            guard.step(0) if worker.rank else save(worker, agree)

    assert all("out of step" in str(error) for error in Team().run(work))
    assert is_untouched()


def test_a_save_that_catches_anothers_failure_does_not_hang():
    def work(worker, agree):
        def guarded_save(step):
            with contextlib.suppress(RuntimeError):
                save(worker, agree, fail=failing(worker, 1, "before"))

        with PreemptionGuard(guarded_save, agree=agree, signals=()) as guard:
            guard.request()
            guard.step(0)

    assert list(map(type, Team().run(work))) == [RuntimeError, KeyError, RuntimeError]


def test_a_worker_that_failed_waits_only_once_for_those_that_are_stuck(monkeypatch):
    release, rounds = threading.Event(), []

    def agree(numbers):
        rounds.append(numbers)
        return release.wait(60) if numbers[2] else numbers

    def guarded_save(step):
        save(Worker(), agree, fail=failing(Worker(), 0, "in the body"))

    monkeypatch.setattr(_rounds, "FAILURE_WAIT_SECONDS", 0.05)
    with pytest.raises(KeyError), PreemptionGuard(guarded_save, agree=agree, signals=()) as guard:
        guard.request()
        guard.step(0)
    release.set()
    # It cannot know how many rounds the others have taken since.
    with pytest.raises(RuntimeError, match="earlier failure"):
        save(Worker(), agree)
    assert [numbers[2] for numbers in rounds] == [0, 0, 0, 1] and is_untouched()


def test_agree_must_be_an_agreement_or_off():
    with pytest.raises(TypeError, match="agree must be"):
        atomic_write("ckpt", agree=True)
    with atomic_write("file", agree=False) as staging:
        Path(staging).write_text("alone")
    assert Path("file").read_text() == "alone"


@pytest.fixture
def views(tmp_path):
    """Two views of one folder, each of which remembers failed look-ups, as NFS does."""
    if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs bindfs")
    (tmp_path / "server").mkdir()
    with contextlib.ExitStack() as mounted:
        for view in (views := [tmp_path / "a", tmp_path / "b"]):
            view.mkdir()
            run(
                "bindfs", "--no-allow-other", "-o", "negative_timeout=60", tmp_path / "server", view
            )
            mounted.callback(run, "fusermount", "-u", view)
        yield views


def test_a_shared_save_into_a_new_folder_succeeds_where_failed_look_ups_are_cached(views):
    def work(worker, agree):
        with atomic_write(views[worker.rank] / "runs/1/ckpt", worker, agree=agree) as staging:
            (staging / str(worker.rank)).write_text("new")

    assert not (views[1] / "runs").exists()
    assert Team(2).run(work) == [None, None]
    assert sorted(os.listdir(Path(views[0], "runs/1/ckpt"))) == ["0", "1"]
