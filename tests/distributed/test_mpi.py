"""Real launchers of MPI, where they are on the PATH. `make test-mpi` installs them."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import run, tree

pytestmark = pytest.mark.slow

HYDRA = "mpiexec.hydra -hosts 127.0.0.1 -iface lo -launcher fork"
OPEN_MPI = "--allow-run-as-root --map-by :OVERSUBSCRIBE --host localhost"
JOB = """
import itertools, os, sys
from pathlib import Path
from hotscope.distributed import atomic_write, current_worker

worker = current_worker()
try:
    with atomic_write("ckpt"):
        sys.exit("an unnamed writer may write")
except ValueError:
    pass
for step in itertools.count():
    with atomic_write(Path("out/ckpt"), worker, agree=False) as staging:
        staging.mkdir()
        for name in "abc":
            (staging / name).write_text(f"rank {worker.rank}, step {step}")
    if step == 0:
        os.write(1, b"%d %d\\n" % (worker.rank, os.getpid()))
    if sys.argv[1:]:
        break
"""


@pytest.fixture(params=[HYDRA, f"{HYDRA} -pmi-port", f"mpirun {OPEN_MPI}", f"prterun {OPEN_MPI}"])
def command(request, tmp_path, monkeypatch):
    words = request.param.split()
    if not shutil.which("mpiexec.hydra" if request.param.startswith(HYDRA) else "prterun"):
        pytest.skip(f"needs {words[0]}")
    monkeypatch.chdir(tmp_path)
    return [*words, "-n", "3", sys.executable, "-c", JOB]


def test_there_is_one_chief_and_kills_leave_its_checkpoint_whole(command):
    moments = random.Random(0)
    for _ in range(10):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            ranks = dict(map(int, job.stdout.readline().split()) for _ in range(3))
            time.sleep(moments.uniform(0, 0.05))
            for rank in moments.sample(range(3), 3):
                with contextlib.suppress(ProcessLookupError):  # The launcher may be quicker.
                    os.kill(ranks[rank], signal.SIGKILL)
            job.communicate(timeout=60)
        first, *others = tree("out/ckpt").values()
        assert first.startswith("rank 0") and others == [first] * 2
    run(*command, "once")
    assert list(tree(".").values()) == ["rank 0, step 0"] * 3
