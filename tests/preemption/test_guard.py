import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import on_new_thread, run_python

import hotscope
from hotscope.preemption import PreemptionGuard, _guard

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def delivered():
    """The SIGTERMs that reach the handler beneath the guard's."""
    numbers = []
    previous = signal.signal(signal.SIGTERM, lambda number, frame: numbers.append(number))
    yield numbers
    signal.signal(signal.SIGTERM, previous)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def test_signals_in_a_step_and_in_the_save_give_one_save_at_the_boundary(delivered, caplog):
    events = []

    def save(step):
        terminate()
        events.append(("saved", step, hotscope.in_preemption_save_context()))

    with pytest.raises(SystemExit) as exit, PreemptionGuard(save) as guard:
        for step in range(5):
            if step == 1:
                terminate()
            events.append(("trained", step))
            assert guard.step(step) is False
    assert events == [("trained", 0), ("trained", 1), ("saved", 1, True)]
    assert (exit.value.code, delivered) == (143, [])
    assert re.search(r"notice at step 1: SIGTERM.*saved step 1 in \d+\.\d+ s", caplog.text, re.S)
    terminate()
    assert delivered == [signal.SIGTERM]


def test_without_an_exit_code_step_returns_true_from_then_on():
    saved = []
    with PreemptionGuard(saved.append, exit_code=None) as guard:
        assert guard.step(0) is False
        on_new_thread(guard.request)
        assert (guard.step(1), guard.step(2), saved) == (True, True, [1])


def test_a_request_before_entering_is_kept():
    guard = PreemptionGuard(int, exit_code=7)
    guard.request()
    with pytest.raises(SystemExit, match="7"), guard:
        guard.step(0)


def test_a_signal_that_was_never_acted_on_goes_to_the_previous_handler(delivered):
    with PreemptionGuard(pytest.fail):
        terminate()
        assert delivered == []
    assert delivered == [signal.SIGTERM]


def test_a_signal_after_the_save_is_delivered_even_past_an_exception(delivered):
    with pytest.raises(KeyError), PreemptionGuard(int, exit_code=None) as guard:
        terminate()
        assert guard.step(0)
        terminate()
        raise KeyError
    assert delivered == [signal.SIGTERM]


@posix_only
def test_a_child_can_be_terminated_the_moment_it_is_forked():
    run_python("""
        import os, signal, time
        from hotscope.preemption import PreemptionGuard

        with PreemptionGuard(print):
            for _ in range(20):
                if (child := os.fork()) == 0:
                    time.sleep(5)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
    """)


def test_a_save_that_raises_is_not_swallowed(delivered):
    with pytest.raises(ZeroDivisionError), PreemptionGuard(lambda step: 1 / step) as guard:
        terminate()
        guard.step(0)
    assert delivered == []


@posix_only
def test_other_signals_and_one_that_cannot_be_caught(delivered):
    with PreemptionGuard(int, signals=signal.SIGUSR1, exit_code=None) as guard:
        terminate()
        assert guard.step(0) is False
        signal.raise_signal(signal.SIGUSR1)
        assert guard.step(1) is True
    with pytest.raises(ValueError, match="SIGKILL"):
        PreemptionGuard(int, signals=[signal.SIGTERM, signal.SIGKILL]).__enter__()
    terminate()
    assert delivered == [signal.SIGTERM] * 2


@posix_only
def test_a_forked_child_neither_saves_nor_ignores_the_signal():
    result = run_python("""
        import os, signal
        from hotscope.preemption import PreemptionGuard

        with PreemptionGuard(lambda step: print("saved", step), exit_code=None) as guard:
            guard.request()
            if (child := os.fork()) == 0:
                print(guard.step("in the child"), flush=True)
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            guard.step("in the parent")
    """)
    assert result.stdout.splitlines() == ["False", "-15", "saved in the parent"]


