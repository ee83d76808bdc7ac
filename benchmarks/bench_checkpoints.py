"""The preemption guard and `atomic_write`."""

import atexit
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Case, Measurement, Target, optional

from hotscope.distributed import Worker, atomic_write
from hotscope.preemption import PreemptionGuard

cleanup = contextlib.ExitStack()
atexit.register(cleanup.close)
folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))


def nothing():
    pass


def guard_target():
    guard = cleanup.enter_context(PreemptionGuard(print, agree=False, signals=()))
    return Target(
        Case("`guard.step`, no notice", "guard.step(1)", {"guard": guard}),
        Case("empty Python call", "f()", {"f": nothing}),
        at_most=3,
    )


def agreement_targets():
    command = [sys.executable, Path(__file__).with_name("agreement_job.py")]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ranks = []

    def ask(kind):
        for rank in range(len(ranks), 2):
            arguments = [str(rank), folder]
            ranks.append(subprocess.Popen(command + arguments, **options))
            cleanup.callback(ranks[-1].terminate)
            cleanup.callback(ranks[-1].stdin.close)
        for rank in ranks:
            print(kind, file=rank.stdin)
        return max(int(rank.stdout.readline()) for rank in ranks)

    yield Target(
        Measurement("10 ms step, `torch_agreement()`", lambda: ask("guarded")),
        Measurement("the step alone", lambda: ask("bare")),
        at_most=1.01,
        max_rounds=9,
    )
    yield Target(
        Measurement("a shared save, 2 ranks of 50 MB", lambda: ask("shared")),
        Measurement("written and synced in place", lambda: ask("in place")),
        at_most=1.1,
        max_rounds=41,
    )


def write_target():
    data, path = os.urandom(100_000_000), folder / "checkpoint"

    def atomically():
        with atomic_write(path, Worker()) as staging:
            staging.write_bytes(data)

    def plainly():
        with open(path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def timed(write):
        started = time.perf_counter_ns()
        write()
        elapsed = time.perf_counter_ns() - started
        path.unlink()
        os.sync()
        return elapsed

    return Target(
        Measurement("`atomic_write` of 100 MB", lambda: timed(atomically)),
        Measurement("write and fsync", lambda: timed(plainly)),
        at_most=1.1,
        max_rounds=41,
    )


def targets():
    yield guard_target()
    if optional("torch"):
        yield from agreement_targets()
    yield write_target()
