import signal
import sys

import pytest
from support import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals")

JOB = """
import multiprocessing, os, signal, subprocess, sys
from hotscope.preemption import ignore_notices

def echo(connection):
    ignore_notices(0)
    while True:
        connection.send(connection.recv())

def start():
    ours, theirs = multiprocessing.Pipe()
    (worker := context.Process(target=echo, args=[theirs], daemon=True)).start()
    assert answers(ours)
    return worker, ours

def answers(connection):
    connection.send(1)
    return connection.poll(30) and connection.recv()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    worker, connection = start()
    for name in ("TERM", "USR1", "INT", "HUP"):
        subprocess.run(f"kill -{name} {worker.pid}", shell=True)
        assert answers(connection) and answers(connection)
    worker.terminate()
    worker.join(20)
    print(worker.exitcode, flush=True)
    kept = start()
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("method", "end"),
    [("fork", "exits"), ("fork", "killed"), ("spawn", "killed"), ("forkserver", "killed")],
)
def test_a_worker_outlives_notices_but_obeys_its_parent_and_ends_with_it(tmp_path, method, end):
    (script := tmp_path / "job.py").write_text(JOB)
    # It returns only once the last worker has closed its copy of stdout.
    result = run(sys.executable, script, method, end, check=False, timeout=60)
    assert (result.stdout, result.returncode) == ("0\n", -signal.SIGKILL * (end == "killed"))
