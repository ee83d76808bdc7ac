"""Each runtime carries a context-owned variable as it does a `ContextVar`, with no opt-in."""

import asyncio
import contextvars
import sys

import anyio
import greenlet
import pytest
import trio
from asgiref.sync import async_to_sync, sync_to_async
from support import not_under_wine, run_python
from support.twins import Twins

import hotscope
from hotscope.concurrent import isolate_greenlets, isolate_tasks

has_eager_tasks = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")


@pytest.fixture
def twin():
    return Twins()


async def hold(twin, value, sleep=asyncio.sleep):
    inherited = twin.get()
    with twin.scope(value):
        await sleep(0)
        return inherited, twin.get()


@pytest.mark.parametrize("is_isolated", [False, True])
@pytest.mark.parametrize("is_eager", [False, pytest.param(True, marks=has_eager_tasks)])
def test_asyncio_tasks(twin, is_eager, is_isolated):
    async def main():
        if is_eager:
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        if is_isolated:
            isolate_tasks()
        with twin.scope("parent"):
            tasks = [asyncio.create_task(hold(twin, i)) for i in range(3)]
            assert twin.get() == "parent"
        return await asyncio.gather(*tasks), twin.get()

    assert asyncio.run(main()) == ([("parent", i) for i in range(3)], "default")


def test_a_cancelled_task_leaves_its_scopes(twin):
    seen = []

    async def wait():
        try:
            with twin.scope("waiting"):
                await asyncio.Event().wait()
        finally:
            seen.append(twin.get())

    async def main():
        with twin.scope("parent"):
            task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), twin.get()

    assert (asyncio.run(main()), seen) == ((True, "default"), ["parent"])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs create_task(context=)")
def test_isolate_tasks_does_not_override_the_context_that_a_task_is_given(twin, threads):
    async def read():
        twin.set(seen := (twin.get(), threads.get()))
        return seen

    async def main():
        with isolate_tasks(), twin.scope("creator's"), threads.scope("creator's"):
            return await asyncio.create_task(read(), context=given)

    (given := contextvars.Context()).run(twin.set, "given")
    assert asyncio.run(main()) == given.run(twin.get) == ("given", "creator's")


@has_eager_tasks
def test_isolate_tasks_works_over_an_eager_factory_with_anyio(threads):
    seen = []

    async def child(value):
        with threads.scope(value):
            await anyio.sleep(0)
            seen.append(threads.get())

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(asyncio.eager_task_factory)
        with isolate_tasks():
            async with anyio.create_task_group() as group:
                group.start_soon(child, 1)
                group.start_soon(child, 2)
            assert asyncio.create_task(anyio.lowlevel.checkpoint_if_cancelled()).done()
        assert loop.get_task_factory() is asyncio.eager_task_factory

    asyncio.run(main())
    assert sorted(seen) == [1, 2]


def test_a_task_that_is_built_directly_escapes_isolate_tasks_but_not_its_context(twin, threads):
    async def hold_both(value):
        with threads.scope(value), twin.scope(value):
            await asyncio.sleep(0)
            return threads.get(), twin.get()

    async def main():
        isolate_tasks()
        return await asyncio.gather(asyncio.Task(hold_both(1)), asyncio.Task(hold_both(2)))

    assert asyncio.run(main()) == [(2, 1), (2, 2)]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@not_under_wine
def test_anyio(twin, backend):
    seen = []

    def on_thread():
        with twin.scope("thread's"):
            return anyio.from_thread.run_sync(twin.get)

    async def child(value):
        seen.append(await hold(twin, value, anyio.sleep))

    async def main():
        with twin.scope("parent"):
            async with anyio.create_task_group() as group:
                group.start_soon(child, 1)
                group.start_soon(child, 2)
            assert await anyio.to_thread.run_sync(twin.get) == "parent"
            assert await anyio.to_thread.run_sync(on_thread) == "thread's"
        return await anyio.to_thread.run_sync(twin.get)

    assert anyio.run(main, backend=backend) == "default"
    assert sorted(seen) == [("parent", 1), ("parent", 2)]


