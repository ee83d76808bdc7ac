"""Imports SymPy with `trace_cache` where its `cacheit` has `lru_cache`. Also a pytest plugin."""

import functools
import sys
from unittest import mock

import hotscope

assert "sympy" not in sys.modules, "it is too late to swap SymPy's caches"
_lru_cache = functools.lru_cache


def _swapping(*args, **kwargs):
    is_cacheit = sys._getframe(1).f_globals["__name__"] == "sympy.core.cache"
    return (hotscope.trace_cache if is_cacheit else _lru_cache)(*args, **kwargs)


with mock.patch.object(functools, "lru_cache", _swapping):
    import sympy

assert type(sympy.Add.__new__.cache_info()).__module__.startswith("hotscope")
