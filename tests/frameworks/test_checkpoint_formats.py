"""`atomic_write` and the path functions, with real writers and on S3."""

import os
import pickle
import threading
import uuid
import zipfile
from urllib.parse import parse_qs

import fsspec
import numpy as np
import pytest
import torch
from moto.server import DomainDispatcherApplication, create_backend_app
from support.jobs import Team
from werkzeug.serving import make_server

from hotscope.distributed import (
    Worker,
    atomic_write,
    remove_temp_dirpath,
    write_dirpath,
    write_filepath,
)

pytestmark = pytest.mark.slow

ONE = Worker("worker", 1, 1, 2, False)
LIMITED = set()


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


def limited_to_a_prefix(app):
    """In the `LIMITED` buckets, rights reach only what is below `team/`."""

    def checked(environ, start_response):
        bucket, _, key = environ["PATH_INFO"].lstrip("/").partition("/")
        listed = parse_qs(environ["QUERY_STRING"]).get("prefix", [""])[0]
        if bucket in LIMITED and not (key or listed).startswith("team/"):
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>"]
        return app(environ, start_response)

    return checked


@pytest.fixture(scope="module")
def s3():
    app = limited_to_a_prefix(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    fsspec.config.conf["s3"] = {"endpoint_url": f"http://127.0.0.1:{server.server_port}"}
    yield
    server.shutdown()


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
    names.append(".workertemp_0.fedcba9876543210-ckpt.probe")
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


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache"])
def test_a_cached_url_is_written_to_its_store_and_read_back_new(
    store, cache, tmp_path, monkeypatch
):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    url = f"{cache}::{store.url}/c.pt"
    for data in (b"old", b"new"):
        with atomic_write(url) as staging, fsspec.open(staging, "wb") as file:
            file.write(data)
        if cache != "blockcache":  # which reads only from file systems with buffered files
            with fsspec.open(url) as file:
                assert file.read() == data
    assert (store.contents(), os.listdir()) == ({"c.pt": b"new"}, [])


def test_rights_to_a_prefix_are_enough(s3):
    store = Store(f"s3://{uuid.uuid4().hex}")
    LIMITED.add(store.root)
    store.fs.invalidate_cache()
    with pytest.raises(PermissionError), atomic_write(f"{store.url}/other/c.pt"):
        pytest.fail("the body ran")
    for data in (b"old", b"new"):
        with atomic_write(f"{store.url}/team/run/c.pt") as staging:
            store.fs.pipe_file(staging, data)
    with atomic_write(f"{store.url}/team/model") as staging:
        store.fs.pipe_file(f"{staging}/a", b"1")
    store.fs.pipe_file(write_filepath(f"{store.url}/team/log", ONE), b"x")
    remove_temp_dirpath(f"{store.url}/team", ONE)
    LIMITED.clear()
    assert store.contents() == {"team/run/c.pt": b"new", "team/model/a": b"1"}


def test_a_url_with_an_empty_folder_name_is_refused_before_the_body(s3):
    store = Store(f"s3://{uuid.uuid4().hex}")
    with pytest.raises(ValueError, match="no name"), atomic_write(f"{store.url}/a//c.pt"):
        pytest.fail("the body ran")
    assert store.contents() == {}


def test_a_place_inside_an_archive_is_refused_before_the_body(tmp_path):
    zipfile.ZipFile(tmp_path / "a.zip", "w").close()
    url = f"zip://c.pt::file://{tmp_path}/a.zip"
    with pytest.raises(ValueError, match="inside a file"), atomic_write(url):
        pytest.fail("the body ran")


def test_ftp_is_refused_before_the_body(tmp_path):
    # Importing these warns of the modules that they use.
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer()})
    handler.authorizer.add_user("user", "password", str(tmp_path), "elradfmw")
    server = FTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"ftp://user:password@127.0.0.1:{server.address[1]}/out/c.pt"
    with pytest.raises(OSError, match="cannot copy on the server"), atomic_write(url):
        pytest.fail("the body ran")
    server.close_all()
    assert os.listdir(tmp_path / "out") == []


def test_workers_share_a_save_and_all_raise_if_they_do_not_share_the_store(store):
    def save(worker, agree, url=store.url):
        with atomic_write(f"{url}/ckpt", worker, agree=agree) as staging:
            store.put(f"{staging}/{worker.rank}", b"shard")

    errors = Team(2).run(lambda w, agree: save(w, agree, f"{store.url}/{w.rank}"))
    assert (list(map(type, errors)), store.contents()) == ([RuntimeError, OSError], {})
    assert Team(2).run(save) == [None] * 2
    assert store.contents() == {"ckpt/0": b"shard", "ckpt/1": b"shard"}


def test_a_sharded_checkpoint_that_lacks_a_shard_is_refused(store):
    with pytest.raises(FileNotFoundError, match="__1_0"), atomic_write(f"{store.url}/c") as staging:
        store.put(f"{staging}/.metadata", pickle.dumps(["__0_0.distcp", "__1_0.distcp"]))
        store.put(f"{staging}/__0_0.distcp", b"shard")
    assert store.contents() == {}
