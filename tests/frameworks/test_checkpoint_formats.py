"""`atomic_write` with real writers."""

import os

import h5py
import numpy as np
import pytest
import torch

from hotscope.distributed import atomic_write

pytestmark = pytest.mark.slow


def test_torch_numpy_and_tensorflow_write_through_it(tf, tmp_path):
    for value in (1.0, 2.0):
        with atomic_write(tmp_path / "state.pt") as staging:
            torch.save(torch.tensor(value), staging)
        with atomic_write(tmp_path / "state.npz") as staging:
            np.savez(staging, value=value)
        with atomic_write(str(tmp_path / "model")) as staging:
            tf.saved_model.save(tf.train.Checkpoint(v=tf.Variable(value)), staging)
    assert torch.load(tmp_path / "state.pt") == np.load(tmp_path / "state.npz")["value"].item() == 2
    assert tf.saved_model.load(str(tmp_path / "model")).v == 2
    assert sorted(os.listdir(tmp_path)) == ["model", "state.npz", "state.pt"]


def test_a_writer_that_takes_a_prefix_needs_a_name_inside_a_directory(tf, tmp_path):
    checkpoint, path = tf.train.Checkpoint(v=tf.Variable(1.0)), str(tmp_path / "ckpt")
    with atomic_write(path) as staging:
        checkpoint.write(os.path.join(staging, "weights"))
    checkpoint.v.assign(2.0)
    with pytest.raises(OSError, match="staging"), atomic_write(path) as staging:
        checkpoint.write(staging)
    checkpoint.read(os.path.join(path, "weights")).assert_consumed()
    assert (checkpoint.v.numpy(), os.listdir(tmp_path)) == (1, ["ckpt"])


def test_numpy_needs_its_suffix_in_the_path(tmp_path):
    with pytest.raises(OSError, match="staging"), atomic_write(tmp_path / "state") as staging:
        np.savez(staging, value=1)
    assert os.listdir(tmp_path) == []


def test_an_hdf5_file_must_be_closed_inside_the_block(tmp_path):
    with atomic_write(tmp_path / "m.h5") as staging, h5py.File(staging, "w") as file:
        file["w"] = 1
    with pytest.raises(OSError, match="still open"), atomic_write(tmp_path / "m.h5") as staging:
        (file := h5py.File(staging, "w"))["w"] = 2
    file.close()
    with h5py.File(tmp_path / "m.h5") as file:
        assert file["w"][()] == 1


def test_numpys_memory_map_may_stay_open(tmp_path):
    with atomic_write(tmp_path / "m.npy") as staging:
        (mapped := np.lib.format.open_memmap(staging, "w+", shape=(3,)))[:] = 2
    assert np.load(tmp_path / "m.npy").tolist() == mapped.tolist() == [2] * 3
