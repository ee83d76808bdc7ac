"""Talking to a cloud's metadata service, in the background and never through a proxy."""

from __future__ import annotations

import contextlib
import http.client
import logging
import os
import select
import socket
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .._core.shared import BOOLEANS

# Both clouds answer here. An address needs no resolver, which could be slow.
DEFAULT_ADDRESS = "169.254.169.254"
DMI_FOLDER = Path("/sys/class/dmi/id")
TIMEOUT_SECONDS = 2.0
RETRY_SECONDS = 1.0
_STOP_SECONDS = 0.05

_logger = logging.getLogger("hotscope")


def setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def is_true(variable: str) -> bool:
    return BOOLEANS.get(setting(variable).lower(), False)


def firmware(field: str) -> str | None:
    """Return a DMI field, which tells the platform without a connection, if it can be read."""
    try:
        return (DMI_FOLDER / field).read_text(errors="replace").strip()
    except OSError:
        return None


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int | None


def endpoint(*variables: str, default: str | None = None) -> Endpoint:
    """Return where the first of `variables` that is set points, or else the default."""
    variable = next((name for name in variables if setting(name)), None)
    text = setting(variable) if variable else default or DEFAULT_ADDRESS
    with contextlib.suppress(ValueError):
        url = urllib.parse.urlsplit(text if "://" in text else f"http://{text}")
        is_plain = url.path in ("", "/") and not any(map(str.isspace, text))
        if url.scheme in ("http", "https") and url.hostname and is_plain:
            return Endpoint(url.scheme, url.hostname, url.port)
    raise ValueError(f"{variable} must be a host, with or without a port or http://, not {text!r}")


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class NotFoundError(http.client.HTTPException):
    """The service lacks what is watched, which seldom changes."""


class Client:
    """Makes one request at a time. `close` ends it from any thread."""

    def __init__(self, where: Endpoint) -> None:
        self._where = where
        self._socket: socket.socket | None = None
        self.closed = threading.Event()

    def request(self, method: str, path: str, headers: dict[str, str], wait: float = 0) -> Response:
        """`wait` is how long the service may hold its answer back."""
        scheme, host, port = self._where
        kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
        connection = kind(host, port or kind.default_port, timeout=TIMEOUT_SECONDS)
        with contextlib.closing(connection):
            connection.connect()
            self._socket = connection.sock
            if self.closed.is_set():
                raise ConnectionAbortedError("the watcher has ended")
            connection.sock.settimeout(TIMEOUT_SECONDS + wait)
            connection.request(method, path, headers=headers)
            if sys.platform == "win32":
                self._await_answer(connection.sock, TIMEOUT_SECONDS + wait)
            with connection.getresponse() as response:
                body = response.read(65536)
                # Part of a notice must not pass for the lack of one.
                if response.length or self.closed.is_set():
                    raise http.client.IncompleteRead(body, response.length)
        return Response(response.status, response.headers, body.decode(errors="replace").strip())

    def _await_answer(self, connected: socket.socket, seconds: float) -> None:
        """On Windows, shutting a socket down does not end a read of it."""
        deadline = time.monotonic() + seconds
        while not select.select([connected], [], [], _STOP_SECONDS)[0]:
            if self.closed.is_set() or time.monotonic() > deadline:
                raise TimeoutError("no answer came")

    def close(self) -> None:
        self.closed.set()
        if self._socket is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


class Watcher:
    """A thread that calls `poll` until that gives a notice, whatever goes wrong on the way."""

    name: str
    # The longest wait after a `NotFoundError`. It must leave time to act on a notice.
    longest_pause: float

    def __init__(self, where: Endpoint) -> None:
        self.client = Client(where)
        self._thread: threading.Thread | None = None

    def poll(self) -> str | None:
        """Return a description of the notice, or wait a while and return None."""
        raise NotImplementedError

    def start(self, notify: Callable[[str], None]) -> None:
        name = f"hotscope: {self.name}"
        self._thread = threading.Thread(target=self._run, args=(notify,), name=name, daemon=True)
        self._thread.start()

    def join(self, seconds: float) -> None:
        if self._thread is not None:
            self._thread.join(seconds)

    def _run(self, notify: Callable[[str], None]) -> None:
        is_failing, pause = False, RETRY_SECONDS
        while not self.client.closed.is_set():
            try:
                notice, is_failing, pause = self.poll(), False, RETRY_SECONDS
            except Exception as error:
                if not is_failing and not self.client.closed.is_set():
                    _logger.warning("cannot watch %s, and will keep trying: %r", self.name, error)
                is_failing = True
                if isinstance(error, NotFoundError):
                    self.client.closed.wait(pause)
                    pause = min(2 * pause, self.longest_pause)
                else:
                    self.client.closed.wait(RETRY_SECONDS)
            else:
                if notice is not None:
                    notify(f"{self.name} is {notice}")
                    return


def stop_all(watchers: list[Watcher]) -> None:
    """A thread that is stuck in the resolver is left to end by itself."""
    for watcher in watchers:
        watcher.client.close()
    for watcher in watchers:
        watcher.join(_STOP_SECONDS)