@pytest.mark.parametrize(
    "options",
    [
        {"save": None},
        {"agree": True},
        {"cloud": "azure"},
        {"exit_code": "1"},
        {"signals": ["TERM"]},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        PreemptionGuard(**{"save": print, **options})


def test_misuse_is_refused():
    guard = PreemptionGuard(print)
    with pytest.raises(RuntimeError, match=r"signals=\(\)"):
        on_new_thread(guard.__enter__)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="inside `with"):
            guard.step(0)
    with guard, pytest.raises(RuntimeError, match="only once"):
        guard.__enter__()


def test_several_workers_must_say_how_they_agree(monkeypatch):
    monkeypatch.setitem(os.environ, "RANK", "0")
    monkeypatch.setitem(os.environ, "WORLD_SIZE", "3")
    with pytest.raises(ValueError, match=r"3 workers.*agree=False"):
        PreemptionGuard(print)
    with PreemptionGuard(print, agree=False) as guard:
        assert guard.step(0) is False


class Job:
    """Three workers on threads, with an agreement of the documented form."""

    def __init__(self):
        self.barrier, self.numbers = threading.Barrier(3, timeout=30), [None] * 3
        self.conferences, self.saved = 0, []

    def agree(self, rank, numbers):
        self.numbers[rank] = numbers
        self.conferences += self.barrier.wait() == 0
        largest = list(map(max, *self.numbers))
        self.barrier.wait()
        return largest

    def work(self, rank, save, notice_at):
        options = {"agree": lambda numbers: self.agree(rank, numbers), "signals": ()}
        with PreemptionGuard(lambda step: save(rank, step), **options, exit_code=None) as guard:
            for step in range(1000):
                if (rank, step) == (1, notice_at):
                    guard.request()
                if guard.step(step):
                    return step, len(self.saved)
        return None

    def run(self, save, notice_at=100):
        with ThreadPoolExecutor(3) as pool:
            return [pool.submit(self.work, rank, save, notice_at) for rank in range(3)]


def test_all_save_the_same_step_and_none_goes_on_before_all_have():
    job = Job()
    (outcome,) = {future.result() for future in job.run(lambda *saved: job.saved.append(saved))}
    step, saved_by_then = outcome
    assert 100 <= step < 100 + _guard.MAX_STEPS_BETWEEN
    assert (sorted(job.saved), saved_by_then) == ([(rank, step) for rank in range(3)], 3)


def test_workers_with_long_steps_confer_at_each(monkeypatch):
    monkeypatch.setattr(_guard, "CONFER_SECONDS", 0)
    assert {future.result()[0] for future in Job().run(max, notice_at=7)} == {7}


def test_one_failed_save_fails_every_worker():
    errors = [future.exception() for future in Job().run(lambda rank, step: 1 / rank)]
    assert [type(error) for error in errors] == [ZeroDivisionError, RuntimeError, RuntimeError]


@posix_only
@pytest.mark.parametrize("when", ["before", "inside", "inside, after the last step"])
def test_a_handler_that_c_code_installed_is_back_afterwards(when):
    code = f"""
        import faulthandler, signal, sys
        from hotscope.preemption import PreemptionGuard

        def install(when):
            if when == {when!r}:
                faulthandler.register(signal.SIGTERM, sys.stdout)

        install("before")
        with PreemptionGuard(lambda step: print("saved", flush=True), exit_code=None) as guard:
            install("inside")
            guard.step(0), signal.raise_signal(signal.SIGTERM), guard.step(1)
            install("inside, after the last step")
        signal.raise_signal(signal.SIGTERM)
    """
    result = run_python(code)
    assert result.stdout.startswith("saved\n") and result.stdout.count("most recent call") == 1
    assert ("took over SIGTERM" in result.stderr) is (when != "before")


@posix_only
def test_a_handler_that_python_code_installs_inside_the_guard_is_left_in_place(delivered, caplog):
    with PreemptionGuard(pytest.fail) as guard:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        guard.step(0), terminate(), guard.step(1)
    assert (delivered, caplog.text) == ([], "")
