import contextlib
import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from support import ROOT, free_ports, run, run_python
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from hotscope.preemption import torch_agreement

pytestmark = pytest.mark.slow

JOB = ROOT / "examples" / "torchrun_job.py"


def torchrun(script, *args, ranks=2):
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"),
        *map(str, (script, *args)),
    ]


def preempt(script, folder):
    """Signal each rank's process group as torchrun does, but with one rank lagging."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(torchrun(script, folder), **options) as job:
        try:
            ranks = [int(job.stdout.readline().split()[1]) for _ in range(2)]
            os.kill(ranks[1], signal.SIGSTOP)
            for rank in ranks:
                assert os.getpgid(rank) == rank
                os.killpg(rank, signal.SIGTERM)
            time.sleep(1)
            with contextlib.suppress(ProcessLookupError):
                os.kill(ranks[1], signal.SIGCONT)
            return job.communicate(timeout=120)[1]
        finally:
            job.terminate()


def load(folder):
    dcp_to_torch_save(folder / "checkpoint", folder / "whole.pt")
    return torch.load(folder / "whole.pt")


def test_sigterm_to_the_process_groups_saves_one_step_and_the_job_resumes_exactly(tmp_path):
    log = preempt(JOB, folder := tmp_path / "preempted")
    assert re.search(r"exitcode\s*: 143", log)
    assert os.listdir(folder) == ["checkpoint"]
    step = load(folder)["step"]
    assert re.findall(r"saved step (\d+)", log) == [str(step)] * 2

    assert run(*torchrun(JOB, folder)).stdout.count(f"from step {step + 1}\n") == 2
    run(*torchrun(JOB, tmp_path / "whole"))
    resumed, whole = load(folder), load(tmp_path / "whole")
    assert resumed["step"] == whole["step"] > step
    torch.testing.assert_close(resumed["model"], whole["model"], rtol=0, atol=0)


def test_without_ignore_notices_the_log_says_why_nothing_was_saved():
    code = """
        import os, subprocess, time, torch
        from hotscope.preemption import PreemptionGuard

        os.setsid()
        with PreemptionGuard(print) as guard:
            for step, _ in enumerate(torch.utils.data.DataLoader(range(10**4), num_workers=2)):
                if step == 2:
                    subprocess.run(f"kill -TERM -{os.getpid()}", shell=True, start_new_session=True)
                    time.sleep(60)
                guard.step(step)
    """
    result = run_python(code, check=False)
    assert result.stdout == ""
    assert re.search(
        "nothing was saved for SIGTERM.*worker_init_fn=.*ignore_notices", result.stderr
    )


FAILING_SAVE = """
import sys
import torch.distributed as dist
from hotscope.distributed import _rounds
from hotscope.preemption import PreemptionGuard, torch_agreement

rank, rendezvous, has_collective = int(sys.argv[1]), sys.argv[2], sys.argv[3] == "True"
dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
_rounds.FAILURE_WAIT_SECONDS = 1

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
