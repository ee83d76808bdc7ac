from ._caches.cache import CacheInfo, Settings
