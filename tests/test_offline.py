import os
import socket
import sys
import urllib.error
import urllib.request

import offline
import pytest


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
