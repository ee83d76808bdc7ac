import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from support import ROOT, free_ports, run

from hotscope.preemption import torch_agreement

pytestmark = pytest.mark.slow


def torchrun(script, *args, ranks=3):
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"),
        *map(str, (script, *args)),
    ]


def test_sigterm_to_one_lagging_rank_saves_one_step_and_the_job_resumes_exactly(tmp_path):
    script, folder = ROOT / "examples" / "torchrun_job.py", tmp_path / "preempted"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(torchrun(script, folder), **options) as job:
        try:
            started = "".join(job.stdout.readline() for _ in range(3))
            victim = int(re.search(r"rank 1 is process (\d+)", started)[1])
            os.kill(victim, signal.SIGSTOP)
            os.kill(victim, signal.SIGTERM)
            time.sleep(1)
            os.kill(victim, signal.SIGCONT)
            log = job.communicate(timeout=120)[1]
        finally:
            job.terminate()

    step = torch.load(folder / "checkpoint.pt")["step"]
    assert re.findall(r"saved step (\d+)", log) == [str(step)] * 3
    assert re.search(r"exitcode\s*: 143", log)
    assert os.listdir(folder) == ["checkpoint.pt"]

    assert run(*torchrun(script, folder)).stdout.count(f"from step {step + 1}\n") == 3
    run(*torchrun(script, tmp_path / "whole"))
    resumed, whole = (torch.load(f / "checkpoint.pt") for f in (folder, tmp_path / "whole"))
    assert resumed["step"] == whole["step"] > step
    torch.testing.assert_close(resumed["model"], whole["model"], rtol=0, atol=0)


FAILING_SAVE = """
import sys
import torch.distributed as dist
from hotscope.preemption import PreemptionGuard, _guard, torch_agreement

rank, rendezvous, has_collective = int(sys.argv[1]), sys.argv[2], sys.argv[3] == "True"
dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
_guard.FAILURE_WAIT_SECONDS = 1

def save(step):
    if rank == 0:
        raise OSError("the disk is full")
    if has_collective:
        dist.barrier()

with PreemptionGuard(save, agree=torch_agreement()) as guard:
    guard.request()
    guard.step(0)
"""


@pytest.mark.parametrize("has_collective", [False, True])
def test_a_failed_save_leaves_no_rank_hanging(tmp_path, has_collective):
    arguments = [(tmp_path / "rendezvous").as_uri(), str(has_collective)]
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", FAILING_SAVE, rank, *arguments],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        logs = [rank.communicate(timeout=120)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert "OSError: the disk is full" in logs[0]
    assert ("RuntimeError" if has_collective else "another worker failed to save") in logs[1]
    assert not {rank.returncode for rank in ranks} & {0, 143}


def test_the_agreement_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        torch_agreement()
