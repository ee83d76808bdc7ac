"""matplotlib 3.11's caches of text, keyed on the `rcParams` that they read.

Nothing changes about how `rcParams` is kept or written.
"""

import functools
import os

import hotscope
from ports import replaces


@replaces("matplotlib")
def _(stock):
    stock.RcParams.__getitem__ = hotscope.tracked(stock.RcParams.__getitem__)


@replaces("matplotlib.font_manager")
def _(stock):
    find, getenv = stock.FontManager.findfont, hotscope.tracked(os.getenv)

    @functools.wraps(find)
    def findfont(*args, **kwargs):
        getenv("MPL_IGNORE_SYSTEM_FONTS")  # which `find` reads untracked
        return find(*args, **kwargs)

    stock.FontManager.findfont = findfont
    stock.findfont = stock.fontManager.findfont


@replaces("matplotlib.mathtext")
def _(stock):
    parser = stock.MathTextParser
    parse = hotscope.trace_cache(50)(parser._parse_cached.__wrapped__)
    # Callers spell `antialiased` as 1 and as True, which only `lru_cache` takes for the same.
    parser._parse_cached = lambda self, text, dpi, font, antialiased, flags: parse(
        self, text, dpi, font, bool(antialiased), flags
    )


@replaces("matplotlib.text")
def _(stock):
    @hotscope.trace_cache(4096, weak=True)  # in place of an `lru_cache` for each renderer
    def metrics(renderer, text, font, ismath, dpi):
        return renderer.get_text_width_height_descent(text, font, ismath)

    stock._get_text_metrics_function = lambda renderer: metrics.__get__(renderer)
