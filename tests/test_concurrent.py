import asyncio
import gc
import os
import sys
import weakref

import greenlet
import pytest
from support import both_owners, on_new_thread, thread_owner_only

from hotscope import KeyBuilder, propagate, trace_cache
from hotscope.concurrent import ThreadPoolExecutor, isolate_greenlets, isolate_tasks

pytestmark = both_owners

switches_inside_the_core = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="greenlet copies guarded stack frames"
)


def test_the_executor_runs_each_task_under_its_submitters_scopes(var):
    with ThreadPoolExecutor(1) as pool:
        with var.scope("bound"):
            bound = pool.submit(lambda fn: (var.get(), fn), fn=1)
            mapped = pool.map(lambda _: var.get(), range(3), timeout=30)
        assert (bound.result(), list(mapped)) == (("bound", 1), ["bound"] * 3)
        assert pool.submit(var.get).result() == "default"


def test_the_executor_can_be_asyncios_default(var):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        with var.scope("bound"):
            return await asyncio.to_thread(var.get)

    assert asyncio.run(main()) == "bound"


async def hold(flag, value):
    with flag.scope(value):
        await asyncio.sleep(0)
        seen = flag.get()
        await asyncio.sleep(0)
        return seen


@thread_owner_only
def test_isolated_tasks_hold_opposite_values_until_that_is_undone(flag):
    async def main():
        with isolate_tasks():
            isolated = await asyncio.gather(hold(flag, True), hold(flag, False))
        assert asyncio.get_running_loop().get_task_factory() is None
        return isolated, await asyncio.gather(hold(flag, True), hold(flag, False))

    assert asyncio.run(main()) == ([True, False], [False, False])
    assert flag.get() is False


def test_a_task_starts_from_its_creators_state(var):
    async def read():
        return var.get()

    async def parent():
        with var.scope("at creation"):
            child = asyncio.create_task(read(), name="child")
        assert "read()" in repr(child)
        with var.scope("later"):
            return await child, child.get_name()

    loop = asyncio.new_event_loop()
    isolate_tasks(loop)
    assert loop.run_until_complete(parent()) == ("at creation", "child")
    with pytest.raises(TypeError, match="coroutine"):
        loop.run_until_complete(loop.create_task(read))
    loop.close()


def test_a_task_that_is_cancelled_before_it_starts_gives_no_warning(flag):
    async def main():
        isolate_tasks()
        task = asyncio.create_task(hold(flag, True))
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())


@thread_owner_only
def test_the_loop_may_close_an_async_generator_that_a_task_left(var):
    async def generator():
        with var.scope("generator's"):
            yield

    async def consumer():
        async for _ in generator():
            break
        for _ in range(5):
            await asyncio.sleep(0)
        return var.get()

    async def main():
        isolate_tasks()
        return await asyncio.create_task(consumer())

    assert asyncio.run(main()) == "default"


@pytest.mark.parametrize("eager", [False, True] if sys.version_info >= (3, 12) else [False])
def test_a_task_factory_that_is_already_there_still_runs(flag, eager):
    made = []

    def factory(loop, coro, **options):
        options.update({"eager_start": True} if eager else {})
        made.append(asyncio.Task(coro, loop=loop, **options))
        return made[-1]

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory)
        with isolate_tasks():
            assert await asyncio.gather(hold(flag, True), hold(flag, False)) == [True, False]
        return len(made), loop.get_task_factory()

    assert asyncio.run(main()) == (2, factory)


def switcher(var, value, seen):
    def run():
        seen.append(var.get())
        with var.scope(value):
            greenlet.getcurrent().parent.switch()
            seen.append(var.get())

    return greenlet.greenlet(run)


@pytest.mark.parametrize("times", [1, 2])
def test_isolated_greenlets_each_read_their_own(var, times):
    seen = []
    isolations = [isolate_greenlets() for _ in range(times)]
    with var.scope("main"):
        for switch in [switcher(var, value, seen).switch for value in "ab"] * 2:
            switch()
            assert var.get() == "main"
    for isolation in reversed(isolations):
        isolation.undo()
    assert seen == ["default", "default", "a", "b"]
    assert greenlet.gettrace() is None


@switches_inside_the_core
def test_a_greenlet_starts_from_its_creators_state_through_propagate(var):
    seen = []
    with isolate_greenlets():
        with var.scope("creator"):
            child = greenlet.greenlet(propagate(switcher(var, "own", seen).run))
        for _ in range(2):
            child.switch()
            assert var.get() == "default"
    assert (seen, child.dead) == (["creator", "own"], True)


def test_a_greenlet_may_be_killed_or_dropped_inside_a_scope(var):
    with isolate_greenlets(), var.scope("main"):
        killed, dropped = switcher(var, 1, []), switcher(var, 2, [])
        killed.switch()
        dropped.switch()
        killed.throw()
        del dropped
        assert var.get() == "main"
    assert greenlet.gettrace() is None


def test_a_greenlet_keeps_its_scopes_past_the_undo_and_an_earlier_tracer_runs(var):
    seen, events = [], []

    def tracer(event, greenlets):
        events.append(event)

    greenlet.settrace(tracer)
    with isolate_greenlets():
        (paused := switcher(var, "own", seen)).switch()
    paused.switch()
    assert (seen, len(events)) == (["default", "own"], 4)
    assert greenlet.settrace(None) is tracer


@switches_inside_the_core
def test_greenlets_whose_misses_overlap_still_fill_the_cache(var):
    hub = greenlet.getcurrent()
    cached = trace_cache(lambda x: (hub.switch(), var.get(), x)[1:])
    workers = [greenlet.greenlet(lambda i=i: [cached(i) for _ in range(20)]) for i in range(3)]
    while not all(worker.dead for worker in workers):
        for worker in workers:
            worker.dead or worker.switch()
    assert cached.cache_info()[:2] == (57, 3)


@pytest.mark.parametrize("kind", ["cache", "builder"])
def test_a_paused_greenlet_keeps_alive_what_threads_have_shared(var, kind):
    class Holder:
        thing = None

    def use(pause=int):
        thing = holder.thing
        pause()
        return thing() if kind == "cache" else thing.key().items()[0][1]

    holder = Holder()
    holder.thing = trace_cache(var.get) if kind == "cache" else KeyBuilder(var)
    on_new_thread(lambda: [use() for _ in range(200)])
    paused, alive = greenlet.greenlet(use), weakref.ref(holder.thing)
    paused.switch(greenlet.getcurrent().switch)
    holder.thing = None
    gc.collect()
    assert alive() is not None and paused.switch() == "default"
