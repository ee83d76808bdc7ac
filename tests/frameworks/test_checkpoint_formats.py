"""`atomic_write` and the path functions, with real writers and on S3."""

import os
import uuid

import fsspec
import numpy as np
import pytest
import torch
from moto.server import ThreadedMotoServer

from hotscope.distributed import (
    Worker,
    atomic_write,
    remove_temp_dirpath,
    write_dirpath,
    write_filepath,
)

pytestmark = pytest.mark.slow

ONE = Worker("worker", 1, 1, 2, False)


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


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    fsspec.config.conf["s3"] = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    yield
    server.stop()


class Store:
    def __init__(self, url):
        self.url = url
        self.fs, self.root = fsspec.url_to_fs(url)
        self.fs.makedirs(self.root, exist_ok=True)

    def put(self, url, data):
        path = fsspec.url_to_fs(url)[1]
        self.fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        with self.fs.open(path, "wb") as file:
            file.write(data)

    def contents(self):
        self.fs.invalidate_cache()
        return {p[len(self.root) + 1 :]: self.fs.cat_file(p) for p in self.fs.find(self.root)}


@pytest.fixture(params=["s3", "memory", "file"])
def store(request, s3, tmp_path):
    root = tmp_path if request.param == "file" else uuid.uuid4().hex
    return Store(f"{request.param}://{root}")


@pytest.mark.parametrize("name", ["ckpt.pt", "run [1]/ckpt*.pt"])
def test_a_file_is_replaced_whole_or_not_at_all(store, name):
    store.put(f"{store.url}/run 1/ckpt2.pt", b"bystander")
    for worker, data in [(None, b"old"), (None, b"new"), (ONE, b"worker's")]:
        with atomic_write(f"{store.url}/{name}", worker) as staging:
            store.put(staging, data)
    with pytest.raises(KeyError), atomic_write(f"{store.url}/{name}") as staging:
        store.put(staging, b"half")
        raise KeyError
    with (
        pytest.raises(FileNotFoundError, match="nothing was written"),
        atomic_write(f"{store.url}/{name}"),
    ):
        pass
    assert store.contents() == {name: b"new", "run 1/ckpt2.pt": b"bystander"}


def test_a_directory_on_an_object_store_needs_a_new_name(store):
    store.put(f"{store.url}/model-0/a", b"bystander")
    with atomic_write(f"{store.url}/model/") as staging:
        store.put(f"{staging}/a", b"1")
        store.put(f"{staging}/inner/b", b"2")
    if not store.url.startswith("file"):
        with pytest.raises(OSError, match="new name"), atomic_write(f"{store.url}/model"):
            pytest.fail("the body ran")
    assert store.contents() == {"model-0/a": b"bystander", "model/a": b"1", "model/inner/b": b"2"}


def test_a_worker_sweeps_its_own_leftovers(store):
    names = [f".workertemp_{index}.0123456789abcdef-ckpt" for index in (0, 1)]
    for name in names:
        store.put(f"{store.url}/{name}", b"left by a kill")
    with atomic_write(f"{store.url}/ckpt") as staging:
        store.put(staging, b"new")
    assert sorted(store.contents()) == [names[1], "ckpt"]


def test_scratch_directories(store):
    assert write_dirpath(f"{store.url}/out/", ONE) == f"{store.url}/out/workertemp_1"
    for worker in (Worker(), ONE, Worker("worker", 11, 11, 12, False)):
        store.put(write_filepath(f"{store.url}/out/f", worker), b"x")
    for _ in range(2):
        remove_temp_dirpath(f"{store.url}/out", ONE)
    assert sorted(store.contents()) == ["out/f", "out/workertemp_11/f"]
