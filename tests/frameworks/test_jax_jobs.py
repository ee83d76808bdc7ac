"""Real processes under `jax.distributed`, on loopback."""

import contextlib
import random
import signal
import subprocess
import sys
import time

import pytest
from support import free_ports, run_python

from hotscope.preemption import jax_agreement

pytestmark = pytest.mark.slow

PRELUDE = """
import itertools, os, signal, sys, time
from pathlib import Path
import jax
from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, jax_agreement

def initialize(port, size=1, rank=0):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
"""
JOB = """
initialize(sys.argv[1], 2, int(sys.argv[2]))
worker, agree = current_worker(), jax_agreement()
assert agree([2**63 - 1 - worker.rank, worker.rank - 2**63]) == [2**63 - 1, 1 - 2**63]
try:
    PreemptionGuard(print)
except ValueError as error:
    print(error, file=sys.stderr)

def save(step):
    with atomic_write(Path("out/ckpt"), worker, agree=agree) as staging:
        (staging / str(worker.rank)).write_text(str(step))

def fail():
    with atomic_write(Path("out/failed"), worker, agree=agree) as staging:
        1 / worker.rank

try:
    fail()
except Exception as error:
    print(worker.is_chief, worker.world_size, type(error).__name__, end=" ")
with PreemptionGuard(save, agree=agree) as guard:
    for step in itertools.count():
        if step == 20:
            kept = jax._src.distributed.global_state.client.key_value_dir_get("hotscope/0/")
            print(len(kept) <= 6, bool(jax._src.xla_bridge._backends), flush=True)
        time.sleep(0.005 * (1 + worker.rank))
        guard.step(step)
"""


@pytest.mark.parametrize("victim", [0, 1])
def test_sigterm_to_one_of_two_processes_saves_both_at_one_step(victim, tmp_path):
    command = sys.executable, "-c", PRELUDE + JOB, str(free_ports(1)[0])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with contextlib.ExitStack() as cleanup:
        jobs = [cleanup.enter_context(subprocess.Popen([*command, r], **options)) for r in "01"]
        for job in jobs:
            cleanup.callback(job.kill)
        assert [job.stdout.readline() for job in jobs] == [
            "True 2 ZeroDivisionError True False\n",
            "False 2 RuntimeError True False\n",
        ]
        jobs[victim].send_signal(signal.SIGTERM)
        logs = [job.communicate(timeout=60)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [143, 143]
    assert all(log.count("this job has 2 workers") == 1 for log in logs)
    first, second = (int((tmp_path / "out/ckpt" / rank).read_text()) for rank in "01")
    assert first == second >= 20


@pytest.mark.parametrize("is_inside", [False, True])
def test_the_guard_saves_in_spite_of_jaxs_handler_which_is_back_afterwards(is_inside):
    code = f"""
{is_inside} or initialize({free_ports(1)[0]})
with PreemptionGuard(print, exit_code=None) as guard:
    {is_inside} and initialize({free_ports(1)[0]})
    guard.step(0), signal.raise_signal(signal.SIGTERM), guard.step(1)
signal.raise_signal(signal.SIGTERM)
print("JAX took that one", flush=True)
os._exit(0)  # JAX can hang if it shuts down just after a notice.
"""
    result = run_python(PRELUDE + code)
    assert result.stdout == "1\nJAX took that one\n"
    assert ("enter the guard after that code" in result.stderr) is is_inside


def start_two(code, folder, cleanup):
    command = sys.executable, "-c", PRELUDE + code, str(free_ports(1)[0])
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": folder}
    jobs = [cleanup.enter_context(subprocess.Popen([*command, r], **options)) for r in "01"]
    for job in jobs:
        cleanup.callback(job.kill)
    return jobs


def test_a_late_notice_saves_both_and_the_job_may_shut_down_inside_a_guard(tmp_path):
    code = """
initialize(sys.argv[1], 2, rank := int(sys.argv[2]))
agree = jax_agreement()
with PreemptionGuard(print, agree=agree, exit_code=None) as guard:
    guard.step(0), guard.step(1), rank and guard.request()
with PreemptionGuard(print, agree=agree) as guard:
    guard.step(0), jax.distributed.shutdown()
"""
    with contextlib.ExitStack() as cleanup:
        for job in start_two(code, tmp_path, cleanup):
            assert (job.communicate(timeout=60)[0], job.returncode) == ("1\n", 0)


ORBAX_JOB = """
import functools, numpy as np, orbax.checkpoint as ocp

# Gloo would listen on the address of the host's name.
xla = jax._src.lib.xla_client._xla
on_loopback = functools.partial(xla.make_gloo_tcp_collectives, hostname="127.0.0.1")
xla.make_gloo_tcp_collectives = on_loopback
jax.config.update("jax_cpu_collectives_implementation", "gloo")
initialize(sys.argv[1], 2, int(sys.argv[2]))
worker, agree, path = current_worker(), jax_agreement(), Path("ckpt").absolute()
mesh = jax.sharding.Mesh(np.array(jax.devices()), ["x"])
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
checkpointer = ocp.StandardCheckpointer()

def state(step):
    shard = np.full(100_000, step, "int32")
    return {"w": jax.make_array_from_callback((200_000,), sharding, lambda index: shard)}

def save(step):
    with atomic_write(path, worker, agree=agree) as staging:
        checkpointer.save(staging / "state", state(step))

found = -1
if path.exists():
    (shard,) = checkpointer.restore(path / "state", state(0))["w"].addressable_shards
    (found,) = np.unique(shard.data).tolist()
print("step", found, flush=True)
with PreemptionGuard(save, agree=agree) as guard:
    for step in itertools.count(found + 1):
        save(step)
        print("step", step, flush=True)
        guard.step(step)
"""


@pytest.mark.thorough
def test_processes_that_save_with_orbax_and_are_killed_at_random_restart_whole(tmp_path):
    pytest.importorskip("orbax.checkpoint", reason="only the main environment has it")

    def steps_of(job):
        return (int(line.split()[1]) for line in job.stdout if line.startswith("step"))

    chance, expected = random.Random(0), {-1}
    for _ in range(9):
        with contextlib.ExitStack() as cleanup:
            jobs = start_two(ORBAX_JOB, tmp_path, cleanup)
            (found,) = {next(steps_of(job)) for job in jobs}
            assert found in expected
            assert {next(steps_of(job)) for job in jobs} == {found + 1}
            for job in chance.sample(jobs, 2):
                time.sleep(chance.uniform(0, 0.5))
                job.kill()
            reported = max([found + 1, *(step for job in jobs for step in steps_of(job))])
            expected = {reported, reported + 1}


def test_an_agreement_needs_jax_distributed():
    with pytest.raises(RuntimeError, match=r"call jax.distributed.initialize\(\) before"):
        jax_agreement()
