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


def detect_locally() -> bool | None:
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
    longest_pause = 25.0  # With POLL_SECONDS, a quarter of the two minutes that a notice leaves.
    _headers: dict[str, str] | None = None
    _is_aws = False

    def poll(self) -> str | None:
        response = self._get("spot/instance-action")
        if response.status == 200:
            notice = json.loads(response.text)
            return f"{notice['action']} at {notice.get('time')}"
        if response.status != 404:
            raise http.client.HTTPException(f"status {response.status}")
        # AWS says 404 for "no notice", but so does a server that knows nothing of AWS.
        self._is_aws = self._is_aws or bool(self._headers) or self._get("instance-id").status != 404
        self.client.closed.wait(POLL_SECONDS)
        if not self._is_aws:
            raise _metadata.NotFoundError("the service has no token and no instance-id")
        return None

    def _get(self, key: str) -> Response:
        for _ in range(2):
            if self._headers is None:
                self._headers = self._authenticate()
            response = self.client.request("GET", f"/latest/meta-data/{key}", self._headers)
            if response.status != 401:
                break
            self._headers = None
        return response

    def _authenticate(self) -> dict[str, str]:
        """Go on without a token if none comes, as past a container's hop limit or a proxy."""
        headers = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
        try:
            response = self.client.request("PUT", "/latest/api/token", headers)
        except (OSError, http.client.HTTPException):
            return {}
        return {"X-aws-ec2-metadata-token": response.text} if response.status == 200 else {}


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
