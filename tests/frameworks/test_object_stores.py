"""`atomic_write` and the path functions, on S3 (moto), Azure (a mock) and other stores."""

import os
import pickle
import sys
import threading
import uuid
import zipfile
from urllib.parse import parse_qs

import cloudpathlib
import fsspec
import pytest
import upath
from moto.server import DomainDispatcherApplication, create_backend_app
from support import run
from support.azure import Azure, Blob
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


@pytest.fixture(scope="module")
def azure_service():
    service = Azure()
    fsspec.config.conf["abfs"] = {"connection_string": service.connection_string}
    yield service
    service.server.shutdown()
    service.server.server_close()


@pytest.fixture
def azure(azure_service):
    azure_service.is_slow = azure_service.fails = lambda name: False
    return azure_service


each_cloud = pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
on_azure = pytest.mark.parametrize("store", ["az"], indirect=True)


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


@pytest.fixture(params=["s3", "az", "memory", "file"])
def store(request, s3, azure, tmp_path):
    root = tmp_path if request.param == "file" else uuid.uuid4().hex
    azure.containers.add(root)
    return Store(f"{request.param}://{root}")


@pytest.mark.parametrize("name", ["ckpt.pt", "run [1]/ckpt*.pt"])
def test_a_file_is_replaced_whole_or_not_at_all(store, name):
    if store.url.startswith("az"):
        name = name.replace("[1]", "*")  # adlfs cannot parse brackets.
    store.put(f"{store.url}/run 1/ckpt2.pt", b"bystander")
    for worker, data in [(None, b"old"), (None, b"new"), (ONE, b"worker's")]:
        with atomic_write(f"{store.url}/{name}", worker, agree=False) as staging:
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


@pytest.fixture
def ftp(tmp_path):
    """A server's URL, and the folder that it serves."""
    # Importing these warns of the modules that they use.
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    (served := tmp_path / "served").mkdir()
    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer()})
    handler.authorizer.add_user("user", "password", str(served), "elradfmw")
    server = FTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"ftp://user:password@127.0.0.1:{server.address[1]}", served
    server.close_all()


def test_ftp_is_refused_before_the_body(ftp):
    root, served = ftp
    url = f"{root}/out/c.pt"
    with pytest.raises(OSError, match="cannot copy on the server"), atomic_write(url):
        pytest.fail("the body ran")
    assert os.listdir(served / "out") == []


def test_a_checkpoint_for_ftp_can_be_written_locally_and_then_uploaded(ftp, tmp_path):
    root, served = ftp
    url = f"{root}/c.pt"
    with pytest.raises(OSError, match="then upload it"), atomic_write(url):
        pytest.fail("the body ran")
    with atomic_write(tmp_path / "c.pt") as staging:
        staging.write_text("new")
    fs, path = fsspec.url_to_fs(url)
    fs.put_file(str(tmp_path / "c.pt"), path)
    assert (os.listdir(served), (served / "c.pt").read_text()) == (["c.pt"], "new")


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


@each_cloud
@pytest.mark.parametrize("worker", [Worker(), ONE])
def test_no_bucket_is_ever_created(store, worker):
    url = f"{store.url}-typo/run/c.pt"
    write_filepath(url, worker)
    with (
        pytest.raises(Exception, match=r"bucket|Container"),
        atomic_write(url, worker, agree=False),
    ):
        pytest.fail("the body ran")
    store.fs.invalidate_cache()
    assert not store.fs.exists(f"{store.root}-typo")


@pytest.mark.parametrize("cls", [cloudpathlib.S3Path, upath.UPath])
def test_a_path_object_of_a_url_is_refused_and_its_text_works(s3, cls):
    store = Store(f"s3://{uuid.uuid4().hex}")
    path = cls(f"{store.url}/c.pt")
    for use in (write_filepath, lambda path: atomic_write(path).__enter__()):
        with pytest.raises(TypeError, match=r"Pass str\(path\)"):
            use(path)
    with atomic_write(str(path)) as staging:
        store.put(staging, b"new")
    assert store.contents() == {"c.pt": b"new"}


def test_a_local_path_object_of_another_library_works(tmp_path):
    with atomic_write(upath.UPath(tmp_path / "c.pt")) as staging, open(staging, "w") as file:
        file.write("new")
    assert (tmp_path / "c.pt").read_text() == "new"


@each_cloud
@pytest.mark.parametrize(("cache", "mode"), [("", "wb"), ("", "w"), ("simplecache::", "wb")])
def test_an_upload_must_be_closed_inside_the_block(store, cache, mode):
    with pytest.raises(OSError, match=r"upload.*weights.*Close it inside"):
        with atomic_write(f"{cache}{store.url}/c") as staging:
            store.fs.pipe_file(f"{staging.removeprefix(cache)}/index", b"1")
            fs, path = fsspec.url_to_fs(f"{staging}/weights")
            file = fs.open(path, mode)
    assert store.contents() == {}
    file.close()


def test_an_upload_that_its_finalizer_cannot_end_is_refused(s3):
    store = Store(f"s3://{uuid.uuid4().hex}")
    with pytest.raises(OSError, match=r"upload.*failed"), atomic_write(f"{store.url}/c") as staging:
        store.put(f"{staging}/index", b"1")
        LIMITED.add(store.root)
        store.fs.open(f"{staging}/weights", "wb").write(b"1")
        LIMITED.clear()
    assert store.contents() == {}


