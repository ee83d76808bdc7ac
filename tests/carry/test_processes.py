"""`propagate` on existing engines. tests/frameworks has Dask."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import joblib
import pytest
from support import not_under_wine, run_python, tasks

import hotscope.concurrent
from hotscope import propagate, trace_cache


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"spawn", "fork"} & {*multiprocessing.get_all_start_methods()})
)
def test_a_process_pool_worker_is_clean_for_its_next_task(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(tasks.carried(tasks.read)).result() == tasks.CARRIED
        assert pool.submit(tasks.read).result() == tasks.DEFAULTS
        assert isinstance(pool.submit(tasks.carried(tasks.fail)).exception(), KeyError)
        assert pool.submit(tasks.read).result() == tasks.DEFAULTS


@pytest.mark.parametrize("backend", ["loky", "threading"])
@not_under_wine
def test_every_task_of_a_lazy_joblib_iterator_sees_the_callers_scopes(backend):
    task, dispatchers = tasks.carried(tasks.read_with_pid), set()

    def lazily():
        for i in range(20):
            dispatchers.add(threading.get_ident())
            yield joblib.delayed(task)(i)

    parallel = joblib.Parallel(2, backend=backend, pre_dispatch=2, batch_size=1)
    values, pids = zip(*parallel(lazily()), strict=True)
    assert len(dispatchers) > 1
    assert set(values) == {tasks.CARRIED}
    assert (os.getpid() in pids) == (backend == "threading")
    assert set(parallel(joblib.delayed(tasks.read)() for _ in range(8))) == {tasks.DEFAULTS}
    with pytest.raises(KeyError):
        parallel([joblib.delayed(tasks.carried(tasks.fail))()])
    assert set(parallel(joblib.delayed(tasks.read)() for _ in range(8))) == {tasks.DEFAULTS}


def test_a_propagated_iterator_carries_the_scopes_to_joblibs_own_thread():
    def lazily():
        for _ in range(20):
            yield joblib.delayed(propagate(tasks.read))()

    parallel = joblib.Parallel(2, backend="threading", pre_dispatch=2)
    assert set(parallel(tasks.carried(lazily)())) == {tasks.CARRIED}


def test_a_scripts_variables_and_decorated_functions_reach_joblibs_workers():
    result = run_python("""
        import hotscope, joblib
        from hotscope import in_save_context

        bound, unbound = hotscope.Var("main.bound", 0), hotscope.Flag("main.unbound", True)
        stack = hotscope.Stack("main.stack", ["base"])

        @stack.push("decorator")
        def task():
            return bound.get()(), unbound.get(), stack.get(), in_save_context()

        with bound.scope(lambda: 1):
            print(*joblib.Parallel(2)([joblib.delayed(hotscope.propagate(task))()]))
    """)
    assert result.stdout.strip() == "(1, True, ('base', 'decorator'), False)"


def test_a_call_that_sends_work_to_a_process_depends_on_the_defaults():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        cached = trace_cache(lambda: pool.submit(propagate(tasks.read)).result()[0])
        assert cached() == cached() == tasks.dtype.set_default("changed")
        assert (cached(), cached.cache_info().misses) == ("changed", 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_follows_a_default_that_was_put_back_since():
    original = tasks.dtype.set_default("changed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(propagate(tasks.read)).result()[0] == "changed"
        tasks.dtype.set_default(original)
        assert pool.submit(propagate(tasks.read)).result()[0] == original


def test_a_cached_future_that_failed_stays_until_the_cache_is_cleared():
    with ThreadPoolExecutor(1) as pool:
        start = trace_cache(lambda: pool.submit(propagate(tasks.fail, only=[])))
        failed = start()
        assert isinstance(failed.exception(), KeyError) and start() is failed
        start.cache_clear()
        assert start() is not failed


def test_depends_on_covers_what_another_process_reads():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def work():
            return pool.submit(hotscope.untracked()(propagate)(tasks.read)).result()[0]

        for depends_on, expected in [([], "AAA"), ([tasks.dtype], "ABA")]:
            cached = trace_cache(work, depends_on=depends_on)
            assert [tasks.dtype.scope(value)(cached)() for value in "ABA"] == [*expected]


def test_calls_whose_workers_report_their_reads_overlap_on_hotscopes_executor():
    @trace_cache
    def lowered(name):
        both_inside.wait()
        job = hotscope.untracked()(propagate)(tasks.read_and_report)
        result, variables = pool.submit(job).result()
        for variable in variables:
            variable.get(None)
        return name, result

    both_inside = threading.Barrier(2, timeout=30)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        hotscope.concurrent.ThreadPoolExecutor(2) as threads,
    ):
        for value in "ABA":
            with tasks.dtype.scope(value):
                assert list(threads.map(lowered, "xy")) == [("x", value), ("y", value)]
    assert lowered.cache_info().hits == 2
