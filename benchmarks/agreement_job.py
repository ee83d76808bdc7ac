"""One of two ranks. Rank 0 times 10 ms steps with and without the guard, on request."""

import sys
import time

import torch
import torch.distributed as dist

from hotscope.preemption import PreemptionGuard, torch_agreement

STEPS = 100

rank, rendezvous = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
gradient = torch.zeros(1)

with PreemptionGuard(print, agree=torch_agreement()) as guard:
    for request in sys.stdin:
        dist.barrier()
        started = time.perf_counter_ns()
        for step in range(STEPS):
            deadline = time.perf_counter() + 0.01
            dist.all_reduce(gradient)
            while time.perf_counter() < deadline:
                pass
            if request.strip() == "guarded":
                guard.step(step)
        print((time.perf_counter_ns() - started) // STEPS, flush=True)
dist.destroy_process_group()
