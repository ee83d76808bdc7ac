"""SymPy 1.14's `global_parameters`, `evaluate`, `distribute` and `cacheit`.

SymPy empties every cache, for all threads, whenever one thread changes a flag. Here a result is
kept under the flags that it read, so nothing is emptied and threads do not disturb each other.
"""

import hotscope
from ports import replaces


class Parameters(hotscope.Config, name="sympy"):
    evaluate: bool = True
    distribute: bool = True
    exp_is_pow: bool = False


parameters = Parameters()


class evaluate:
    """One of these may be entered while it is open, so each entry gets a scope of its own."""

    def __init__(self, x):
        self.x, self.scopes = x, []

    def __enter__(self):
        self.scopes.append(parameters.variables["evaluate"].scope(self.x))
        self.scopes[-1].__enter__()

    def __exit__(self, *exc_info):
        self.scopes.pop().__exit__(*exc_info)


def cacheit(stock, function):
    cached = hotscope.trace_cache(stock.SYMPY_CACHE_SIZE, unhashable="call")(function)
    stock.CACHE.append(cached)
    return cached


@replaces("sympy.core.cache")
def _(stock):
    if stock.USE_CACHE == "yes":
        stock.cacheit = lambda function: cacheit(stock, function)


@replaces("sympy.core.parameters")
def _(stock):
    stock.global_parameters = parameters
    stock.evaluate = evaluate
    stock.distribute = parameters.variables["distribute"].scope
    stock._exp_is_pow = parameters.variables["exp_is_pow"].scope
