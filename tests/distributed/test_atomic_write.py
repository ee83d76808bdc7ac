import ctypes
import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import run, run_python, tree
from support.jobs import in_a_mount_namespace

import hotscope
from hotscope._core import core
from hotscope.distributed import Worker, _syscalls, atomic_write

IS_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(
    IS_WINDOWS, reason="needs links, fork or an exchange of directories"
)

ONE = Worker("worker", 1, 1, 2, False)
each_kind = pytest.mark.parametrize("kind", ["file", pytest.param("directory", marks=posix_only)])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(path, kind, text):
    if kind == "directory":
        os.makedirs(Path(path, "inner"))
        path = Path(path, "inner", "part")
    Path(path).write_text(text)


def write(path, kind, text, worker=None):
    with atomic_write(path, worker, agree=False) as staging:
        fill(staging, kind, text)


def contents():
    return list(tree(".").values())


@each_kind
@pytest.mark.parametrize(
    "path",
    [
        "ckpt.tar.gz",
        "new/ckpt",
        "ckpt/",
        "real/../ckpt",
        "my ckpt",
        "\u51fa\u529b",
        *["link/ckpt", "link/../ckpt", "x" * 250 + ".pt"] * (not IS_WINDOWS),
    ],
    ids=lambda path: ascii(path[-20:]),
)
def test_the_chiefs_write_replaces_the_old_one_at_the_end(path, kind):
    os.makedirs("real/inner")
    if not IS_WINDOWS:
        os.symlink("real/inner", "link")
    write(path, kind, "old")
    with atomic_write(Path(path)) as staging:
        assert staging.parent.samefile(Path(path).parent)
        assert staging.suffix == Path(path).suffix or not Path(path).suffix
        assert not staging.exists()
        fill(staging, kind, "new")
        inode = staging.stat().st_ino
        assert sorted(contents()) == ["", "new", "old"]
    assert contents() == ["new"]
    assert Path(path).stat().st_ino == inode, "it was moved, not copied"


@each_kind
def test_a_slow_workers_staging_is_left_alone_and_then_discarded(kind):
    with atomic_write("ckpt", ONE, agree=False) as slow:
        fill(slow, kind, "worker's")
        write("ckpt", kind, "chief's")
        write("ckpt", kind, "chief's")
        assert "worker's" in contents()
    with atomic_write("ckpt", ONE, agree=False):
        pass
    assert (os.listdir(), contents()) == (["ckpt"], ["chief's"])


@each_kind
@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda staging, kind: (fill(staging, kind, "half"), 1 / 0), ZeroDivisionError),
        (lambda staging, kind: (fill(staging, kind, "half"), sys.exit()), SystemExit),
        (lambda staging, kind: None, FileNotFoundError),
        (lambda staging, kind: fill(staging, kind, ""), FileNotFoundError),
        (lambda staging, kind: os.mkdir(staging), FileNotFoundError),
        (lambda staging, kind: fill(staging + ".npz", kind, "misplaced"), FileNotFoundError),
    ],
    ids=["raises", "exits", "nothing", "empty", "empty directory", "added a suffix"],
)
def test_a_failed_write_leaves_the_old_one(kind, body, error):
    write("ckpt", kind, "old")
    with pytest.raises(error), atomic_write("ckpt") as staging:
        body(staging, kind)
    assert (os.listdir(), contents()) == (["ckpt"], ["old"])


@pytest.mark.parametrize("path", ["", ".", "..", "/", "out/.."])
def test_a_path_without_a_name_is_refused(path):
    with pytest.raises(ValueError, match="does not end in the name"), atomic_write(path):
        pytest.fail("the body ran")


def test_a_companion_file_is_not_silently_lost():
    write("model.onnx", "file", "old")
    with (
        pytest.raises(OSError, match="beside the staging path"),
        atomic_write("model.onnx") as staging,
    ):
        fill(staging, "file", "graph")
        fill(staging + ".data", "file", "weights")
    assert contents() == ["old"]