@not_under_wine
def test_trio(twin):
    seen = []

    async def child(value):
        seen.append((*await hold(twin, value, trio.sleep), await trio.to_thread.run_sync(twin.get)))

    async def main():
        async with trio.open_nursery() as nursery:
            for value in (1, 2):
                with twin.scope(-value):
                    nursery.start_soon(child, value)

    trio.run(main)
    assert sorted(seen) == [(-2, 2, -2), (-1, 1, -1)]


@pytest.mark.parametrize("is_isolated", [False, True])
def test_greenlets(twin, is_isolated):
    main = greenlet.getcurrent()

    def body(value):
        inherited = twin.get()
        with twin.scope(value):
            main.switch()
            return inherited, twin.get()

    with isolate_greenlets() as isolation:
        if not is_isolated:
            isolation.undo()
        with twin.scope("main's"):
            fresh, heir = greenlet.greenlet(body), greenlet.greenlet(body)
            heir.gr_context = contextvars.copy_context()
            fresh.switch(1), heir.switch(2)
            assert twin.get() == "main's"
        assert (fresh.switch(), heir.switch()) == (("default", 1), ("main's", 2))


def test_asgiref_copies_sets_back_and_scopes_still_end(twin):
    second = Twins()

    def view():
        with twin.scope("view's"):
            assert async_to_sync(hold)(twin, "inner") == ("view's", "inner")
        twin.set("set by the view")
        second.set("set by the view")

    async def middleware():
        second.set("set before")
        with twin.scope("request's"):
            assert await sync_to_async(twin.get)() == "request's"
            await sync_to_async(view)()
            assert twin.get() == second.get() == "set by the view"
        assert (twin.get(), second.get()) == ("default", "set by the view")
        second.ours.reset()
        assert second.ours.get() == "default"

    asyncio.run(middleware())


@pytest.mark.parametrize("callers", ["default", "caller's"])
def test_asgiref_brings_nothing_of_an_isolated_coroutine_to_its_caller(var, other, callers):
    @var.scope("decorator's")
    async def view():
        await sync_to_async(other.set)("view's")
        with var.scope("inner"):
            await sync_to_async(int)()
        return var.get(), other.get()

    async def main():
        with hotscope.scope({} if callers == "default" else {other: callers}):
            for _ in range(2):
                assert await view() == ("decorator's", "view's")
                assert (var.get(), other.get()) == ("default", callers)
        return hotscope.snapshot().items()

    assert contextvars.Context().run(asyncio.run, main()) == ()


def test_a_set_that_asgiref_copies_back_keeps_a_call_out_of_the_cache(var):
    async def change():
        var.set("changed")

    cached = hotscope.trace_cache(lambda: async_to_sync(change)())
    for _ in range(2):
        with var.scope("before"):
            cached()
            assert var.get() == "changed"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs thread_inherit_context")
@pytest.mark.parametrize(("inherits", "seen"), [(0, "0 0"), (1, "1 0")])
def test_a_new_thread_inherits_as_the_interpreter_says(inherits, seen):
    code = """
        import threading, hotscope
        ours, threads = hotscope.Var("ours", 0, owner="context"), hotscope.Var("threads", 0)
        with ours.scope(1), threads.scope(1):
            threading.Thread(target=lambda: print(ours.get(), threads.get())).start()
    """
    assert run_python(code, "-X", f"thread_inherit_context={inherits}").stdout == f"{seen}\n"


def test_isolated_covers_a_task_that_is_built_directly(threads):
    @hotscope.isolated
    async def hold(value):
        with threads.scope(value):
            await asyncio.sleep(0)
            return threads.get()

    async def main():
        return await asyncio.gather(asyncio.Task(hold(1)), asyncio.Task(hold(2)))

    assert asyncio.run(main()) == [1, 2]
