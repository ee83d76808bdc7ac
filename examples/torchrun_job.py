"""A training job that saves one checkpoint when any rank is preempted, and resumes from it.

    torchrun --nproc-per-node 3 --master-addr 127.0.0.1 examples/torchrun_job.py out

Send SIGTERM to one of the processes that it names, then run it again.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, torch_agreement

STEPS = 150

dist.init_process_group("gloo")
worker, checkpoint = current_worker(), Path(sys.argv[1], "checkpoint.pt")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def train(step):
    seed = step * worker.world_size + worker.rank
    x = torch.randn(32, 8, generator=torch.Generator().manual_seed(seed))
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    optimizer.step()
    time.sleep(0.02)  # as if the model were bigger


def save(step):
    state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    with atomic_write(checkpoint, worker) as staging:
        torch.save(state, staging)


start = 0
if checkpoint.exists():
    state = torch.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"] + 1

with PreemptionGuard(save, agree=torch_agreement()) as guard:
    print(f"rank {worker.rank} is process {os.getpid()}, from step {start}\n", end="", flush=True)
    for step in range(start, STEPS):
        train(step)
        guard.step(step)
    save(STEPS - 1)  # inside the guard, which holds a late signal back until this is done

dist.destroy_process_group()