@posix_only
def test_a_writer_that_was_swept_does_not_commit_the_rest(monkeypatch):
    monkeypatch.setattr(_syscalls, "try_lock", lambda descriptor: True)  # locks of each node's own
    write("ckpt", "directory", "old")
    with pytest.raises(OSError, match="another job removed"), atomic_write("ckpt") as staging:
        fill(staging, "directory", "first shard")
        write("other", "file", "other job's")
        fill(staging, "directory", "second shard")
    assert sorted(contents()) == ["old", "other job's"]


@posix_only
def test_a_child_that_is_forked_in_the_body_leaves_the_write_alone():
    run_python("""
        import os, sys
        from hotscope.distributed import atomic_write
        with atomic_write("ckpt") as staging:
            open(staging, "w").write("first, ")
            if os.fork() == 0:
                sys.exit()
            os.wait()
            open(staging, "a").write("second")
    """)
    assert contents() == ["first, second"]


@posix_only
def test_a_special_file_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="neither a file nor"), atomic_write("pipe"):
        pytest.fail("the body ran")


def test_a_second_writer_of_one_path_leaves_the_first_whole():
    with atomic_write("ckpt") as staging:
        fill(staging, "directory", "first shard")
        code = "import hotscope.distributed as d\nwith d.atomic_write('ckpt'): exit()"
        run_python(code)
        Path(staging, "second").write_text("second shard")
    assert sorted(contents()) == ["first shard", "second shard"]


def test_a_directory_takes_a_new_name_or_replaces_an_empty_one():
    os.mkdir("empty")
    for name in ("empty", "new"):
        write(name, "directory", name)
    assert sorted(os.listdir()) == sorted(contents()) == ["empty", "new"]


@pytest.mark.skipif(sys.platform != "linux", reason="makes a system call of Linux")
@pytest.mark.skipif(hotscope.backend == "pure", reason="the number comes from a C header")
def test_a_libc_without_renameat2_still_exchanges(monkeypatch):
    libc = SimpleNamespace(syscall=ctypes.CDLL(None, use_errno=True).syscall)
    monkeypatch.setattr(ctypes, "CDLL", lambda *args, **options: libc)
    for text in ("old", "new"):
        write("ckpt", "directory", text)
    assert contents() == ["new"]


def test_a_system_without_an_exchange_refuses_to_replace_a_directory_before_the_body(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda *args, **options: SimpleNamespace())
    monkeypatch.setattr(core, "number_of_renameat2", lambda: None)
    write("ckpt", "directory", "old")
    with pytest.raises(OSError, match="under a new name"), atomic_write("ckpt"):
        pytest.fail("the body ran")
    assert (os.listdir(), contents()) == (["ckpt"], ["old"])


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOENT])
def test_a_file_that_cannot_be_synced_is_not_committed(monkeypatch, code):
    def failing(descriptor):
        raise OSError(code, "the sync failed")

    write("ckpt", "file", "old")
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(OSError, match="the sync failed"):
        write("ckpt", "file", "new")
    assert contents() == ["old"]


def test_a_mount_without_rename_is_refused_before_the_body(monkeypatch):
    def unsupported(a, b):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "replace", unsupported)
    with pytest.raises(OSError, match=r"cannot rename.*its URL"), atomic_write("ckpt"):
        pytest.fail("the body ran")
    assert os.listdir() == []


def test_a_file_system_without_exchange_refuses_before_the_body(monkeypatch):
    def unsupported(a, b):
        raise OSError(errno.EINVAL, "Invalid argument")

    if not IS_WINDOWS:
        monkeypatch.setattr(_syscalls, "exchange", unsupported)
    os.mkdir("ckpt")
    write("ckpt", "directory", "old")
    with pytest.raises(OSError, match="under a new name"), atomic_write("ckpt"):
        pytest.fail("the body ran")
    assert (os.listdir(), contents()) == (["ckpt"], ["old"])
    write("newer", "directory", "new")
    assert sorted(contents()) == ["new", "old"]


@each_kind
@posix_only
def test_a_link_is_replaced_and_its_target_kept(kind):
    write("step-1", kind, "old")
    os.symlink("step-1", "latest")
    write("latest", kind, "new")
    assert (sorted(os.listdir()), sorted(contents())) == (["latest", "step-1"], ["new", "old"])


