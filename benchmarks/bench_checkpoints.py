"""The preemption guard and `atomic_write`."""

import atexit
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Case, Measurement, Target, is_installed, optional

from hotscope.distributed import (
    Worker,
    _atomic,
    _atomic_local,
    _formats,
    _open_files,
    _processes,
    _replacing,
    atomic_write,
)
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


def agreement_targets(engine):
    command = [sys.executable, Path(__file__).with_name("agreement_job.py")]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with socket.create_server(("127.0.0.1", 0)) as free:
        ranks, port = [], free.getsockname()[1]

    def ask(kind):
        for rank in range(len(ranks), 2):
            arguments = [str(rank), folder, engine, str(port)]
            ranks.append(subprocess.Popen(command + arguments, **options))
            cleanup.callback(ranks[-1].kill)
            cleanup.callback(ranks[-1].stdin.close)
        for rank in ranks:
            print(kind, file=rank.stdin)
        return max(int(rank.stdout.readline()) for rank in ranks)

    yield Target(
        Measurement(f"10 ms step, `{engine}_agreement()`", lambda: ask("guarded")),
        Measurement("the step alone", lambda: ask("bare")),
        at_most=1.1,
        max_rounds=9,
    )
    yield Target(
        Measurement(f"a shared save by {engine}, 2 ranks of 50 MB", lambda: ask("shared")),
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

    def after_a_like_write():
        timed(plainly)  # The first write after another target's takes up to twice as long.
        return timed(atomically)

    return Target(
        Measurement("`atomic_write` of 100 MB", after_a_like_write),
        Measurement("write and fsync", lambda: timed(plainly)),
        at_most=1.1,
        max_rounds=41,
    )


def checks_target():
    """The checks are timed by themselves, since a hundred syncs vary by more than they take."""
    (staging := folder / "many").mkdir()
    for number in range(100):
        (staging / str(number)).write_text("part")
    staged = _atomic_local._list_tree(str(staging))

    earlier = set()

    def checks():
        with _atomic._running_body("", "prefix") as block:
            pass
        _processes.check(block, earlier)
        _atomic_local._check_size_limit("", staged)
        new = _replacing._entries(str(staging))
        for _ in ("before the swap", "after it"):
            _replacing._unmatched_entries(_replacing._entries(str(staging)), new)
        _atomic_local._check_room(str(folder / "probe"), "")
        _open_files.check_closed("", staged)
        _formats.check_finished("", staged, bytes)

    @contextlib.contextmanager
    def large_heap():
        heap = [[] for _ in range(1_000_000)]
        earlier.update(_processes.running())
        yield heap

    name = "the checks for unfinished writes, of 100 files, beside a million objects"
    case = Case(name, "checks()", {"checks": checks}, large_heap, unroll=1)
    return Target(case, Measurement("1 ms", lambda: 1e6), at_most=1, max_rounds=9)


def targets():
    yield guard_target()
    if optional("torch"):
        yield from agreement_targets("torch")
        if is_installed("jax"):
            yield from agreement_targets("jax")
    yield write_target()
    yield checks_target()
