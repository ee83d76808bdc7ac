"""Dask 2026.11's `normalize_chunks_cached`, keyed on the settings that it reads."""

import hotscope
from ports import replaces


@replaces("dask.config")
def _(stock):
    stock.get = hotscope.tracked(stock.get)


@replaces("dask.array.core")
def _(stock):
    stock.normalize_chunks_cached = hotscope.trace_cache(stock.normalize_chunks_cached.__wrapped__)
