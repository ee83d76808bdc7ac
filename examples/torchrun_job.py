"""A training job that saves a sharded checkpoint when it is preempted, and resumes from it.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torchrun_job.py out

Send SIGTERM to torchrun, which passes it to each rank and its loader's workers. Then run it again.
SIGUSR1 does the same if torchrun has --signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.data import DataLoader

from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, torch_agreement

STEPS = 150


class Batches(torch.utils.data.Dataset):
    def __getitem__(self, seed):
        x = torch.randn(32, 8, generator=torch.Generator().manual_seed(seed))
        return x, x.sum(1, keepdim=True)


def main(checkpoint):
    dist.init_process_group("gloo")
    worker, agree = current_worker(), torch_agreement()
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def state_at(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"step": step, "model": weights, "optimizer": moments}

    def save(step):
        with atomic_write(checkpoint, worker, agree=agree) as staging:
            dcp.save(state_at(step), checkpoint_id=staging)  # Each rank writes a shard.

    start = 0
    if checkpoint.exists():
        dcp.load(state := state_at(0), checkpoint_id=checkpoint)
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(model, optimizer, **parts)
        start = state["step"] + 1

    seeds = [step * worker.world_size + worker.rank for step in range(start, STEPS)]
    loader = DataLoader(Batches(), None, sampler=seeds, num_workers=2)
    with PreemptionGuard(save, agree=agree, signals=[signal.SIGTERM, signal.SIGUSR1]) as guard:
        for step, (x, y) in enumerate(loader, start):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            time.sleep(0.02)  # as if the model were bigger
            if step == start + 1:
                print(f"process {os.getpid()} has trained from step {start}\n", end="", flush=True)
            guard.step(step)
        save(STEPS - 1)  # inside the guard, which holds a late signal back until this is done
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1], "checkpoint"))
