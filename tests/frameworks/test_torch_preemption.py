import contextlib
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import torch
from support import ROOT, free_ports, run
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from hotscope.preemption import torch_agreement

pytestmark = pytest.mark.slow

JOB = ROOT / "examples" / "torchrun_job.py"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def torchrun(script, *args, ranks=2):
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"),
        *map(str, (script, *args)),
    ]


def preempt(script, folder):
    """Signal each rank's process group as torchrun does, but with one rank lagging."""
    with subprocess.Popen(torchrun(script, folder), **PIPES) as job:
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


def test_the_manuals_launch_line_lets_sigusr1_to_torchrun_save(tmp_path):
    manual = (ROOT / "docs" / "preemption.md").read_text("utf-8")
    (option,) = re.findall(r"^torchrun (--signals-to-handle=\S+)", manual, re.M)
    with subprocess.Popen(torchrun(option, JOB, tmp_path), **PIPES) as job:
        job.stdout.readline(), job.stdout.readline()
        job.send_signal(signal.SIGUSR1)
        log = job.communicate(timeout=120)[1]
    assert re.findall(r"saved step (\d+)", log) == [str(load(tmp_path)["step"])] * 2


SAVING_OFTEN = """
import itertools, os, sys, time
from pathlib import Path
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, torch_agreement

dist.init_process_group("gloo")
worker, agree, path = current_worker(), torch_agreement(), Path(sys.argv[1], "checkpoint")
name, start = f"rank{worker.rank}", 0

def save(step):
    with atomic_write(path, worker, agree=agree) as staging:
        dcp.save({name: torch.full([200_000], step)}, checkpoint_id=staging)

if path.exists():
    dcp.load(state := {name: torch.full([200_000], 0)}, checkpoint_id=path)
    start = int(state[name][0]) + 1
with PreemptionGuard(save, agree=agree) as guard:
    for step in torch.utils.data.DataLoader(range(start, 10**6), None, num_workers=2):
        save(step)
        print(f"{os.getpid()} {step}\\n", end="", flush=True)
        guard.step(step)
"""


@pytest.mark.thorough
def test_ranks_with_loader_workers_that_are_killed_at_random_leave_a_whole_checkpoint(tmp_path):
    (script := tmp_path / "job.py").write_text(SAVING_OFTEN)
    chance, step = random.Random(0), -1
    for _ in range(8):
        with subprocess.Popen(torchrun(script, tmp_path), **PIPES) as job:
            try:
                first_steps = {}
                while len(first_steps) < 2:
                    first_steps.setdefault(*map(int, job.stdout.readline().split()))
                time.sleep(chance.uniform(0, 0.5))
                for rank in chance.sample(sorted(first_steps), chance.randint(1, 2)):
                    os.kill(rank, signal.SIGKILL)
                # This ends only once the loaders' workers have, too.
                lines = job.stdout.readlines()
                job.communicate(timeout=120)
            finally:
                job.terminate()
        assert set(first_steps.values()) == {step + 1}
        reported = max([step + 1, *(int(line.split()[1]) for line in lines)])
        state = load(tmp_path)
        (step,) = torch.cat([state["rank0"], state["rank1"]]).unique().tolist()
        assert step in (reported, reported + 1)


LOADER = """
import os, subprocess, sys
from hotscope.preemption import PreemptionGuard, ignore_notices

def own_init(worker):
    global is_initialized
    is_initialized = True

def collate(batch):
    return "is_initialized" in globals()

def notify_all():
    subprocess.run(f"kill -TERM -{os.getpid()}", shell=True, start_new_session=True)

def new_loader(**options):
    from torch.utils.data import DataLoader

    init = {"own init": own_init, "ignore_notices": ignore_notices}.get(case)
    options.update(multiprocessing_context=method, worker_init_fn=init, collate_fn=collate)
    return DataLoader(range(40), num_workers=2, **options)

if __name__ == "__main__":
    method, case = sys.argv[1:]
    os.setsid()
    if case == "persistent":
        list(loader := new_loader(persistent_workers=True))
    elif case == "running":
        batches = iter(new_loader())
    with PreemptionGuard(print) as guard:
        if case == "persistent":
            batches = iter(loader)
        elif case != "running":
            assert "torch" not in sys.modules
            batches = iter(loader := new_loader())
            assert loader.worker_init_fn in (None, own_init, ignore_notices)
        first = [] if case == "at once" else [next(batches) for _ in range(10)]
        notify_all()
        whole = [*first, *batches]
        guard.step((len(whole), set(whole)))
"""


