"""What the search for tracers adds to a cache, and what `follow` takes to start."""

import subprocess
import sys

from harness import Measurement, OtherProcess, Target, is_installed

FRAMEWORKS = [name for name in ("jax", "torch", "tensorflow") if is_installed(name)]
SETUP = """
import hotscope
from hotscope._core.shared import trace_probes

var = hotscope.Var("var", 0)
plain = hotscope.trace_cache(None)(lambda x: [x, var.get()])
other = hotscope.trace_cache(None)(lambda x: slice(x, var.get()))
other(0)
probes = trace_probes[0]
"""
IN_A_TRACE = """
import jax

x = jax.numpy.ones(8)
table = hotscope.trace_cache(None)(lambda i: {"a": [x] * 4, "b": (x, lambda: x), "c": var.get()})

def ten_operations(x):
    for _ in range(5):
        x = jax.lax.sin(x) * x
    return x

def misses(x):
    for i in range(100):
        table(i)
"""
FOLLOW = """
import time, hotscope, {0}
from hotscope.integrations.{0} import follow
var = hotscope.Var("var", 0)
start = time.perf_counter_ns()
follow(var)
print(time.perf_counter_ns() - start)
"""


def outside_targets(label, imports):
    process = OtherProcess(imports + SETUP)
    # With no probes, a core never searches.
    on, off = (f"trace_probes[0] = {p}; " for p in ("probes", "()"))
    for name, clear, statement, at_most in [
        ("a hit", "", "for i in range(1000): other(0)", 1.02),
        ("a miss, of plain data", "plain.cache_clear()", "for i in range(1000): plain(i)", 1.05),
        (
            "a miss, of another object",
            "other.cache_clear()",
            "for i in range(1000): other(i)",
            1.05,
        ),
    ]:
        warm = f"\n{statement}\n{clear}"
        yield Target(
            process.measurement(f"1,000 times {name}, {label}", statement, on + clear + warm),
            process.measurement("with no search", statement, off + clear + warm),
            at_most=at_most,
        )


def follow_target(name):
    def sample():
        return int(subprocess.check_output([sys.executable, "-c", FOLLOW.format(name)]))

    limit = Measurement("20 ms", lambda: 20e6)
    return Target(Measurement(f"the first `follow` of {name}", sample), limit, 1, max_rounds=3)


def targets():
    yield from outside_targets("with no framework", "")
    for imports in dict.fromkeys([*FRAMEWORKS, ", ".join(FRAMEWORKS)] if FRAMEWORKS else []):
        yield from outside_targets(f"after `import {imports}`", f"import {imports}")
    if "jax" in FRAMEWORKS:
        process = OtherProcess(SETUP + IN_A_TRACE)
        trace = "jax.make_jaxpr(lambda x: {}(x))(x)"
        hundred = process.measurement("", trace.format("misses"), "table.cache_clear()")
        yield Target(
            Measurement("a miss inside a trace", lambda: hundred.sample() / 100),
            process.measurement("tracing ten operations", trace.format("ten_operations")),
            at_most=0.1,
        )
    yield from map(follow_target, sorted({"jax", "tensorflow"} & set(FRAMEWORKS)))
