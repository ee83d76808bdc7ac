"""Processes that a signal to the whole job reaches too."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess

import pytest
from support import run

from hotscope.preemption import PreemptionGuard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals")
each_method = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])

PRELUDE = """
import multiprocessing, os, signal, subprocess, sys, time
from concurrent.futures import ProcessPoolExecutor
from hotscope.preemption import PreemptionGuard, ignore_notices

def notify_all(name="TERM"):
    subprocess.run(f"kill -{name} -{os.getpid()}", shell=True, start_new_session=True)

def echo(connection):
    while True:
        connection.send(connection.recv())

def wait_for_sigterm(connection):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    connection.send("ready")
    while True:
        time.sleep(0.01)

def start(target=echo, **options):
    ours, theirs = multiprocessing.Pipe()
    (process := multiprocessing.Process(target=target, args=[theirs], **options)).start()
    return process, ours

if __name__ == "__main__":
    os.setsid()
    multiprocessing.set_start_method(sys.argv[1])
"""


@pytest.fixture
def output_of(tmp_path, method):
    def output_of(code):
        (script := tmp_path / "job.py").write_text(PRELUDE + code.replace("\n    ", "\n"))
        return run(sys.executable, script, method, timeout=60).stdout

    return output_of


@each_method
@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_helpers_outlive_a_notice_from_the_moment_they_start(output_of, name):
    code = f"""
        (earlier := multiprocessing.Process()).start(), earlier.join()
        with PreemptionGuard(print, signals=signal.SIG{name}, exit_code=None) as guard:
            manager, pool = multiprocessing.Manager(), multiprocessing.Pool(2)
            executor, workers = ProcessPoolExecutor(2), multiprocessing.active_children()
            future, (daemon, connection) = executor.submit(abs, -1), start(daemon=True)
            notify_all({name!r})
            connection.send(4)
            results = future.result(), pool.apply(abs, [-2]), manager.list([3])[0]
            guard.step((*results, connection.recv(), all(each.is_alive() for each in workers)))
        pool.terminate(), executor.shutdown(), manager.shutdown()
    """
    assert output_of(code) == "(1, 2, 3, 4, True)\n"


@each_method
def test_a_helper_can_be_terminated_though_a_notice_came_while_it_started(output_of):
    code = """
        import multiprocessing.util
        multiprocessing.util.register_after_fork(os, lambda _: time.sleep(1))
        with PreemptionGuard(print, exit_code=None) as guard:
            daemon, _ = start(daemon=True)
            notify_all()
            daemon.terminate(), daemon.join(30)
            guard.step(daemon.exitcode)
    else:
        time.sleep(1)
    """
    assert output_of(code) == "143\n"


@each_method
def test_terminate_ends_a_helper_through_its_own_handler_or_with_a_failure(output_of):
    code = """
        with PreemptionGuard(print):
            plain, _ = start(daemon=True)
            plain.terminate(), plain.join()
            careful, connection = start(wait_for_sigterm, daemon=True)
            connection.recv(), careful.terminate(), careful.join()
        print(plain.exitcode, careful.exitcode)
    """
    assert output_of(code) == "143 7\n"


@each_method
def test_other_processes_and_later_ones_still_die_of_the_signal(output_of):
    code = """
        with PreemptionGuard(print):
            helper, no_daemon = start(daemon=True), start()
        for process, connection in (no_daemon, start(daemon=True)):
            subprocess.run(f"kill -TERM {process.pid}", shell=True)
            process.join()
            print(process.exitcode)
    """
    assert output_of(code) == "-15\n-15\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("new", "call", "close"),
    [
        ("multiprocessing.Pool", "pool.apply(abs, [-1])", "pool.close()"),
        ("ProcessPoolExecutor", "pool.submit(abs, -1).result()", "pool.shutdown()"),
    ],
)
def test_a_running_pool_is_refused_and_each_remedy_works(output_of, new, call, close):
    code = f"""
        def survive():
            workers = set(multiprocessing.active_children()) - closing
            with PreemptionGuard(print, exit_code=None) as guard:
                notify_all()
                guard.step(({call}, all(each.is_alive() for each in workers)))

        pool = {new}(1)
        {call}
        try:
            PreemptionGuard(print).__enter__()
        except RuntimeError as error:
            print("initializer=" in str(error), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
        {close}
        with PreemptionGuard(print):
            closing = set(multiprocessing.active_children())
            pool = {new}(1)
            {call}
        survive()
        {close}
        closing = set(multiprocessing.active_children())
        pool = {new}(1, initializer=ignore_notices)
        {call}
        survive()
    """
    assert output_of(code) == "True True\n" + "(1, True)\n" * 2


@pytest.mark.parametrize("method", ["forkserver"])
def test_an_initializer_is_not_enough_for_a_running_pool_of_a_fork_server(output_of):
    code = """
        with multiprocessing.Pool(1, ignore_notices):
            try:
                PreemptionGuard(print).__enter__()
            except RuntimeError as error:
                print(error)
    """
    assert "start it inside the guard" in output_of(code)


@pytest.mark.parametrize("method", ["forkserver"])
def test_a_pool_of_a_fork_server_can_be_closed_first(output_of):
    code = """
        pool, executor = multiprocessing.Pool(1), ProcessPoolExecutor(1)
        pool.apply(abs, [-1]), executor.submit(abs, -1).result()
        pool.close(), pool.join(), executor.shutdown()
        with PreemptionGuard(print, exit_code=None) as guard, ProcessPoolExecutor(1) as executor:
            future = executor.submit(abs, -1)
            notify_all()
            guard.step(future.result())
    """
    assert output_of(code) == "1\n"


def test_nested_guards_leave_nothing_wrapped():
    stock = BaseProcess.start, forkserver.connect_to_new_process
    with PreemptionGuard(print):
        outer = BaseProcess.start
        with PreemptionGuard(print):
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, context) as pool:
                assert pool.submit(abs, -1).result() == 1
        assert BaseProcess.start is outer
    assert (BaseProcess.start, forkserver.connect_to_new_process) == stock
