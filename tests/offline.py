"""Keeps tests and benchmarks away from real metadata services, and from the network."""

import ipaddress
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class NotLoopbackError(BaseException):
    """Not an Exception, so that a library's retry loop cannot swallow it."""


def check_address(address):
    """Raise unless a socket address is on this machine's loopback, or is a path."""
    if not isinstance(address, tuple):
        return
    host = address[0].decode() if isinstance(address[0], bytes) else address[0]
    try:
        ip = ipaddress.ip_address(host)
        allowed = (getattr(ip, "ipv4_mapped", None) or ip).is_loopback
    except ValueError:
        allowed = host == "localhost"
    if not allowed:
        raise NotLoopbackError(f"tests may connect to loopback only, not to {host!r}")


def audit(event, args):
    is_outgoing = event in ("socket.connect", "socket.sendto", "socket.sendmsg")
    if is_outgoing and args[0].family in (socket.AF_INET, socket.AF_INET6):
        check_address(args[1])


class _NoCloud(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_PUT = do_GET

    def log_message(self, *args):
        pass


def go_offline():
    """Point this process and its children at a metadata service that knows nothing."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _NoCloud)
    server.handle_error = lambda *args: None  # a watcher may hang up as its guard ends
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    os.environ.update(
        GCE_METADATA_IP=host,
        GCE_METADATA_HOST=host,
        GCE_METADATA_ROOT=host,
        AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://{host}",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )
    sys.addaudithook(audit)
