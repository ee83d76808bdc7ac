"""The calls from a core to the layers above it. Each is imported at its first use."""

from .shared import import_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOMES = {
    "ContextKey": "_keys.keys",
    "Watch": "_carry.switches",
    "adopt": "_carry.snapshots",
    "announce_trace_state": "_compilers.inner_caches",
    "decorate": "_carry.decorators",
    "describe_snapshot": "_carry.snapshots",
    "hear_workers": "_carry.workers",
    "hide_requests_from_threads": "_carry.handoffs",
    "list_snapshot": "_carry.snapshots",
    "options_of": "_options.config",
    "reason_not_to_cache": "_caches.tracers",
    "reduce_options": "_carry.pickles",
    "reduce_snapshot": "_carry.pickles",
    "require_settable": "_options.config",
    "unknown_option_error": "_options.config",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(name)
    found = globals()[name] = import_from(_HOMES[name], name)
    return found
