from ._caches.trace_cache import _cached, trace_cache
