"""`atomic_write` when the body leaves a file open, or cannot close it."""

import bz2
import contextlib
import errno
import gc
import gzip
import io
import lzma
import mmap
import os
import sys
import tarfile
import zipfile

import pytest
from support import run_python
from support.jobs import Team, in_a_mount_namespace, refused

from hotscope.distributed import atomic_write

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="cannot rename what is open")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
each_archive = pytest.mark.parametrize(
    "opener",
    [
        gzip.open,
        bz2.open,
        lzma.open,
        zipfile.ZipFile,
        lambda file, _: tarfile.open(fileobj=file, mode="w|gz"),  # noqa: SIM115
    ],
)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ckpt").write_text("old")
    return tmp_path / "ckpt"


@posix_only
@pytest.mark.parametrize(("mode", "tail"), [("w", "tail"), ("wb", b"tail"), ("a+b", b"tail")])
def test_an_open_file_is_refused_until_it_is_closed_inside_the_block(path, mode, tail):
    with contextlib.ExitStack() as later, refused(path, "still open.*Close it inside") as staging:
        later.enter_context(open(staging, mode)).write(tail)
    with atomic_write(path) as staging, open(staging, mode) as file:
        file.write(tail)
    assert path.read_text() == "tail"


@posix_only
def test_one_workers_open_file_fails_a_shared_save(tmp_path):
    def work(worker, agree):
        with atomic_write(tmp_path / "ckpt", worker, agree=agree) as staging:
            (staging / str(worker.rank)).write_text("head")
            if worker.rank:
                later.enter_context((staging / "more").open("w"))

    with contextlib.ExitStack() as later:
        assert "still open" in str(Team(2).run(work)[1])
    assert os.listdir(tmp_path) == []


@posix_only
@pytest.mark.filterwarnings("ignore")
def test_a_file_that_only_a_reference_cycle_holds_is_refused(path):
    """The collector would close the raw file first, and so lose what is buffered."""
    gc.collect()
    with refused(path, "still open") as staging:
        cycle = [open(staging, "wb")]  # noqa: SIM115
        cycle.append(cycle)
        del cycle
    gc.collect()


@linux_only
def test_a_memory_map_that_is_left_open_commits_but_hides_no_open_file(path):
    def mapped(file):
        file.truncate(3)
        later.enter_context(mmap.mmap(file.fileno(), 3))[:] = b"new"

    with contextlib.ExitStack() as later:
        with refused(path, "still open") as staging:
            mapped(later.enter_context(open(staging, "w+b")))
        with atomic_write(path) as staging, open(staging, "w+b") as file:
            mapped(file)
        assert path.read_text() == "new"


def test_a_memory_map_that_is_closed_inside_the_block_commits(path):
    with atomic_write(path) as staging, open(staging, "w+b") as file:
        file.truncate(3)
        with mmap.mmap(file.fileno(), 3) as mapped:
            mapped[:] = b"new"
    assert path.read_text() == "new"


@posix_only
def test_readers_and_other_files_are_left_alone(path):
    with contextlib.ExitStack() as later:
        with atomic_write(path) as staging:
            staging.write_bytes(gzip.compress(b"new"))
            later.enter_context(open(staging))
            later.enter_context(gzip.open(staging))
            later.enter_context(open(path.with_name("log"), "w")).write("buffered")
            later.enter_context(gzip.open(path.with_name("log.gz"), "w"))
            later.enter_context(zipfile.ZipFile(io.BytesIO(), "w"))
        assert gzip.decompress(path.read_bytes()) == b"new"
        assert path.with_name("log").read_text() == ""


@each_archive
def test_an_open_archive_is_refused_even_over_a_closed_file(path, opener):
    with refused(path, "archive.*still open.*Close it inside") as staging:
        with open(staging, "wb") as file:
            archive = opener(file, "w")
    with pytest.raises(ValueError, match="closed file"):
        archive.close()
    with atomic_write(path) as staging, open(staging, "wb") as file, opener(file, "w"):
        pass
    assert path.read_bytes() != b"old"


@each_archive
@pytest.mark.filterwarnings("ignore")
def test_an_archive_whose_finalizer_cannot_end_it_is_refused(path, opener):
    def save(staging):
        with open(staging, "wb") as file:
            file.write(b"head")
            archive = opener(file, "w")  # noqa: F841

    with refused(path, "archive.*failed with ValueError.*Close it inside") as staging:
        save(staging)
    with atomic_write(path) as staging:
        save(staging)
        with open(staging, "wb") as file, opener(file, "w"):  # A second attempt counts.
            pass


@posix_only
def test_a_file_that_reaches_the_size_limit_is_refused_until_that_is_raised(path):
    code = """
        import pickle, resource, sys
        from hotscope.distributed import atomic_write

        for limit in (1024, 4096):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 4096))
            try:
                with atomic_write("ckpt") as staging:
                    pickle.dump("x" * 2000, open(staging, "wb"))
                print(len(pickle.load(open("ckpt", "rb"))))
            except OSError as error:
                print(error.errno, open("ckpt").read())
    """
    assert run_python(code, "-B", cwd=path.parent).stdout == f"{errno.EFBIG} old\n2000\n"


FLUSH_ON_A_FULL_DISK = """
import errno, json, os, subprocess, sys
from pathlib import Path
from hotscope.distributed import atomic_write

sys.unraisablehook = lambda _: None
os.mkdir("disk")
subprocess.check_call("mount -t tmpfs -o size=64k tmpfs disk".split())
path, outcomes = Path("disk/ckpt"), set()
for size in range(5000, 8000, 50):
    path.write_text('"old"')
    data = ["sixsix"] * size
    try:
        with atomic_write(path) as staging:
            json.dump(data, open(staging, "w"))
    except OSError as error:
        assert error.errno == errno.ENOSPC
        data = "old"
    assert json.loads(path.read_text()) == data
    outcomes.add(data == "old")
print(len(outcomes))
"""


def test_a_last_flush_that_fails_on_a_full_disk_leaves_the_old_checkpoint(tmp_path):
    assert in_a_mount_namespace(FLUSH_ON_A_FULL_DISK, tmp_path) == "2\n"


FREEING_SPACE = """
import os, subprocess, pytest
from pathlib import Path
from hotscope.distributed import atomic_write

def save():
    with atomic_write(path) as staging:
        staging.write_bytes(bytes(half))

os.mkdir("disk")
half = 4 * os.sysconf("SC_PAGE_SIZE")
subprocess.check_call(f"mount -t tmpfs -o size={2 * half} tmpfs disk".split())
path, log = Path("disk/ckpt"), Path("disk/log")
log.write_bytes(bytes(half))
with pytest.raises(OSError, match="Free some space and save again"):
    save()
log.unlink()
save()
print(os.listdir("disk"), path.stat().st_size == half)
"""


def test_a_save_that_fills_the_disk_is_refused_until_space_is_freed(tmp_path):
    assert in_a_mount_namespace(FREEING_SPACE, tmp_path) == "['ckpt'] True\n"
