"""Sharded checkpoints of real ranks, on loopback."""

import json
import sys

import pytest
from support import free_ports, run

pytestmark = pytest.mark.slow

# The ranks are forked, so that PyTorch is imported once.
PRELUDE = """
import datetime, itertools, os, random, signal, sys, time, traceback
from pathlib import Path
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import torch_agreement

jobs = itertools.count()

def start(work):
    rendezvous, ranks = Path(f"rendezvous{next(jobs)}").absolute().as_uri(), []
    for rank in range(2):
        if (pid := os.fork()) == 0:
            try:
                timeout = datetime.timedelta(seconds=30)
                dist.init_process_group("gloo", rendezvous, timeout, 2, rank)
                work(current_worker(), torch_agreement(dist.group.WORLD))
                os._exit(0)
            except BaseException as error:
                print(f"{rank}: {error!r}\\n", end="", flush=True)
                os._exit(1)
        ranks.append(pid)
    return ranks

def wait(ranks):
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in ranks]

def save(worker, agree, version):
    with atomic_write("out/ckpt", worker, agree=agree) as staging:
        dcp.save({str(worker.rank): torch.full([20_000], version)}, checkpoint_id=staging)

def load():
    dcp.load(state := {key: torch.zeros(20_000) for key in "01"}, checkpoint_id="out/ckpt")
    (version,) = torch.cat([*state.values()]).unique().tolist()
    return version

torch.set_num_threads(1)
"""


def test_a_sharded_save_is_whole_with_an_agreement_and_refused_without(tmp_path):
    code = """
print(wait(start(lambda worker, agree: save(worker, agree, 1.0))), load(), flush=True)
print(wait(start(lambda worker, agree: save(worker, False, 2.0))), load(), os.listdir("out"))
"""
    first, error, last = run(sys.executable, "-c", PRELUDE + code, cwd=tmp_path).stdout.splitlines()
    assert (first, last) == ("[0, 0] 1.0", "[1, 0] 1.0 ['ckpt']")
    assert ".metadata lists '__1_0.distcp'" in error and "agree=" in error


def test_100_kills_of_a_random_rank_leave_a_whole_checkpoint_and_no_rank_hanging(tmp_path):
    code = """
def keep_saving(worker, agree):
    save(worker, agree, 1000.0 * kill)
    started = time.perf_counter()
    save(worker, agree, 1000.0 * kill)
    os.write(sender, b"%12f" % (time.perf_counter() - started))
    for count in itertools.count(1):
        save(worker, agree, 1000.0 * kill + count)

random.seed(0)
receiver, sender = os.pipe()
outcomes, interrupted = set(), 0
wait(start(lambda worker, agree: save(worker, agree, 0.0))), load()
for kill in range(100):
    ranks = start(keep_saving)
    duration = max(float(os.read(receiver, 12)) for _ in ranks)
    time.sleep(random.uniform(0, 2 * duration))
    os.kill(ranks.pop(victim := random.randrange(2)), signal.SIGKILL)
    assert wait(ranks) == [1]
    os.wait()
    assert load() // 1000 == kill
    outcomes.add((victim, load() % 1000 > 0))
    interrupted += len(os.listdir("out")) > 1
wait(start(lambda worker, agree: save(worker, agree, 0.0)))
print(len(outcomes), interrupted > 10, os.listdir("out"))
"""
    output = run(sys.executable, "-c", PRELUDE + code, cwd=tmp_path, timeout=600).stdout
    assert output.splitlines()[-1] == "4 True ['ckpt']"
    # Once in some hundreds of kills, Gloo misses a death in mid-send, and waits out its timeout.
    assert output.count("Timed out") <= 2


FABRIC = """
import dataclasses, json, sys
from lightning_fabric import Fabric
from hotscope.distributed import atomic_write, current_worker

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
worker = current_worker()
with atomic_write("ckpt", worker, agree=False) as staging, open(staging, "w") as file:
    file.write(str(fabric.global_rank))
print(json.dumps(dataclasses.astuple(worker)) + "\\n", end="", flush=True)
fabric.barrier()
"""


def test_lightnings_own_launcher_gives_one_chief(tmp_path):
    (script := tmp_path / "job.py").write_text(FABRIC)
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    lines = run(sys.executable, script, cwd=tmp_path, env=env).stdout.splitlines()
    assert sorted(map(json.loads, lines)) == [["worker", r, r, 2, r == 0] for r in (0, 1)]
    assert (tmp_path / "ckpt").read_text() == "0"


def test_a_group_wins_over_a_launcher_with_no_more_ranks_and_needs_an_agreement(tmp_path):
    code = """
import pytest
from hotscope.preemption import PreemptionGuard

def work(worker, agree):
    for unsafe in (lambda: PreemptionGuard(print), lambda: save(None, None, 1.0)):
        with pytest.raises(ValueError, match="agree="):
            unsafe()
    PreemptionGuard(print, agree=False)
    seen = []
    for tasks in "123":
        os.environ.update(SLURM_PROCID="0", SLURM_STEP_NUM_TASKS=tasks)
        seen.append((current_worker().rank, current_worker().world_size))
    assert seen == [(worker.rank, 2), (worker.rank, 2), (0, 3)]
    dist.barrier()

print(wait(start(work)))
"""
    assert run(sys.executable, "-c", PRELUDE + code, cwd=tmp_path).stdout == "[0, 0]\n"
