"""hotscope without a framework: a small tracer over a sharded variable."""

import contextvars
import threading
import timeit
from concurrent.futures import ThreadPoolExecutor

import hotscope
from hotscope import in_save_context

log_level = hotscope.Var("demo.log_level", "info")


class ShardedVariable:
    def __init__(self, name, shards):
        self.name, self.shards = name, shards

    @property
    def variables(self):
        """The shards, or in a save the one variable that they make up."""
        return [self.name] if in_save_context() else [f"{self.name}/{i}" for i in self.shards]


@hotscope.trace_cache  # Nobody lists what this depends on.
def trace_sum(variable):
    return " + ".join(f"sum({part})" for part in variable.variables)


def show(situation):
    misses = trace_sum.cache_info().misses
    code = trace_sum(table)
    traced = trace_sum.cache_info().misses > misses
    print(f"{situation:26}{code:30}{f'traced ({trace_sum.explain()})' if traced else 'hit'}")


print(f"hotscope, {hotscope.backend} core\n")
table = ShardedVariable("table", range(2))
show("first call")
show("second call")
with log_level.scope("debug"):
    show("unread variable changed")
with hotscope.save_context(hotscope.SaveOptions()), ThreadPoolExecutor(1) as pool:
    show("exporting")
    pool.submit(show, "another thread meanwhile").result()

print("\nOne read:")
context_var, local = contextvars.ContextVar("saving", default=False), threading.local()
local.saving = False
for read in ("in_save_context()", "context_var.get()", "local.saving"):
    seconds = min(timeit.repeat(f"{read};" * 10, globals=globals(), number=10_000, repeat=20))
    print(f"  {read:18} {seconds * 1e4:5.1f} ns")
