"""The instance metadata service of AWS."""

from __future__ import annotations

import http.client
import json
import logging

from . import _metadata
from ._metadata import Response, Watcher

POLL_SECONDS = 5.0
_ENDPOINT_VARIABLE = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
_MODE_VARIABLE = "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"
_ADDRESSES = {"": None, "ipv4": None, "ipv6": "[fd00:ec2::254]"}
_DISABLED_VARIABLE = "AWS_EC2_METADATA_DISABLED"


def is_evident() -> bool | None:
    """Return whether this is AWS, or None if only the service can tell."""
    if _metadata.is_true(_DISABLED_VARIABLE):
        return False
    vendor = _metadata.firmware("sys_vendor")
    if vendor is None or _metadata.setting(_ENDPOINT_VARIABLE):
        return None
    # Older instances name Xen as their vendor, and Amazon in their BIOS's version.
    return "amazon" in f"{vendor} {_metadata.firmware('bios_version')}".lower()


class _SpotWatcher(Watcher):
    name = "AWS's spot/instance-action"
    _headers: dict[str, str] | None = None

    def poll(self) -> str | None:
        response = self._ask()
        if response.status == 401:
            self._headers = None
            response = self._ask()
        if response.status == 200:
            notice = json.loads(response.text)
            return f"{notice['action']} at {notice.get('time')}"
        if response.status != 404:
            raise http.client.HTTPException(f"status {response.status}")
        self.client.closed.wait(POLL_SECONDS)
        return None

    def _ask(self) -> Response:
        if self._headers is None:
            self._headers = self._authenticate()
        return self.client.request("GET", "/latest/meta-data/spot/instance-action", self._headers)

    def _authenticate(self) -> dict[str, str]:
        headers = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
        try:
            response = self.client.request("PUT", "/latest/api/token", headers)
        except TimeoutError:  # The answer does not get past a container's hop limit.
            return {}
        if response.status in (403, 404, 405):
            return {}
        if response.status != 200:
            raise http.client.HTTPException(f"status {response.status} for a token")
        return {"X-aws-ec2-metadata-token": response.text}


def endpoint() -> _metadata.Endpoint:
    mode = _metadata.setting(_MODE_VARIABLE)
    if mode.lower() not in _ADDRESSES:
        raise ValueError(f"{_MODE_VARIABLE} must be IPv4 or IPv6, not {mode!r}")
    return _metadata.endpoint(_ENDPOINT_VARIABLE, default=_ADDRESSES[mode.lower()])


def watchers() -> list[Watcher]:
    if _metadata.is_true(_DISABLED_VARIABLE):
        logging.getLogger("hotscope").warning("not watching AWS: %s is set", _DISABLED_VARIABLE)
        return []
    return [_SpotWatcher(endpoint())]
