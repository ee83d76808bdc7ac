"""What to do where a store refuses `atomic_write`."""

import os
import threading

import fsspec
import pytest

from hotscope.distributed import atomic_write

pytestmark = pytest.mark.slow


def test_a_checkpoint_for_ftp_can_be_written_locally_and_then_uploaded(tmp_path):
    # Importing these warns of the modules that they use.
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    (served := tmp_path / "served").mkdir()
    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer()})
    handler.authorizer.add_user("user", "password", str(served), "elradfmw")
    server = FTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"ftp://user:password@127.0.0.1:{server.address[1]}/c.pt"
    with pytest.raises(OSError, match="then upload it"), atomic_write(url):
        pytest.fail("the body ran")
    with atomic_write(tmp_path / "c.pt") as staging:
        staging.write_text("new")
    fs, path = fsspec.url_to_fs(url)
    fs.put_file(str(tmp_path / "c.pt"), path)
    server.close_all()
    assert (os.listdir(served), (served / "c.pt").read_text()) == (["c.pt"], "new")
