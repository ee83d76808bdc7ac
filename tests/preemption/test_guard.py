import os
import re
import signal
import sys

import pytest
from support import on_new_thread, run_python

import hotscope
from hotscope.preemption import PreemptionGuard

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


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


def test_a_launcher_that_gives_no_size_may_have_started_others(monkeypatch):
    monkeypatch.setenv("PMIX_RANK", "0")
    with pytest.raises(ValueError, match=r"other workers.*agree=False"):
        PreemptionGuard(print)


def test_several_workers_must_say_how_they_agree(monkeypatch):
    monkeypatch.setitem(os.environ, "RANK", "0")
    monkeypatch.setitem(os.environ, "WORLD_SIZE", "3")
    with pytest.raises(ValueError, match=r"3 workers.*agree=False"):
        PreemptionGuard(print)
    with PreemptionGuard(print, agree=False) as guard:
        assert guard.step(0) is False


@pytest.mark.parametrize("leave", ["end", "break", "return"])
def test_a_notice_after_the_last_step_saves_that_step(delivered, leave):
    saved = []

    def train():
        with PreemptionGuard(saved.append) as guard:
            for step in range(3):
                guard.step(step)
                if step == 2:
                    terminate()
                    if leave == "break":
                        break
                    if leave == "return":
                        return

    with pytest.raises(SystemExit, match="143"):
        train()
    assert (saved, delivered) == ([2], [])


def test_without_an_exit_code_the_program_goes_on_after_a_save_at_the_end(delivered):
    saved = []
    with PreemptionGuard(saved.append, exit_code=None) as guard:
        guard.step(None), terminate()
    assert (saved, delivered) == ([None], [])


def test_a_save_at_the_end_that_raises_is_not_swallowed(delivered):
    with pytest.raises(ZeroDivisionError), PreemptionGuard(lambda step: 1 / step) as guard:
        guard.step(0), terminate()
    terminate()
    assert delivered == [signal.SIGTERM]


def test_a_step_that_raised_is_not_saved(delivered, caplog):
    with pytest.raises(KeyError), PreemptionGuard(pytest.fail) as guard:
        guard.step(0), terminate()
        raise KeyError
    assert delivered == [signal.SIGTERM]
    assert "nothing was saved for SIGTERM, since the job raised KeyError" in caplog.text


@posix_only
def test_a_forked_child_that_leaves_the_block_saves_nothing():
    result = run_python("""
        import os
        from hotscope.preemption import PreemptionGuard

        with PreemptionGuard(lambda step: print("saved", child > 0), exit_code=None) as guard:
            guard.step(0), guard.request()
            if child := os.fork():
                os.waitpid(child, 0)
    """)
    assert result.stdout == "saved True\n"