@posix_only
def test_permissions_and_the_folder_stay_what_they_were():
    write("ckpt", "file", "old")
    os.chmod("ckpt", 0o600)
    os.mkdir("elsewhere")
    with atomic_write("ckpt") as staging:
        os.chdir("elsewhere")
        fill(staging, "file", "new")
    assert (Path("../ckpt").read_text(), os.stat("../ckpt").st_mode & 0o777) == ("new", 0o600)


def test_data_is_synced_before_it_is_in_place_and_the_name_after(monkeypatch):
    synced, sync = [], _syscalls.sync

    def spy(path):
        synced.append((os.path.basename(path)[-5:], os.path.exists("check")))
        sync(path)

    monkeypatch.setattr(_syscalls, "sync", spy)
    write("check", "directory", "new")
    assert synced == [("part", False), ("inner", False), ("check", False), (os.getcwd()[-5:], True)]


def test_each_worker_sweeps_only_its_own_dead_leftovers():
    die = """
        import os
        from hotscope.distributed import Worker, atomic_write
        worker = Worker("worker", 1, 1, 2, False)
        with atomic_write("a", Worker()) as chief, atomic_write("a", worker, agree=False) as one:
            open(chief, "w").write("chief's")
            open(one, "w").write("worker's")
            os._exit(0)
    """
    run_python(die)
    Path(".workertemp_0.notes").write_text("user's")
    with atomic_write("b") as live:
        fill(live, "file", "live")
        write("c", "file", "done")
        assert sorted(filter(None, contents())) == ["done", "live", "user's", "worker's"]
    write("d", "file", "discarded", ONE)
    assert sorted(os.listdir()) == [".workertemp_0.notes", "b", "c"]


KILLS = """
import itertools, os, random, shutil, signal, sys, time
from pathlib import Path
from hotscope.distributed import atomic_write

def files(root):
    return [root] if sys.argv[1] == "file" else [root / name for name in "abc"]

def write(version):
    with atomic_write(Path("ckpt")) as staging:
        for file in files(staging):
            file.parent.mkdir(exist_ok=True)
            with open(file, "w") as stream:
                stream.writelines([f"{version}\\n"] * 5000)

random.seed(0)
started = time.perf_counter()
write("first")
duration, versions, interrupted = time.perf_counter() - started, set(), 0
for round in range(200):
    if (child := os.fork()) == 0:
        for count in itertools.count():
            write(f"{round}.{count}")
    time.sleep(random.uniform(0, 4 * duration))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    lines = [line for file in files(Path("ckpt")) for line in file.read_text().splitlines()]
    assert lines == lines[:1] * 5000 * len(files(Path())), round
    versions.add(lines[0])
    interrupted += len(os.listdir()) > 1
write("last")
assert os.listdir() == ["ckpt"]
print(len(versions), interrupted)
"""


@each_kind
@pytest.mark.slow
@posix_only
def test_200_kills_at_random_moments_leave_a_whole_checkpoint(kind):
    versions, interrupted = map(int, run(sys.executable, "-c", KILLS, kind).stdout.split())
    assert versions > 10
    assert interrupted > 10


ON_A_SMALL_DISK = """
import errno, os, subprocess, pytest
from pathlib import Path
from hotscope.distributed import atomic_write

subprocess.check_call("mount -t tmpfs -o size=64k tmpfs disk".split())
path = Path("disk/ckpt")
path.write_text("old")
with pytest.raises(OSError, match="No space left"), atomic_write(path) as staging:
    staging.write_bytes(bytes(100_000))
subprocess.check_call("mount -o remount,ro,bind disk".split())
with pytest.raises(OSError, match=r"cannot write here .Read-only.*disk/ckpt"), atomic_write(path):
    pytest.fail("the body ran")
assert (os.listdir("disk"), path.read_text()) == (["ckpt"], "old")
"""


def test_a_full_disk_and_a_read_only_one_leave_the_old_checkpoint(tmp_path):
    os.mkdir("disk")
    in_a_mount_namespace(ON_A_SMALL_DISK, tmp_path)
