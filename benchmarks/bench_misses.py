"""What a cache costs when it misses, when arguments are awkward, and for the work in a trace."""

import decimal
import functools
import itertools
import sys

from harness import Case, Measurement, Target, optional, timed

import hotscope
from hotscope import trace_cache, tracing

numpy = optional("numpy")
sympy = optional("sympy")

var = hotscope.Var("bench.miss", 0)
stack = hotscope.Stack("bench.miss_stack")
selector = hotscope.Var("bench.selector", 0)
choices = [hotscope.Var(f"bench.choice{i}", 0) for i in range(1000)]
MISSES = 1000


def misses(name, decorator, maxsize, scoped=False, read=None):
    cached = decorator(maxsize)((lambda x: read()) if read else lambda x: var.get())

    def by_argument():
        for i in range(MISSES):
            cached(i)

    def by_value():
        for i in range(MISSES):
            with var.scope(i):
                cached(0 if decorator is trace_cache else i)

    def prepare():
        cached.cache_clear()
        return by_value if scoped else by_argument

    return timed(name, prepare, MISSES)


def fibonacci(name, decorator, n):
    @decorator(None)
    def fib(n):
        return var.get() + 1 if n < 2 else fib(n - 1) + fib(n - 2) + var.get()

    def prepare():
        fib.cache_clear()
        return lambda: fib(n)

    return timed(name, prepare, n)


def miss_targets():
    for label, maxsize, scoped, limit in [
        ("a miss", None, False, 1.5 if sys.version_info < (3, 12) else 1.8),
        ("a miss that evicts", 128, False, 1.5),
        ("a scope, and a miss for old arguments under its value", 128, True, None),
    ]:
        ours = misses(label, trace_cache, maxsize, scoped)
        peer = misses("`lru_cache`'s", functools.lru_cache, maxsize, scoped)
        headline = "A cache miss, against lru_cache's" if label == "a miss" else None
        yield Target(ours, peer, at_most=limit, headline=headline)
    getter = hotscope.tracked(lambda: 0)
    yield Target(
        misses("a miss on a tracked getter", trace_cache, None, read=getter),
        misses("`lru_cache`'s", functools.lru_cache, None, read=getter),
    )
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 4000))
    ours = fibonacci("fib(1000), for each step", trace_cache, 1000)
    yield Target(ours, fibonacci("`lru_cache`'s", functools.lru_cache, 1000), at_most=5)
    yield Target(ours, fibonacci("fib(250), for each step", trace_cache, 250), at_most=1.5)


class Quantity:
    def __float__(self):
        return 1.5


def argument_targets():
    arguments = {
        "`complex`": lambda: complex(1.5, 2),
        "`Decimal`": lambda: decimal.Decimal("1.5"),
        "a class with `__float__`": functools.cache(Quantity),
    }
    if numpy:
        arguments["`np.float32`"] = lambda: numpy.float32(1.5)
    if sympy:
        arguments["a SymPy symbol"] = lambda: sympy.Symbol("x")
    for label, make in arguments.items():
        cases = []
        for name, decorator in [
            (f"a hit on {label}", trace_cache()),
            ("`lru_cache(typed=True)`'s", functools.lru_cache(typed=True)),
        ]:
            cached = decorator(lambda x: var.get())
            cached(make())
            # An equal object, and not the stored one, wherever the type allows.
            cases.append(Case(name, "f(x)", {"f": cached, "x": make()}))
        yield Target(*cases, at_most=2)


def traced(case, depth):
    """The same case, timed `depth` cached calls deep."""

    def sample():
        descend = trace_cache(lambda n: descend(n - 1) if n > 1 else case.sample())
        return descend(depth)

    return Measurement(f"{case.name}, {depth} trace{'s' * (depth > 1)} deep", sample)


def in_trace_targets():
    names = {
        "var": var,
        "stack": stack,
        "keys": hotscope.KeyBuilder(var, *choices[:45]),
        "inner": trace_cache(lambda x: var.get()),
        "execution_context": tracing.execution_context,
    }
    for label, statement in [
        ("a scope and its read", "with var.scope(1): var.get()"),
        ("push and top", "with stack.push(1): stack.top()"),
        ("`key()`", "keys.key()"),
        ("a hit", "inner(1)"),
        ("`execution_context()`", "execution_context()"),
    ]:
        case = Case(label, statement, names)
        yield Target(traced(case, 1), Measurement("outside a trace", case.sample), at_most=3)
        yield Target(traced(case, 100), traced(case, 1), at_most=1.2)


def read_set_targets():
    def cycling(name, function):
        cached = trace_cache(None)(function)
        for i in range(1000):
            with selector.scope(i):
                cached()
        order = itertools.cycle(range(1000))
        names = {"f": cached, "selector": selector, "order": order}
        return Case(name, "with selector.scope(next(order)): f()", names)

    many = cycling("a hit among 1,000 read sets", lambda: choices[selector.get()].get())
    one = cycling("among 1,000 values of one", lambda: choices[selector.get() * 0].get())
    yield Target(many, one, at_most=3)


def targets():
    yield from miss_targets()
    yield from argument_targets()
    yield from in_trace_targets()
    yield from read_set_targets()
