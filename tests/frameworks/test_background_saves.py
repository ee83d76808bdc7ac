"""`atomic_write` around the real background saves of PyTorch and Orbax."""

import os
import sys
import uuid

import fsspec
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
import torch.distributed.checkpoint as dcp
from orbax.checkpoint import v1
from support import run, run_python

from hotscope.distributed import atomic_write

pytestmark = pytest.mark.slow

SIZE = 5_000_000


def save_by_dcp(staging, value, **options):
    return dcp.async_save({"w": torch.full([SIZE], value)}, checkpoint_id=staging / "m", **options)


def load_by_dcp(path):
    dcp.load(state := {"w": torch.zeros(SIZE)}, checkpoint_id=path / "m")
    return state["w"].unique().tolist()


def save_by_checkpointer(staging, value, **options):
    checkpointer = ocp.AsyncCheckpointer(ocp.StandardCheckpointHandler(), **options)
    checkpointer.save(staging / "m", {"w": np.full(SIZE, value)})
    return checkpointer


def load_by_checkpointer(path):
    return np.unique(ocp.StandardCheckpointer().restore(path / "m")["w"]).tolist()


def save_by_manager(staging, value):
    manager = ocp.CheckpointManager(staging / "m")
    manager.save(0, args=ocp.args.StandardSave({"w": np.full(SIZE, value)}))
    return manager


def load_by_manager(path):
    restored = ocp.CheckpointManager(path / "m").restore(0, args=ocp.args.StandardRestore())
    return np.unique(restored["w"]).tolist()


def save_by_training_checkpointer(staging, value):
    return v1.training.Checkpointer(staging / "m").save_async(0, {"w": np.full(SIZE, value)})


def load_by_training_checkpointer(path):
    return np.unique(v1.training.Checkpointer(path / "m").load(0)["w"]).tolist()


WRITERS = {
    "dcp": (save_by_dcp, load_by_dcp),
    "checkpointer": (save_by_checkpointer, load_by_checkpointer),
    "manager": (save_by_manager, load_by_manager),
    "orbax.v1": (
        lambda staging, value: v1.save_async(staging / "m", {"w": np.full(SIZE, value)}),
        lambda path: np.unique(v1.load(path / "m")["w"]).tolist(),
    ),
    "orbax.v1.training": (save_by_training_checkpointer, load_by_training_checkpointer),
}


def write(path, save, value):
    with atomic_write(path) as staging:
        staging.mkdir()
        (staging / "step").write_text(str(value))
        return save(staging, value)


@pytest.mark.parametrize("name", WRITERS)
def test_a_save_that_nobody_awaits_is_whole(name, tmp_path):
    save, load = WRITERS[name]
    for value in (1.0, 2.0, 3.0):
        write(tmp_path / "ckpt", save, value)
        assert (load(tmp_path / "ckpt"), os.listdir(tmp_path)) == ([value], ["ckpt"])


def test_the_staging_path_may_be_orbaxs_own_folder(tmp_path):
    with atomic_write(tmp_path / "m") as staging:
        ocp.StandardCheckpointer().save(staging, {"w": np.full(SIZE, 1.0)})
    assert load_by_checkpointer(tmp_path) == [1]


class Unpicklable:
    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        raise ValueError("not this one")


def fail_in_dcp(staging, value):
    return dcp.async_save({"w": torch.ones(3), "x": Unpicklable()}, checkpoint_id=staging / "m")


def fail_in_orbax(path_class):
    class Failing(path_class):
        async def finalize(self, *args, **kwargs):
            raise ValueError("not this one")

    return lambda staging, value: save_by_checkpointer(staging, value, temporary_path_class=Failing)


@pytest.mark.parametrize(
    "fail",
    [
        fail_in_dcp,
        fail_in_orbax(ocp.path.atomicity.AtomicRenameTemporaryPath),
        fail_in_orbax(ocp.path.atomicity.CommitFileTemporaryPath),
    ],
)
def test_a_save_that_fails_in_the_background_leaves_the_old_checkpoint(fail, tmp_path):
    write(tmp_path / "ckpt", save_by_dcp, 1.0)
    own_error = "failed with CheckpointException.*not this one.*Handle that error inside"
    marks = "/m.* has not finished.*Wait for that save inside"
    with pytest.raises(OSError, match=own_error if fail is fail_in_dcp else marks):
        write(tmp_path / "ckpt", fail, 2.0)
    assert (load_by_dcp(tmp_path / "ckpt"), os.listdir(tmp_path)) == ([1], ["ckpt"])


def test_waiting_inside_the_block_shows_a_saves_own_error(tmp_path):
    with pytest.raises(dcp.CheckpointException, match="not this one"):
        write(tmp_path / "ckpt", lambda *args: fail_in_dcp(*args).result(), 1.0)
    assert os.listdir(tmp_path) == []


def test_a_url_is_waited_for_and_its_marks_are_refused():
    url, store = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    with atomic_write(f"{url}/whole") as staging:
        dcp.async_save({"w": torch.ones(SIZE)}, checkpoint_id=staging)
    with pytest.raises(OSError, match="has not finished"), atomic_write(f"{url}/cut") as staging:
        store.pipe_file(f"{staging}/m.orbax-checkpoint-tmp/part", b"1")
    assert [file.split("/", 2)[2] for file in store.find(url)] == [
        "whole/.metadata",
        "whole/__0_0.distcp",
    ]


PROCESS_MODE = """
from pathlib import Path
from hotscope.distributed import atomic_write

if __name__ == "__main__":
    import torch, torch.distributed as dist

    dist.init_process_group("gloo", Path("rendezvous").absolute().as_uri(), rank=0, world_size=1)
    for value in (1.0, 2.0):
        with atomic_write(Path("ckpt")) as staging:
            import torch.distributed.checkpoint as dcp

            staging.mkdir()
            (staging / "step").write_text("1")
            mode = dcp.state_dict_saver.AsyncCheckpointerType.PROCESS
            state = {"w": torch.full([1_000_000], value)}
            dcp.async_save(state, checkpoint_id=staging, async_checkpointer_type=mode)
        dcp.load(state := {"w": torch.zeros(1_000_000)}, checkpoint_id="ckpt")
        print(state["w"].unique().tolist())
"""


def test_a_save_in_dcps_process_mode_that_nobody_awaits_is_whole(tmp_path):
    (script := tmp_path / "job.py").write_text(PROCESS_MODE)
    env = {"MASTER_ADDR": "127.0.0.1"}
    assert run(sys.executable, script, cwd=tmp_path, env=env).stdout.split() == ["[1.0]", "[2.0]"]


def test_a_manager_that_deletes_in_the_background_is_closed_inside_the_block(tmp_path):
    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_background_delete=True)
    with atomic_write(tmp_path / "m") as staging:
        with ocp.CheckpointManager(staging, options=options) as manager:
            for step in range(2):
                manager.save(step, args=ocp.args.StandardSave({"w": np.ones(3)}))
    assert os.listdir(tmp_path / "m") == ["1"]


def test_a_greenlet_of_gevent_must_end_inside_the_block(tmp_path):
    code = """
        import gevent, pathlib, pytest
        from hotscope.distributed import atomic_write

        with pytest.raises(OSError, match="a greenlet was started"), atomic_write("ckpt"):
            gevent.spawn(gevent.sleep, 60)
        with atomic_write(pathlib.Path("ckpt")) as staging:
            gevent.spawn(staging.write_text, "new").get()
    """
    run_python(code, cwd=tmp_path)
    assert (tmp_path / "ckpt").read_text() == "new"
