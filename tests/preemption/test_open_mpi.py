"""The manual's launch line, under a real `mpirun`."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

# Open MPI will not keep to loopback where there is another interface, so it gets no other.
ISOLATED = "unshare", "--net", "--map-root-user", "bash", "-c"
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
JOB = """
import signal, time
from pathlib import Path
from hotscope.distributed import current_worker
from hotscope.preemption import PreemptionGuard

def save(step):
    time.sleep(2)  # longer than mpirun waits after a SIGTERM
    Path(f"saved{current_worker().rank}").touch()
    while len(list(Path().glob("saved*"))) < 2:  # as an agreement would
        time.sleep(0.01)

with PreemptionGuard(save, agree=False, signals=[signal.SIGTERM, signal.SIGUSR1]) as guard:
    print("training", flush=True)
    for step in range(6000):
        time.sleep(0.01)
        guard.step(step)
"""


def test_the_manuals_script_leaves_time_to_save_after_a_sigterm(tmp_path):
    if not (shutil.which("mpirun") and "Open MPI" in run("mpirun", "--version").stdout):
        pytest.skip("needs Open MPI")
    if not shutil.which("unshare") or run(*ISOLATED, "ip link set lo up", check=False).returncode:
        pytest.skip("needs a network namespace")
    (tmp_path / "job.py").write_text(JOB)
    manual = (ROOT / "docs" / "preemption.md").read_text("utf-8")
    (script,) = re.findall(r"```sh\n(mpirun .*?)```", manual, re.S)
    script = "ip link set lo up\n" + script.replace("python", shlex.quote(sys.executable))
    options = {"cwd": tmp_path, "env": {**os.environ, **SETTINGS}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*ISOLATED, script], **options) as job:
        job.stdout.readline(), job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        job.communicate(timeout=120)
    assert (job.returncode, sorted(os.listdir(tmp_path))) == (143, ["job.py", "saved0", "saved1"])
