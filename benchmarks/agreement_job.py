"""One of two ranks, which times what it is asked to."""

import os
import shutil
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, jax_agreement, torch_agreement

STEPS = 100

rank, folder, engine = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
dist.init_process_group("gloo", (folder / f"{engine}.rendezvous").as_uri(), rank=rank, world_size=2)
if engine == "jax":
    import jax

    address = f"127.0.0.1:{sys.argv[4]}"
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
agree, checkpoint = jax_agreement() if engine == "jax" else torch_agreement(), folder / "sharded"
gradient, shard = torch.zeros(1), os.urandom(50_000_000)


def train(after_step):
    for step in range(STEPS):
        deadline = time.perf_counter() + 0.01
        dist.all_reduce(gradient)
        while time.perf_counter() < deadline:
            pass
        after_step(step)


def save_shared():
    with atomic_write(checkpoint, current_worker(), agree=agree) as staging:
        (staging / str(rank)).write_bytes(shard)


def save_in_place():
    checkpoint.mkdir(exist_ok=True)
    with open(checkpoint / str(rank), "wb") as file:
        file.write(shard)
        file.flush()
        os.fsync(file.fileno())


with PreemptionGuard(print, agree=agree) as guard:
    work = {
        "guarded": (lambda: train(guard.step), STEPS),
        "bare": (lambda: train(int), STEPS),
        "shared": (save_shared, 1),
        "in place": (save_in_place, 1),
    }
    for request in sys.stdin:
        function, count = work[request.strip()]
        if rank == 0:
            shutil.rmtree(checkpoint, ignore_errors=True)
            os.sync()
        dist.barrier()
        started = time.perf_counter_ns()
        function()
        print((time.perf_counter_ns() - started) // count, flush=True)
dist.destroy_process_group()
