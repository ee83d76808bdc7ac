"""What a save does with the old directory's other entries, and when it cannot take its place."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import run_python, tree
from support.faults import Fault
from support.jobs import in_a_mount_namespace

from hotscope.distributed import _replacing, _syscalls, atomic_write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="cannot replace a directory")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(folder, names, text):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def save(*names):
    with atomic_write("run") as staging:
        fill(staging, names, "new")


def below(folder):
    return {str(file.relative_to(folder)): text for file, text in tree(folder).items()}


def kept():
    (name,) = set(os.listdir()) - {"run"}
    assert not name.startswith((".", "run"))
    return name


def test_entries_with_no_counterpart_move_to_a_visible_folder_that_the_log_names(caplog):
    others = ["train.log", ".notes", "checkpoint-500/model.bin", "index/a"]
    fill("run", [*others, "model-3-of-10.bin", "state/old"], "old")
    save(*(new := ["model-1-of-2.bin", "checkpoint-600/model.bin", "state/new", "index"]))
    assert below("run") == dict.fromkeys(new, "new")
    assert below(kept()) == dict.fromkeys(others, "old")
    assert kept() in caplog.text and "train.log" in caplog.text
    save(*new)
    assert below(kept()) == dict.fromkeys(others, "old")
    shutil.rmtree(kept())
    assert below("run") == dict.fromkeys(new, "new")


def test_shards_that_are_numbered_anew_are_replaced(caplog):
    fill("run", ["__0_0.distcp.1", "__11_0.distcp.1"], "old")
    save("__0_0.distcp.2")
    assert (list(tree(".").values()), caplog.text) == (["new"], "")


def test_a_series_of_older_checkpoints_is_kept():
    fill("run", ["epoch_9.pt", "epoch_10.pt", "optimizer_10.pt"], "old")
    save("epoch_11.pt", "optimizer_11.pt")
    assert sorted(below(kept())) == ["epoch_10.pt", "epoch_9.pt"]


def test_a_series_is_replaced_by_one_that_is_as_long():
    fill("run", ["epoch_1.pt", "epoch_2.pt"], "old")
    save("epoch_3.pt", "epoch_4.pt")
    assert list(tree(".").values()) == ["new", "new"]


def test_an_entry_that_comes_just_before_the_swap_is_kept(monkeypatch):
    def swap(source, path):
        fill("run", ["late.log"], "late")
        stock(source, path)

    stock = _replacing._swap
    fill("run", ["model"], "old")
    monkeypatch.setattr(_replacing, "_swap", swap)
    save("model")
    assert below(kept()) == {"late.log": "late"}


@pytest.mark.parametrize(
    "place", ["_replacing._swap", "_replacing._remove_replaced", "_replacing.remove_local"]
)
def test_no_sweep_deletes_them_after_a_kill(place):
    fill("run", ["model", "train.log"], "old")
    run_python(f"""
        import os, pathlib
        from hotscope.distributed import _replacing, atomic_write

        with atomic_write(pathlib.Path("run")) as staging:
            staging.mkdir()
            (staging / "model").write_text("new")
            {place} = lambda *_: os._exit(0)
    """)
    assert Path("run/model").read_text() == ("old" if place.endswith("swap") else "new")
    save("model")
    assert [file.read_text() for file in Path().glob("kept*/train.log")] == ["old"]


def test_an_interrupt_just_after_the_swap_loses_none_of_them(monkeypatch):
    def exchange(a, b):
        stock(a, b)
        if b.endswith("run"):
            raise Fault

    stock = _syscalls.exchange
    fill("run", ["model", "train.log"], "old")
    monkeypatch.setattr(_syscalls, "exchange", exchange)
    with pytest.raises(Fault):
        save("model")
    assert below(kept())["train.log"] == "old"


def test_the_last_of_two_that_race_for_a_new_name_wins(monkeypatch):
    def replace(source, target):
        if target.endswith("run"):
            fill("run", ["model"], "the other's")
        stock(source, target)

    stock = os.replace
    monkeypatch.setattr(os, "replace", replace)
    save("model")
    assert list(tree(".").values()) == ["new"]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [("run", "model", NotADirectoryError), ("run/model", "", IsADirectoryError)],
)
def test_a_checkpoint_of_the_other_kind_is_kept_where_the_error_says(old, new, error):
    fill("", [old], "old")
    with pytest.raises(error, match="cannot replace it with a") as raised:
        save(new)
    assert (Path(old).read_text(), Path(kept(), new).read_text()) == ("old", "new")
    assert kept() in str(raised.value)


MOUNTS = """
import os, subprocess, pytest
from pathlib import Path
from hotscope.distributed import atomic_write

def save(path):
    with atomic_write(Path(path)) as staging:
        staging.mkdir()
        (staging / "model").write_text("new")

def shell(line):
    subprocess.check_call(line, shell=True)
"""


def test_a_bind_mount_is_refused_before_the_body_and_a_name_inside_one_works(tmp_path):
    code = """
shell("mkdir host out; touch a b; mount --bind host out; mount --bind a b")
for path in ("out", "b"):
    with pytest.raises(OSError, match="mount a folder, and save to a name inside"):
        with atomic_write(path):
            pytest.fail("the body ran")
save("out/ckpt")
"""
    in_a_mount_namespace(MOUNTS + code, tmp_path)
    assert below("host") == {"ckpt/model": "new"}


def test_a_directory_of_a_containers_image_leaves_the_new_one_where_the_error_says(tmp_path):
    code = """
shell("mount -t tmpfs tmpfs . && cd $PWD && mkdir -p image/run upper work root")
os.chdir(os.getcwd())
Path("image/run/model").write_text("old")
shell("mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work,userxattr overlay root")
with pytest.raises(OSError) as raised:
    save("root/run")
(kept,) = Path("root").glob("kept*")
print(raised.value.errno, kept.name in str(raised.value))
print(Path("root/run/model").read_text(), (kept / "model").read_text())
"""
    assert in_a_mount_namespace(MOUNTS + code, tmp_path) == f"{errno.EXDEV} True\nold new\n"
