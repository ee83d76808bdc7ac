import os
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import offline
import pytest
from support import run_python


@pytest.mark.parametrize("host", ["192.0.2.1", "example.invalid", "2001:db8::1", b"192.0.2.1", ""])
def test_the_guard_refuses_what_is_not_loopback(host):
    # Raising the audit event runs the installed guard without making a connection.
    with socket.socket() as unconnected, pytest.raises(offline.NotLoopbackError):
        sys.audit("socket.connect", unconnected, (host, 80))


def test_the_metadata_addresses_lead_to_the_loopback_mock():
    host = os.environ["GCE_METADATA_HOST"]
    assert host.startswith("127.0.0.1:")
    assert os.environ["GCE_METADATA_IP"] == host
    assert os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] == f"http://{host}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="404") as caught:
        opener.open(f"http://{host}/", timeout=10)
    caught.value.close()


NAMES = "GCE_METADATA_HOST", "GCE_METADATA_IP", "AWS_EC2_METADATA_SERVICE_ENDPOINT"
SHOW = f"import os; print(*[os.environ[name].removeprefix('http://') for name in {NAMES}])"
in_an_environment_of_make = pytest.mark.skipif(
    not Path(sys.prefix, ".created").exists(), reason="make did not build this environment"
)


@in_an_environment_of_make
@pytest.mark.parametrize("inherited", [None, "", "example.invalid", "127.0.0.1.example.invalid:80"])
def test_any_process_of_the_environment_starts_with_dead_ends(inherited, monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name) if inherited is None else monkeypatch.setenv(name, inherited)
    assert run_python(SHOW).stdout.split() == ["127.0.0.1:0"] * 3


@in_an_environment_of_make
def test_a_tests_child_process_keeps_its_mock():
    assert run_python(SHOW).stdout.split() == [os.environ["GCE_METADATA_HOST"]] * 3
