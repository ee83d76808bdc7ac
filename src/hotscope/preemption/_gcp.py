"""Google Cloud's metadata service."""

from __future__ import annotations

import contextlib
import http.client
import logging
import sys
import threading
import time
import urllib.parse
from typing import ClassVar

from . import _metadata
from ._metadata import Client, Endpoint, Response, Watcher

_HOST_VARIABLES = "GCE_METADATA_HOST", "GCE_METADATA_IP"
_LONG_POLL_SECONDS = 60
# A GPU host's notice of maintenance stands for an hour. A job that starts under one, as the restart
# of one that it stopped does, trains this long before it acts on it.
EXISTING_NOTICE_DELAY_SECONDS = 300.0


def _get(client: Client, path: str, wait: float = 0) -> Response:
    headers = {"Metadata-Flavor": "Google"}
    response = client.request("GET", f"/computeMetadata/v1/instance/{path}", headers, wait)
    if response.status == 404:
        raise _metadata.NotFoundError("status 404")
    if response.status != 200:
        raise http.client.HTTPException(f"status {response.status}")
    if response.headers.get("Metadata-Flavor") != "Google":
        raise http.client.HTTPException("the answer is not from Google's metadata service")
    return response


def detect_locally() -> bool | None:
    """Return whether this is Google Cloud, or None if only the service can tell."""
    if _metadata.is_true("NO_GCE_CHECK"):
        return False
    product = _metadata.firmware("product_name")
    if product is None or any(map(_metadata.setting, _HOST_VARIABLES)):
        return None
    return product.startswith("Google")


def on_gcp() -> bool:
    """Return whether this process runs on Google Cloud. The check takes at most two seconds."""
    if (detected := detect_locally()) is not None:
        return detected
    client, answered = Client(_metadata.endpoint(*_HOST_VARIABLES)), threading.Event()

    def probe() -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            _get(client, "hostname")
            answered.set()

    # Socket time-outs do not cover a slow resolver.
    thread = threading.Thread(target=probe, name="hotscope: on_gcp", daemon=True)
    thread.start()
    thread.join(_metadata.TIMEOUT_SECONDS)
    client.close()
    return answered.is_set()


def support_on_demand_checkpoint_callback(strategy: object) -> bool:
    """Return whether `strategy` is a `MultiWorkerMirroredStrategy` running on Google Cloud."""
    tf = sys.modules.get("tensorflow")
    return (
        tf is not None
        and isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        and on_gcp()
    )


class _KeyWatcher(Watcher):
    longest_pause = 15.0  # of the 30 seconds that a preemption leaves

    def __init__(self, where: Endpoint, key: str, notice: str) -> None:
        super().__init__(where)
        self.name = f"Google Cloud's instance/{key}"
        self._key, self._notice = key, notice
        self._etag: str | None = None

    def poll(self) -> str | None:
        known, self._etag = self._etag, None
        if known is None:
            response = _get(self.client, self._key)
        else:
            query = {
                "wait_for_change": "true",
                "last_etag": known,
                "timeout_sec": _LONG_POLL_SECONDS,
            }
            path = f"{self._key}?{urllib.parse.urlencode(query)}"
            response = _get(self.client, path, _LONG_POLL_SECONDS)
        if response.text == self._notice:
            return self._notice
        self._etag = response.headers.get("ETag")
        if self._etag in (known, None):
            self.client.closed.wait(_metadata.RETRY_SECONDS)
        return None


class _MaintenanceWatcher(_KeyWatcher):
    _has_seen_no_notice = False
    # For the whole process, which may open one guard after another.
    _act_at: ClassVar[float | None] = None

    def poll(self) -> str | None:
        notice = super().poll()
        self._has_seen_no_notice |= notice is None
        if self._has_seen_no_notice:
            _MaintenanceWatcher._act_at = None
            return notice
        if (act_at := self._act_at) is None:
            _MaintenanceWatcher._act_at = act_at = time.monotonic() + EXISTING_NOTICE_DELAY_SECONDS
            logging.getLogger("hotscope").warning(
                "%s was already %s when the PreemptionGuard began to watch it; saving in %.0f s",
                self.name,
                notice,
                EXISTING_NOTICE_DELAY_SECONDS,
            )
        if time.monotonic() >= act_at:
            return notice
        self.client.closed.wait(_metadata.RETRY_SECONDS)
        return None


def watchers() -> list[Watcher]:
    where = _metadata.endpoint(*_HOST_VARIABLES)
    return [
        _KeyWatcher(where, "preempted", "TRUE"),
        # The VM survives the other kind of maintenance, a migration.
        _MaintenanceWatcher(where, "maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE"),
    ]
