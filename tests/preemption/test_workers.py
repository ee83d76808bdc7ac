import signal
import subprocess
import sys

import pytest
from support import on_new_thread, run, run_python

from hotscope.preemption import ignore_notices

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
    for name in ("TERM", "USR1", "USR2", "INT", "HUP", "QUIT"):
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


def test_a_subprocess_can_protect_itself():
    code = """
from hotscope.preemption import ignore_notices
ignore_notices()
while True:
    print(input(), flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        for name in ("TERM", "USR1", "USR2", "INT", "HUP", "QUIT", None):
            child.stdin.write(b"here\n")
            assert child.stdout.readline() == b"here\n"
            if name:
                run("sh", "-c", f"kill -{name} {child.pid}")
        child.terminate()
        assert child.wait(60) == 0


def test_only_the_main_thread_can_ignore_notices():
    with pytest.raises(ValueError, match="on the main thread"):
        on_new_thread(ignore_notices)


@pytest.mark.parametrize("why", ["an older thread gets it", "this is not Linux"])
def test_the_pure_core_exits_later_if_it_cannot_tell_who_sent_a_sigterm(why):
    code = f"""
        import signal, sys, threading, time
        from hotscope.preemption._workers import outlive

        class Timer(threading.Timer):
            def run(self):
                asked.append(self.interval)
                is_due.wait()
                self.function(*self.args)

        asked, is_due, threading.Timer = [], threading.Event(), Timer
        (target := threading.Thread(target=threading.Event().wait, daemon=True)).start()
        if {why == "this is not Linux"}:
            sys.platform, target = "darwin", threading.main_thread()
        outlive({{signal.SIGTERM}}, 143)
        signal.pthread_kill(target.ident, signal.SIGTERM)
        while not asked:
            time.sleep(0.005)
        print(asked, flush=True)
        is_due.set()
        threading.Event().wait()
    """
    result = run_python(code, env={"HOTSCOPE_BACKEND": "pure"}, check=False, timeout=60)
    assert (result.stdout, result.returncode) == ("[30.0]\n", 143), result.stderr
