"""hotscope without a framework."""

import contextvars
import threading
import timeit
from concurrent.futures import ThreadPoolExecutor

import hotscope
from hotscope import in_save_context


class ShardedVariable:
    def __init__(self, *shards):
        self.shards = list(shards)

    @property
    def variables(self):
        """The shards, or in a save the one variable that they make up."""
        if in_save_context():
            return [[item for shard in self.shards for item in shard]]
        return self.shards


table = ShardedVariable([1, 2], [3, 4])
print(f"hotscope, {hotscope.backend} core")
print("training:        ", table.variables)
with hotscope.save_context(hotscope.SaveOptions()), ThreadPoolExecutor(1) as pool:
    print("exporting:       ", table.variables)
    print("on another thread:", pool.submit(lambda: table.variables).result())

context_var, local = contextvars.ContextVar("saving", default=False), threading.local()
local.saving = False
for read in ("in_save_context()", "context_var.get()", "local.saving"):
    seconds = min(timeit.repeat(f"{read};" * 10, globals=globals(), number=10_000, repeat=20))
    print(f"{read:18} {seconds * 1e4:5.1f} ns")
