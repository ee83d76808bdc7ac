from ._caches.specialize import _specialized, specialize