@pytest.mark.parametrize(
    ("method", "case"),
    [
        *itertools.product(["fork", "spawn", "forkserver"], ["at once", "own init"]),
        *itertools.product(["fork"], ["ignore_notices", "persistent", "running"]),
        ("spawn", "running"),
    ],
)
def test_a_loaders_workers_outlive_a_signal_to_the_whole_job(tmp_path, method, case):
    (script := tmp_path / "job.py").write_text(LOADER)
    result = run(sys.executable, script, method, case, check=False, timeout=120)
    expected = f"(40, {{{case == 'own init'}}})\n"
    assert (result.stdout, result.returncode) == (expected, 143), result.stderr
    assert "Traceback" not in result.stderr


def test_running_workers_of_a_fork_server_are_refused(tmp_path):
    (script := tmp_path / "job.py").write_text(LOADER)
    result = run(sys.executable, script, "forkserver", "persistent", check=False, timeout=120)
    assert re.search(
        "RuntimeError: .*not iterate over the loader until you are inside", result.stderr
    )


RANK = """
import itertools, sys, time
import torch, torch.distributed as dist
from hotscope.preemption import PreemptionGuard, torch_agreement

rank = int(sys.argv[1])

def join():
    dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
"""


def run_ranks(code, folder):
    """Return each rank's (exit code, output, log)."""
    command = sys.executable, "-c", RANK + textwrap.dedent(code)
    rendezvous = (folder / "rendezvous").as_uri()
    with contextlib.ExitStack() as cleanup:
        ranks = [subprocess.Popen([*command, rank, rendezvous], **PIPES) for rank in "01"]
        for rank in ranks:
            cleanup.enter_context(rank), cleanup.callback(rank.kill)
        outputs = [rank.communicate(timeout=120) for rank in ranks]
    return [(rank.returncode, *output) for rank, output in zip(ranks, outputs, strict=True)]


def test_a_group_with_no_agreement_is_refused_whenever_it_is_set_up(tmp_path):
    code = """
        import pytest

        def refused():
            return pytest.raises(ValueError, match=r"2 workers.*torch_agreement.*agree=False")

        early = PreemptionGuard(pytest.fail)
        with refused(), PreemptionGuard(pytest.fail) as ending:
            ending.step(0)
            with refused(), PreemptionGuard(pytest.fail) as guard:
                join()
                guard.step(0)
            ending.request()
        with refused():
            early.__enter__()
        with refused():
            PreemptionGuard(print)
        for agree in (False, torch_agreement(), torch_agreement(dist.group.WORLD)):
            with PreemptionGuard(print, agree=agree, exit_code=None) as guard:
                guard.step("saved"), guard.request()
        dist.destroy_process_group()
    """
    for exit_code, output, log in run_ranks(code, tmp_path):
        assert (exit_code, output) == (0, "saved\n" * 3), log


def test_one_ranks_notice_in_a_slow_phase_or_after_the_last_step_saves_both(tmp_path):
    code = """
        import threading

        join()
        agree = torch_agreement()
        with PreemptionGuard(print, agree=agree, exit_code=None) as guard:
            for step in itertools.count():
                dist.all_reduce(torch.ones(1))
                for thread in threading.enumerate():
                    if step >= 300 and thread.name == "hotscope: schedule":
                        thread.join()  # A slow step is one that outlasts the guard's pause.
                if (rank, step) == (1, 301):
                    guard.request()
                if guard.step(step):
                    break
        with PreemptionGuard(print, agree=agree, exit_code=None) as guard:
            guard.step(0), guard.step("last"), rank and guard.request()
        with PreemptionGuard(print, agree=agree) as guard:
            guard.step(0)
            dist.destroy_process_group()
    """
    for exit_code, output, log in run_ranks(code, tmp_path):
        assert (exit_code, output) == (0, "301\nlast\n"), log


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
