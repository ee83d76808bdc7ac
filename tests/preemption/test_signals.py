"""Other code that installs a handler while a guard is open."""

import _signal
import asyncio
import signal
import sys
from signal import SIGTERM, getsignal, raise_signal
from signal import signal as install

import pytest
from support import on_new_thread, run_python

from hotscope.preemption import PreemptionGuard

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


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


@pytest.mark.parametrize("chains", [False, True])
def test_a_python_handler_runs_once_after_the_save_however_soon_the_signal_comes(delivered, chains):
    events = []

    def handler(number, frame):
        events.append(number)
        if chains:
            previous(number, frame)

    with pytest.raises(SystemExit, match="143"), PreemptionGuard(events.append) as guard:
        guard.step("too early")
        previous = install(SIGTERM, handler)
        assert getsignal(SIGTERM) is handler
        raise_signal(SIGTERM)
        guard.step("saved")
    assert (events, delivered) == (["saved", SIGTERM], [])
    raise_signal(SIGTERM)
    assert (events[2:], delivered) == ([SIGTERM], [SIGTERM] * chains)


def test_a_handler_that_exits_does_so_only_after_the_save(delivered):
    saved = []
    with pytest.raises(SystemExit, match="9"), PreemptionGuard(saved.append) as guard:
        install(SIGTERM, lambda *_: sys.exit(9))
        raise_signal(SIGTERM)
        guard.step(0)
    assert saved == [0]


@pytest.mark.parametrize("handler", [signal.SIG_IGN, signal.SIG_DFL])
def test_ignoring_or_resetting_the_signal_takes_effect_only_after_the_guard(delivered, handler):
    with PreemptionGuard(int, exit_code=None) as guard:
        install(SIGTERM, handler)
        raise_signal(SIGTERM)
        assert guard.step(0)
    assert getsignal(SIGTERM) is handler


def test_a_displaced_handler_is_called_only_for_its_signal(delivered):
    with PreemptionGuard(int, exit_code=None) as guard:
        install(SIGTERM, lambda *_: pytest.fail("no signal came"))
        guard.request()
        assert guard.step(0)


def test_a_handler_that_was_taken_out_again_is_forgotten(delivered):
    before = getsignal(SIGTERM)
    with PreemptionGuard(int, exit_code=None) as guard:
        install(SIGTERM, install(SIGTERM, lambda *_: pytest.fail("it was taken out")))
        raise_signal(SIGTERM)
        assert guard.step(0)
    assert (getsignal(SIGTERM), delivered) == (before, [])


@posix_only
def test_the_handler_of_a_guard_that_has_ended_acts_as_the_one_before_it():
    code = """
        import signal
        from hotscope.preemption import PreemptionGuard

        with PreemptionGuard(print):
            previous = signal.signal(signal.SIGTERM, print)
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)
    """
    assert run_python(code, check=False).returncode == -SIGTERM


def test_other_signals_and_misuse_are_as_without_a_guard(delivered):
    with PreemptionGuard(print):
        with pytest.raises(TypeError):
            install(SIGTERM, None)
        with pytest.raises(ValueError, match="main thread"):
            on_new_thread(install, SIGTERM, print)
        previous = install(signal.SIGINT, lambda number, frame: delivered.append(number))
        raise_signal(signal.SIGINT)
        install(signal.SIGINT, previous)
        assert delivered == [signal.SIGINT]


def test_an_inner_guard_passes_its_signal_and_handler_outwards_and_no_wrapper_stays(delivered):
    events, stock = [], (_signal.signal, _signal.getsignal)
    with PreemptionGuard(events.append, exit_code=None) as outer:
        with PreemptionGuard(pytest.fail):
            install(SIGTERM, lambda number, frame: events.append(number))
            raise_signal(SIGTERM)
        assert events == [] and outer.step("saved")
    assert (events, (_signal.signal, _signal.getsignal)) == (["saved", SIGTERM], stock)


@posix_only
def test_asyncio_runs_its_callback_before_the_save():
    async def train():
        loop, heard = asyncio.get_running_loop(), asyncio.Event()
        with PreemptionGuard(saved.append, exit_code=None) as guard:
            loop.add_signal_handler(SIGTERM, heard.set)
            raise_signal(SIGTERM)
            await asyncio.wait_for(heard.wait(), 60)
            assert saved == [] and guard.step(7)

    saved = []
    asyncio.run(train())
    assert saved == [7]
