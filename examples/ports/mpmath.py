"""mpmath 1.4's `memoize`, keyed on the rounding mode too.

Arithmetic takes that mode from a list and not from the getter, so the cache has to ask for it.
"""

import functools

import hotscope
from ports import replaces


@replaces("mpmath.ctx_mp_python")
def _(stock):
    context = stock.PythonMPContext
    context.rounding = context.rounding.getter(hotscope.tracked(context.rounding.fget))


@replaces("mpmath.ctx_base")
def _(stock):
    def memoize(context, function, by_precision=stock.StandardBaseContext.memoize):
        @hotscope.trace_cache
        def for_this_rounding():
            getattr(context, "rounding", None)
            return by_precision(context, function)

        return functools.wraps(function)(lambda *args, **kw: for_this_rounding()(*args, **kw))

    stock.StandardBaseContext.memoize = memoize
