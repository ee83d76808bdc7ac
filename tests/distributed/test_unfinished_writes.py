"""`atomic_write` when the body leaves a file open, or a thread running."""

import bz2
import contextlib
import gzip
import lzma
import mmap
import os
import shutil
import sys
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run
from support.jobs import Team

from hotscope.distributed import atomic_write

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="cannot rename what is open")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ckpt").write_text("old")
    return tmp_path / "ckpt"


@posix_only
@pytest.mark.parametrize(("mode", "tail"), [("w", "tail"), ("wb", b"tail"), ("a+b", b"tail")])
def test_an_open_file_is_committed_with_its_buffered_tail_and_a_warning(path, mode, tail, caplog):
    with contextlib.ExitStack() as later:
        with atomic_write(path) as staging:
            later.enter_context(open(staging, mode)).write(tail)
        assert path.read_text() == "tail" and f"{staging} is still open" in caplog.text


@posix_only
def test_each_worker_of_a_shared_save_has_its_open_file_flushed(tmp_path):
    def work(worker, agree):
        with contextlib.ExitStack() as later:
            with atomic_write(tmp_path / "ckpt", worker, agree=agree) as staging:
                later.enter_context(open(staging / str(worker.rank), "w")).write("tail")
            assert [file.read_text() for file in (tmp_path / "ckpt").iterdir()] == ["tail"] * 2

    assert Team(2).run(work) == [None, None]


@posix_only
def test_a_memory_map_that_is_left_open_commits(path):
    with atomic_write(path) as staging, open(staging, "w+b") as file:
        file.truncate(3)
        view = mmap.mmap(file.fileno(), 3)
        view[:] = b"new"
    with view:
        assert path.read_text() == "new"


@posix_only
def test_readers_and_other_files_are_left_alone(path, caplog):
    with contextlib.ExitStack() as later:
        with atomic_write(path) as staging:
            staging.write_text("new")
            later.enter_context(open(staging))
            later.enter_context(open(path.with_name("log"), "w")).write("buffered")
        assert (path.read_text(), path.with_name("log").read_text(), caplog.text) == ("new", "", "")


@posix_only
@pytest.mark.parametrize(
    "opener",
    [gzip.open, bz2.open, lzma.open, zipfile.ZipFile, lambda f, _: tarfile.open(str(f), "w|gz")],  # noqa: SIM115
)
def test_an_open_archive_is_refused_until_it_is_closed_inside_the_block(path, opener):
    with contextlib.ExitStack() as later:
        with (
            pytest.raises(OSError, match="Close it inside") as raised,
            atomic_write(path) as staging,
        ):
            later.enter_context(opener(staging, "w"))
    assert staging.name in str(raised.value) and path.read_text() == "old"
    with atomic_write(path) as staging, opener(staging, "w"):
        pass
    assert path.read_bytes() != b"old"


def test_idle_pools_unrelated_threads_and_earlier_saves_are_not_waited_for(path):
    release = threading.Event()
    earlier = threading.Thread(target=release.wait, args=(60,), name="async_save")
    unrelated = threading.Thread(target=release.wait, args=(60,))
    earlier.start()
    with ThreadPoolExecutor(1) as pool:
        with atomic_write(path) as staging:
            unrelated.start()
            pool.submit(staging.write_text, "new").result()
        assert (path.read_text(), earlier.is_alive(), unrelated.is_alive()) == ("new", True, True)
    release.set()


def test_a_saves_own_thread_may_end_the_block(path):
    def save():
        ready.wait()
        time.sleep(0.01)
        staging.write_text("new")
        block.close()

    block, ready = contextlib.ExitStack(), threading.Event()
    staging = block.enter_context(atomic_write(path))
    saver = threading.Thread(target=save, name="async_save", daemon=True)
    saver.start()
    finalizer = threading.Thread(target=saver.join, name="save_finalize", daemon=True)
    finalizer.start(), ready.set(), finalizer.join(30)
    assert path.read_text() == "new"


def in_a_mount_namespace(code, folder):
    if not shutil.which("unshare") or run("unshare", "-rm", "true", check=False).returncode:
        pytest.skip("needs a mount namespace")
    return run("unshare", "-rm", sys.executable, "-c", code, cwd=folder).stdout


FLUSH_ON_A_FULL_DISK = """
import errno, json, os, subprocess, sys
from pathlib import Path
from hotscope.distributed import atomic_write

sys.unraisablehook = lambda _: None
os.mkdir("disk")
subprocess.check_call("mount -t tmpfs -o size=64k tmpfs disk".split())
path, outcomes = Path("disk/ckpt"), set()
for keep in (False, True):
    for size in range(5000, 8000, 50):
        path.write_text('"old"')
        data, files = ["sixsix"] * size, []
        try:
            with atomic_write(path) as staging:
                files.append(open(staging, "w"))
                json.dump(data, files[0])
                keep or files.clear()
        except OSError as error:
            assert error.errno == errno.ENOSPC
            data = "old"
        assert json.loads(path.read_text()) == data
        outcomes.add((keep, data == "old"))
        files.clear()
print(len(outcomes))
"""


def test_a_last_flush_that_fails_on_a_full_disk_leaves_the_old_checkpoint(tmp_path):
    assert in_a_mount_namespace(FLUSH_ON_A_FULL_DISK, tmp_path) == "4\n"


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
