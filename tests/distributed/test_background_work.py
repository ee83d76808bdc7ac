"""`atomic_write` when the body leaves a thread, a future or a process behind."""

import asyncio
import contextlib
import gc
import multiprocessing.pool
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import trio
from support import Value, not_under_wine, run_python, wait_until
from support.jobs import refused

from hotscope.distributed import atomic_write

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
RUNNING = "still running.*Wait for it inside the block, or start it outside"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ckpt").write_text("old")
    return tmp_path / "ckpt"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture
def release(pool):
    yield (event := threading.Event())
    event.set()


def started(target, *args, **options):
    (thread := threading.Thread(target=target, args=args, **options)).start()
    return thread


def as_orbax(function, *args, **options):
    """Call from a module that is named as a known library's. Other tests use the real ones."""
    return eval("f(*a, **k)", {"__name__": "orbax.saving", "f": function, "a": args, "k": options})


WAYS = {
    "thread": lambda pool, wait, _: started(wait),
    "thread with a known name": lambda pool, wait, _: started(wait, name="async_save"),
    "daemon with the path": lambda pool, wait, path: started(lambda _: wait(), path, daemon=True),
    "daemon's closure": lambda pool, wait, path: started(lambda: wait() and path, daemon=True),
    "future": lambda pool, wait, _: pool.submit(wait),
    "a task's future": lambda pool, wait, _: pool.submit(pool.submit, wait).result(),
    "a thread's future": lambda pool, wait, _: started(pool.submit, wait, daemon=True).join(),
    "a task's thread": lambda pool, wait, _: pool.submit(started, wait).result(),
}


@pytest.mark.parametrize("way", WAYS)
def test_work_that_still_runs_is_refused_unless_it_began_outside(path, pool, release, way):
    with refused(path, RUNNING) as staging:
        staging.write_text("new")
        WAYS[way](pool, release.wait, staging)
    with atomic_write(path) as staging:
        staging.write_text("new")
    assert path.read_text() == "new"


def test_idle_pools_daemons_and_other_threads_work_hold_nothing_back(path, pool, release):
    asked = threading.Event()
    other = started(lambda: asked.wait() and started(release.wait, name="async_save"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        with atomic_write(path) as staging:
            asked.set(), other.join()
            started(release.wait, daemon=True)
            (watchdog := threading.Timer(60, print)).start()
            pool.submit(staging.write_text, processes.submit(str, "new").result()).result()
            watchdog.cancel()
    assert path.read_text() == "new"


@pytest.mark.parametrize("look", ["result", "exception"])
def test_a_failed_future_is_refused_unless_the_body_saw_its_error(path, look):
    def save(staging):
        with ThreadPoolExecutor(1) as pool:
            failed = pool.submit(int, "shard")
            for _ in range(10):
                pool.submit(staging.write_text, "new").result()
        return failed

    with refused(path, "future failed with ValueError.*Handle that error") as staging:
        save(staging)
    with atomic_write(path) as staging, contextlib.suppress(ValueError):
        getattr(save(staging), look)()
    assert path.read_text() == "new"


@pytest.mark.filterwarnings("ignore")
def test_a_thread_that_failed_is_refused(path):
    with refused(path, "thread.*failed with ValueError") as staging:
        staging.write_text("new")
        started(int, "shard").join()
    with refused(path, "thread.*failed with SystemExit"):
        started(sys.exit, 1).join()


def test_a_thread_that_could_not_start_holds_nothing_back(path, monkeypatch):
    def refuse(*args, **options):
        raise RuntimeError("can't start new thread")

    for name in ("_start_new_thread", "_start_joinable_thread"):
        monkeypatch.setattr(threading, name, refuse, raising=False)
    with atomic_write(path) as staging, pytest.raises(RuntimeError):
        staging.write_text("new")
        started(print)
    assert path.read_text() == "new"


def test_a_cancelled_future_is_refused_if_it_was_given_the_path(path, release):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(release.wait)
        with refused(path, "CancelledError") as staging:
            pool.submit(staging.write_text, "new").cancel()
        with atomic_write(path) as staging:
            pool.submit(print).cancel()
            staging.write_text("new")
        release.set()
    assert path.read_text() == "new"


@pytest.mark.filterwarnings("ignore")
def test_asyncio_work_that_failed_or_was_dropped_is_refused(path):
    async def shard(file):
        await asyncio.Event().wait()

    async def fail():
        await asyncio.wait([asyncio.create_task(asyncio.to_thread(int, "shard"))])

    async def fail_on_a_pool():
        await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, int, "shard")])

    async def drop():
        return asyncio.create_task(shard(staging))

    for main, error in [(fail, "ValueError"), (fail_on_a_pool, "ValueError"), (drop, "Cancelled")]:
        with refused(path, f"a task failed with {error}") as staging:
            asyncio.run(main())


