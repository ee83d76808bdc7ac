"""The calls from a core to the layers above it, whose code needs those layers."""

from .shared import import_late

__getattr__ = import_late(
    globals(),
    """
    _keys.keys:ContextKey  _keys.signatures
    _caches.tracers:reason_not_to_cache
    _compilers.inner_caches:announce_trace_state
    """,
)