def test_a_transaction_belongs_inside_the_block(s3):
    store = Store(f"s3://{uuid.uuid4().hex}")
    with pytest.raises(OSError, match="begin it inside the block"):
        with store.fs.transaction, atomic_write(f"{store.url}/c"):
            pytest.fail("the body ran")
    with atomic_write(f"{store.url}/c") as staging, store.fs.transaction:
        store.put(staging, b"new")
    assert store.contents() == {"c": b"new"}


@on_azure
def test_markers_of_a_finished_save_are_copied_last(store, azure):
    order = ["a/z", "z", "a/.metadata", "a/_CHECKPOINT_METADATA", "a/commit_success.txt"]
    order += ["_CHECKPOINT_METADATA", "commit_success.txt"]
    with atomic_write(f"{store.url}/c") as staging:
        for name in order:
            store.put(f"{staging}/{name}", b"{}")
        azure.is_slow = (copied := []).append
    assert [name.removeprefix(f"{store.root}/c/") for name in copied] == order


@on_azure
@pytest.mark.parametrize("inside", ["", "/w"])
def test_staging_goes_only_once_a_slow_copy_is_whole(store, azure, inside):
    azure.is_slow = lambda name: "probe" not in name
    with atomic_write(f"{store.url}/c") as staging:
        store.put(staging + inside, b"new")
    assert store.contents() == {f"c{inside}": b"new"}


@on_azure
@pytest.mark.parametrize("inside", ["", "/w"])
@pytest.mark.parametrize("failing", ["/c.pt", "c.pt"], ids=["to its name", "to any name"])
def test_a_copy_that_fails_leaves_the_new_one_where_the_error_says(store, azure, failing, inside):
    with pytest.raises(OSError, match="has failed") as raised:
        with atomic_write(f"{store.url}/c.pt") as staging:
            store.put(staging + inside, b"new")
            azure.fails = lambda name: failing in name
    kept = str(raised.value).split("'")[-2]
    with pytest.raises((KeyError, OSError)), atomic_write(f"{store.url}/c.pt"):
        raise KeyError
    assert store.fs.cat_file(kept + inside) == b"new"
    assert ("/kept." in kept) is (failing == "/c.pt")


@on_azure
@pytest.mark.parametrize("status", ["pending", "failed"])
def test_the_next_save_ends_a_copy_that_a_kill_left(store, azure, status):
    staging = f"{store.root}/.workertemp_0.0123456789abcdef-c"
    azure.blobs.update({staging: Blob(b"new"), f"{store.root}/c": Blob(b"", status, staging)})
    azure.polls[f"{store.root}/c"] = -5
    with pytest.raises(KeyError), atomic_write(f"{store.url}/c"):
        raise KeyError
    assert store.contents()["c"] == b"new"


@each_cloud
def test_part_of_a_directory_that_a_kill_left_gives_way_but_a_whole_one_stays(store):
    def leave(copied):
        for name in "ab":
            store.put(f"{store.url}/.workertemp_0.0123456789abcdef-c/{name}", b"killed")
        for name in copied:
            store.put(f"{store.url}/c/{name}", b"killed")

    leave("a")
    with atomic_write(f"{store.url}/c") as staging:
        store.put(f"{staging}/b", b"new")
    assert store.contents() == {"c/b": b"new"}
    leave("ab")
    with pytest.raises(OSError, match="new name"), atomic_write(f"{store.url}/c"):
        pytest.fail("the body ran")
    assert store.contents().items() >= {"c/a": b"killed", "c/b": b"killed"}.items()


KILLS = """
import ast, itertools, os, random, signal, sys, time
import adlfs, fsspec, s3fs
from hotscope.distributed import atomic_write

url, PARTS = sys.argv[1], ["commit_success.txt", "a", "d/b"]
fsspec.config.conf.update(ast.literal_eval(sys.argv[2]))

def restart():
    fs, root = fsspec.url_to_fs(url)
    steps = sorted({name.split("/")[2] for name in fs.find(f"{root}/steps")})
    whole = [s for s in steps if s.isdigit() and fs.exists(f"{root}/steps/{s}/{PARTS[0]}")]
    for step in whole[-2:]:
        assert {fs.cat_file(f"{root}/steps/{step}/{part}") for part in PARTS} == {step.encode()}
    if whole[1:]:
        assert int(whole[-1]) - int(fs.cat_file(f"{root}/latest")) in (0, 1)
    for step in map("{:04}".format, itertools.count(len(whole))):
        started = time.perf_counter()
        with atomic_write(f"{url}/steps/{step}") as staging:
            for part in PARTS:
                fs.pipe_file(f"{staging}/{part}", step.encode())
        with atomic_write(f"{url}/latest") as staging:
            fs.pipe_file(staging, step.encode())
        os.write(sender, b"%12f" % (time.perf_counter() - started))

random.seed(0)
for kill in range(25):
    receiver, sender = os.pipe()
    if (child := os.fork()) == 0:
        restart()
    os.close(sender)
    time.sleep(random.uniform(0, float(os.read(receiver, 12))))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
"""


@each_cloud
@pytest.mark.thorough
def test_after_25_kills_at_random_moments_each_restart_finds_a_whole_checkpoint(store):
    run(sys.executable, "-c", KILLS, store.url, repr(fsspec.config.conf))
    assert int(store.contents()["latest"]) >= 24