def test_an_error_that_is_handled_inside_the_block_holds_nothing_back(path, pool, release):
    def careful():
        with contextlib.suppress(ValueError):
            int("shard")

    async def on_a_loop():
        with pytest.raises(ValueError):
            await asyncio.create_task(asyncio.to_thread(int, "shard"))
        with pytest.raises(ValueError):
            await asyncio.get_running_loop().run_in_executor(None, int, "shard")

    pool.submit(release.wait), pool.submit(release.wait)
    with multiprocessing.pool.ThreadPool(1) as other_pool, atomic_write(path) as staging:
        started(careful).join()
        asyncio.run(on_a_loop())
        (dropped := pool.submit(staging.write_text, "first attempt")).cancel()
        with pytest.raises(CancelledError):
            dropped.result()
        with pytest.raises(ValueError):
            other_pool.map_async(int, ["shard"]).get()
        with pytest.raises(ValueError):
            list(other_pool.imap(int, ["shard"]))
        staging.write_text("new")
    assert path.read_text() == "new"


def test_a_task_that_was_given_the_path_must_not_be_cancelled(path):
    async def shard(file):
        await asyncio.sleep(0)
        file.write_text("new")

    async def main():
        with refused(path, "CancelledError.*Let it finish inside the block") as staging:
            (task := asyncio.create_task(shard(staging))).cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        with atomic_write(path) as staging:
            await asyncio.create_task(shard(staging))

    asyncio.run(main())
    assert path.read_text() == "new"


def test_work_on_a_queue_of_ones_own_can_be_waited_for(path):
    def serve():
        jobs.get().write_text("new")
        jobs.task_done()

    jobs = queue.Queue()
    started(serve, daemon=True)
    with atomic_write(path) as staging:
        jobs.put(staging), jobs.join()
    assert path.read_text() == "new"


@not_under_wine
def test_a_task_of_trio_must_end_inside_the_block(path):
    async def main():
        async with trio.open_nursery() as outer:
            with refused(path, RUNNING):
                outer.start_soon(trio.sleep, 0)
        with atomic_write(path) as staging:
            async with trio.open_nursery() as inner:
                inner.start_soon(trio.to_thread.run_sync, staging.write_text, "new")

    trio.run(main)
    assert path.read_text() == "new"


def test_the_tasks_of_a_multiprocessing_pool_count(path, release):
    with multiprocessing.pool.ThreadPool(2) as pool:
        with refused(path, RUNNING):
            pool.apply_async(release.wait)
        with refused(path, "failed with ValueError"):
            pool.map_async(int, ["shard"]).wait()
        with refused(path, RUNNING):
            pool.imap(release.wait, [60])
        release.set()
        with refused(path, "failed with ValueError"):
            results = pool.imap_unordered(int, ["shard"])
            wait_until(lambda: results._index == results._length)
        with atomic_write(path) as staging:
            assert list(pool.imap(int, "12")) == [1, 2]
            pool.apply_async(int, ["shard"], error_callback=id).wait()
            pool.apply(staging.write_text, ["new"])
    assert path.read_text() == "new"


def test_a_block_counts_its_own_asyncio_tasks_and_no_others(path, release):
    async def other():
        await asked.wait()
        running.append(asyncio.create_task(asyncio.to_thread(release.wait)))

    async def main():
        neighbour = asyncio.create_task(other())
        with refused(path, RUNNING):
            running.append(asyncio.create_task(asyncio.to_thread(release.wait)))
        with atomic_write(path) as staging:
            asked.set()
            await neighbour
            with pytest.raises(ValueError):
                await asyncio.to_thread(int, "a first attempt")
            await asyncio.to_thread(staging.write_text, "new")
        release.set()

    asked, running = asyncio.Event(), []
    asyncio.run(main())
    assert path.read_text() == "new"


def test_a_known_librarys_threads_and_futures_are_waited_for(path, pool):
    def write_later():
        threading.Event().wait(0.05)
        staging.write_text(staging.name)

    for begin in (started, pool.submit):
        with atomic_write(path) as staging:
            as_orbax(begin, write_later)
        assert path.read_text() == staging.name


def test_a_saves_own_thread_may_end_the_block(path):
    def save():
        ready.wait()
        staging.write_text("new")
        block.close()

    block, ready = contextlib.ExitStack(), threading.Event()
    staging = block.enter_context(atomic_write(path))
    finalizer = as_orbax(started, as_orbax(started, save).join)
    ready.set(), finalizer.join(30)
    assert path.read_text() == "new"


def test_a_block_keeps_no_results_alive_and_makes_no_cycles(path, pool):
    gc.disable()
    try:
        with atomic_write(path) as staging:
            results = [weakref.ref(pool.submit(Value).result()) for _ in range(50)]
            assert sum(result() is not None for result in results) <= 5
            staging.write_text("new")
            results.append(weakref.ref(thread := started(int)))
            thread.join()
        results.append(weakref.ref(failed := pool.submit(int, "x")))
        with contextlib.suppress(ValueError):
            failed.result()
        del thread, failed
        wait_until(lambda: not any(result() for result in results))
    finally:
        gc.enable()


def test_a_program_that_is_given_the_path_must_be_waited_for(path):
    code = "import sys; sys.stdin.read(); open(sys.argv[1], 'w').write('new')"

    def start(argument):
        command = [sys.executable, "-c", code, argument]
        return later.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))

    with contextlib.ExitStack() as later:
        with refused(path, RUNNING) as staging:
            start(staging)
        with atomic_write(path) as staging:
            start(path.with_name("log"))
            start(staging).communicate()
    assert path.read_text() == "new"


CHILDREN = """
import concurrent.futures, multiprocessing, os, subprocess, sys, threading, time
from hotscope.distributed import atomic_write

reader, writer = os.pipe()
os.set_inheritable(reader, True)

def fork():
    if os.fork() == 0:
        os.close(writer), os.read(reader, 1), os._exit(0)

def process(target):
    (child := multiprocessing.get_context("fork").Process(target=target)).start()
    return child

pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
asked = threading.Event()
(loader := threading.Thread(target=lambda: asked.wait() and fork(), daemon=True)).start()
try:
    with atomic_write("ckpt") as staging, open(staging, "w") as file:
        file.write("new")
        exec(sys.argv[1])
except OSError as error:
    print(error)
os.close(writer)
"""


@linux_only
@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("os.system(f'(cat /dev/fd/{reader}; : {staging}) &')", "still running"),
        ("subprocess.Popen('cat', stdin=reader, stdout=file)", "still running"),
        ("fork()", "still running"),
        ("process(lambda: time.sleep(1))", "still running"),
        ("process(lambda: os._exit(3)).join()", "exit code 3"),
        ("process(lambda: os.kill(os.getpid(), 15)).join()", "exit code -15"),
        ("process(int).join()", None),
        ("(child := process(lambda: os._exit(3))).join(), child.exitcode", None),
        ("(child := process(lambda: time.sleep(9))).terminate(), child.join()", None),
        ("pool.submit(int).result()", None),
        ("asked.set(), loader.join()", None),  # It has inherited the open file, and no more.
    ],
)
def test_a_child_counts_if_the_body_began_it(path, code, complaint):
    output = run_python(
        f"import sys; sys.argv[1:] = [{code!r}]\n{CHILDREN}", cwd=path.parent
    ).stdout
    assert path.read_text() == ("old" if complaint else "new")
    assert complaint in output if complaint else output == ""
