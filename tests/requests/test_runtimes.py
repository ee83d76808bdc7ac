"""A variable with no owner, under the runtimes that make requests."""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import greenlet
import pytest
import trio
from support import not_under_wine, on_new_thread, run_python, unique_name

import hotscope
from hotscope._compilers.following.switches import keep_on_thread
from hotscope.concurrent import isolate_greenlets, isolate_tasks


@pytest.fixture
def var():
    return hotscope.Var(unique_name(), "default")


@pytest.fixture
def followed(var):
    """As JAX's `follow` leaves it. The tests of that have the real JAX."""
    keep_on_thread(var)
    return var


class Asyncio:
    sleep = staticmethod(asyncio.sleep)

    @staticmethod
    def run(main):
        """On a new thread, where the pytest plugin is no boundary."""
        return on_new_thread(lambda: asyncio.run(main()))

    @staticmethod
    async def gather(*functions):
        return await asyncio.gather(*(function() for function in functions))


class Trio:
    sleep = staticmethod(trio.sleep)

    @staticmethod
    def run(main):
        return on_new_thread(trio.run, main)

    @staticmethod
    async def gather(*functions):
        async def call(i, function):
            results[i] = await asyncio_like(function)

        async def asyncio_like(function):
            try:
                return await function()
            except hotscope.ScopeError as error:  # which the nursery would put in a group
                errors.append(error)

        results, errors = [None] * len(functions), []
        async with trio.open_nursery() as nursery:
            for pair in enumerate(functions):
                nursery.start_soon(call, *pair)
        for error in errors:
            raise error
        return results


each_loop = pytest.mark.parametrize("loop", [Asyncio, pytest.param(Trio, marks=not_under_wine)])


def request(loop, var, name):
    async def handle():
        with var.scope(name):
            await loop.sleep(0.01)
            return var.get()

    return handle


@each_loop
def test_a_tasks_scope_is_its_own_over_the_threads(loop, var):
    async def look():
        await loop.sleep(0.005)
        return var.get()

    async def main():
        var.set("thread's")
        return await loop.gather(request(loop, var, "alice"), request(loop, var, "bob"), look)

    assert loop.run(main) == ["alice", "bob", "thread's"]


@each_loop
def test_a_set_in_a_task_that_could_be_start_up_code_raises_and_each_remedy_works(loop, var):
    in_context, on_thread = (hotscope.Var(unique_name(), 0, owner=o) for o in ("context", "thread"))

    async def task():
        with pytest.raises(hotscope.ScopeError, match=r"scope\(\).*set_default\(\).*owner="):
            var.set("lost")
        var.reset()
        with var.scope("scoped"):
            var.set("own")
            assert var.get() == "own"
        var.set_default("process's"), in_context.set(1), on_thread.set(1)

    async def main():
        await loop.gather(task)
        return var.get(), in_context.get(), on_thread.get()

    assert loop.run(main) == ("process's", 0, 1)


def test_a_top_level_tasks_set_outlasts_its_loop_unless_a_request_ran_that(var):
    async def set_up():
        var.set("set")

    def start():
        asyncio.run(set_up())
        return var.get()

    assert on_new_thread(start) == "set"
    with pytest.raises(hotscope.ScopeError, match="start-up code"):
        on_new_thread(contextvars.Context().run, start)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="threads inherit no context")
@pytest.mark.parametrize("around", ["snapshot", "isolated"])
def test_a_boundary_that_a_thread_inherits_is_none_for_its_sets(var, other, around):
    async def set_up():
        var.set("set")

    def start():
        asyncio.run(set_up())
        seen.append(var.get())

    def on_inheriting_thread():
        thread = threading.Thread(target=start, context=contextvars.copy_context())
        thread.start(), thread.join()

    @hotscope.isolated
    def steps():
        with other.scope("generator's"):
            yield on_inheriting_thread()

    def request():
        with other.scope("request's"):
            taken = hotscope.snapshot()
        return taken.run(on_inheriting_thread) if around == "snapshot" else list(steps())

    seen = []
    contextvars.Context().run(request)
    assert seen == ["set"]


def test_a_refused_update_changes_no_option():
    class Options(hotscope.Config, name=unique_name()):
        x: int = 0
        y: int = 0

    async def task():
        with options.variables["x"].scope(1), pytest.raises(hotscope.ScopeError):
            options.update(x=2, y=2)
        return options.as_dict()

    options = Options()
    assert Asyncio.run(lambda: Asyncio.gather(task)) == [{"x": 0, "y": 0}]


def test_a_set_on_a_loops_worker_is_the_requests(var):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        with var.scope("alice"):
            inherited = await asyncio.to_thread(var.get)
        await asyncio.to_thread(var.set, "bob")
        return inherited, await asyncio.to_thread(var.get)

    assert Asyncio.run(main) == ("alice", "default")


def test_a_greenlets_scopes_and_sets_are_its_own(var):
    def handle(name):
        var.set(name)
        with var.scope(f"{var.get()}'s"):
            main.switch()
            return var.get()

    main, alice, bob = greenlet.getcurrent(), greenlet.greenlet(handle), greenlet.greenlet(handle)
    with var.scope("thread's"):
        alice.switch("alice"), bob.switch("bob")
        assert var.get() == greenlet.greenlet(var.get).switch() == "thread's"
        assert (alice.switch(), bob.switch()) == ("alice's", "bob's")


def test_a_snapshot_that_a_greenlet_runs_under_reaches_no_other(var):
    with var.scope("carried"):
        paused = greenlet.greenlet(hotscope.propagate(lambda: main.switch() or var.get()))
    main = greenlet.getcurrent()
    paused.switch()
    assert (var.get(), paused.switch()) == ("default", "carried")


@pytest.mark.parametrize("in_snapshot", [False, True])
def test_a_plain_thread_or_pool_sees_the_defaults_whatever_context_it_starts_in(var, in_snapshot):
    seen, inherited = [], hotscope.Var(unique_name(), 0, owner="context")

    def look():
        seen.append((var.get(), inherited.get()))
        with var.scope("thread's"):
            assert contextvars.Context().run(var.get) == "thread's"
        seen.append("done")

    def start():
        # Python 3.14 has this argument, and without the GIL it is the default.
        has_context = hasattr(threading.main_thread(), "_context")
        options = {"context": contextvars.copy_context()} if has_context else {}
        (thread := threading.Thread(target=look, **options)).start()
        thread.join()
        assert (seen, pool.submit(var.get).result()) == (
            [("default", has_context), "done"],
            "default",
        )

    async def main():
        with hotscope.scope({var: "alice", inherited: 1}):
            hotscope.snapshot().run(start) if in_snapshot else start()

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(main())
        assert pool.submit(var.get).result() == "default"


def test_the_save_context_and_what_does_not_propagate_stay_with_the_thread():
    local = hotscope.Flag(unique_name(), propagate=False)

    def look():
        return hotscope.in_save_context(), local.get()

    async def main():
        with hotscope.save_context(None), local.scope():
            return contextvars.Context().run(look), await asyncio.to_thread(look)

    assert asyncio.run(main()) == ((True, True), (False, False))


def test_a_program_whose_requests_bind_nothing_makes_no_use_of_contexts():
    code = """
        import asyncio, hotscope
        from hotscope._core import core

        var = hotscope.Var("var", 0)
        cached = hotscope.trace_cache(lambda: (var.get(), core.top_frame().depth))

        async def main():
            var.set(2)
            with hotscope.save_context(None):
                return cached()

        with var.scope(1):
            print(cached(), asyncio.run(main()), var._may_be_in_context)
    """
    assert run_python(code).stdout == "(1, 0) (2, 0) False\n"


def test_a_cache_hits_in_a_request_after_a_set_at_start_up(var):
    cached = hotscope.trace_cache(var.get)

    async def main():
        with var.scope("alice"):
            cached()
        return cached(), cached()

    var.set("start-up")
    assert asyncio.run(main()) == ("start-up",) * 2
    assert cached.cache_info().hits == 1


def test_a_generator_is_not_resumed_beneath_a_requests_binding(var):
    @hotscope.isolated
    def values():
        with var.scope("own"):
            while True:
                yield var.get()

    async def main():
        with var.scope("alice"):
            with pytest.raises(hotscope.ScopeError, match="Start the generator inside the request"):
                next(early)
            return next(late := values()), next(late), var.get()

    early = values()
    assert next(early) == "own"
    assert asyncio.run(main()) == ("own", "own", "alice")


def test_an_isolated_generator_is_started_resumed_and_closed_by_three_tasks(var):
    @hotscope.isolated
    def values():
        with var.scope("own"):
            while True:
                yield var.get()

    async def request(step):
        with var.scope("request's"):
            return step(), var.get()

    async def main():
        steps = (running := values()).__next__, running.__next__, running.close
        return [await asyncio.create_task(request(step)) for step in steps]

    assert asyncio.run(main()) == [(seen, "request's") for seen in ("own", "own", None)]


def test_tasks_share_a_scope_and_one_may_leave_anothers_if_the_thread_owns_the_variable():
    var = hotscope.Var(unique_name(), "default", owner="thread")

    async def request(step, *args):
        step(*args)
        return var.get()

    async def main():
        scope = var.scope("shared")
        steps = [scope.__enter__], [int], [scope.__exit__, None, None, None]
        return [await asyncio.create_task(request(*step)) for step in steps]

    assert asyncio.run(main()) == ["shared", "shared", "default"]


def test_a_propagated_generator_hides_the_first_request_of_the_process():
    code = """
        import contextvars, hotscope

        var = hotscope.Var("var", "default")

        def values():
            while True:
                yield var.get()

        next(carried := hotscope.propagate(values)())
        print(contextvars.Context().run(var.scope("alice")(next), carried))
    """
    assert run_python(code).stdout == "default\n"


def test_a_variable_of_an_earlier_pickle_may_be_declared_with_no_owner():
    from hotscope import _pickling

    stand_in = _pickling.load_variable(1, unique_name(), "__main__", "Var", True, None)
    assert hotscope.Var(stand_in.name, 0) is stand_in and stand_in.owner is None


@each_loop
def test_leaving_a_followed_scope_raises_if_another_task_ran_unless_isolated(loop, followed):
    alice, bob = (request(loop, followed, name) for name in ("alice", "bob"))
    with pytest.raises(hotscope.ScopeError, match=r"@hotscope.isolated.*specialize"):
        loop.run(lambda: loop.gather(alice, bob))
    assert loop.run(lambda: loop.gather(alice)) == ["alice"]
    assert loop.run(lambda: loop.gather(*map(hotscope.isolated, (alice, bob)))) == ["alice", "bob"]


def test_a_task_that_comes_and_goes_inside_a_followed_scope_is_noticed(followed):
    async def main(is_isolating=False):
        loop = asyncio.get_running_loop()
        if is_isolating:
            isolate_tasks()
        loop.call_later(0.001, lambda: loop.create_task(asyncio.sleep(0)))
        with followed.scope("alice"):
            await asyncio.sleep(0.02)

    async def never_pauses():
        ready = asyncio.create_task(asyncio.sleep(0))
        with followed.scope("alice"):
            pass
        await ready

    with pytest.raises(hotscope.ScopeError, match="another task"):
        asyncio.run(main())
    asyncio.run(main(is_isolating=True)), asyncio.run(never_pauses())
    assert followed.get() == "default"


def test_leaving_a_followed_scope_raises_if_another_greenlet_ran_unless_isolated(followed):
    def handle():
        with followed.scope("alice"):
            greenlet.greenlet(followed.get).switch()

    def run():
        with pytest.raises(hotscope.ScopeError, match="isolate_greenlets"):
            greenlet.greenlet(handle).switch()
        with isolate_greenlets():
            greenlet.greenlet(handle).switch()

    on_new_thread(run)


def test_a_request_sets_a_followed_variable_only_inside_a_boundary_of_its_own(followed):
    def handle():
        with pytest.raises(hotscope.ScopeError, match=r"JAX follows it.*scope\(\)"):
            followed.set("alice")
        with followed.scope("scoped"):
            followed.set("alice")
            return followed.get()

    with followed.scope("thread's"):
        assert (contextvars.Context().run(handle), followed.get()) == ("alice", "thread's")


def test_a_request_may_change_the_default_of_a_followed_variable(followed):
    def handle():
        with pytest.raises(hotscope.ScopeError, match=r"JAX follows it.*set_default\(\)"):
            followed.set("alice")
        followed.set_default("process's")

    contextvars.Context().run(handle)
    assert followed.get() == on_new_thread(followed.get) == "process's"


def test_a_variable_that_a_request_holds_cannot_be_followed_until_that_ends(var):
    async def main():
        with var.scope("alice"), pytest.raises(RuntimeError, match=r"follow\(\) at import"):
            keep_on_thread(var)

    asyncio.run(main())
    keep_on_thread(var)
    assert contextvars.Context().run(var.scope(1)(contextvars.Context().run), var.get) == 1


def test_a_generator_may_be_resumed_beneath_a_request_if_the_context_owns_the_variable():
    var = hotscope.Var(unique_name(), "default", owner="context")

    @hotscope.isolated
    def values():
        with var.scope("own"):
            while True:
                yield var.get()

    async def main():
        with var.scope("alice"):
            return next(early), var.get()

    early = values()
    assert next(early) == "own"
    assert asyncio.run(main()) == ("own", "alice")


def test_a_top_level_tasks_set_outlasts_the_loop_under_a_snapshot_too(var):
    hotscope.Var(unique_name(), owner="context")  # A snapshot is then entered in the context too.

    async def main():
        var.set("set")

    def start():
        asyncio.run(main())
        return var.get()

    assert on_new_thread(lambda: (hotscope.propagate(start)(), var.get())) == ("set", "default")


def test_a_top_level_tasks_set_lasts_until_the_threads_boundary_ends(var):
    async def main():
        var.set("set")

    def start():
        with var.scope("scoped"):
            asyncio.run(main())
            inside = var.get()
        return inside, var.get()

    assert on_new_thread(start) == ("set", "default")


@pytest.mark.parametrize("remedy", [None, "isolate_tasks", "no owner"])
def test_another_tasks_scope_spoils_a_record_until_a_remedy_is_applied(remedy):
    hotscope.Var(unique_name(), owner="context")  # The first use of contexts spoils one too.
    var = hotscope.Var(unique_name(), "default", owner=None if remedy == "no owner" else "thread")

    async def intrude():
        with var.scope("theirs"):
            await asyncio.sleep(0)

    async def main():
        if remedy == "isolate_tasks":
            isolate_tasks()
        task = asyncio.create_task(intrude())
        with hotscope.record() as reads:
            await asyncio.sleep(0)
            seen = var.get()
            await task
        return seen, reads.key()

    expected = ("default", hotscope.KeyBuilder(var).key()) if remedy else ("theirs", None)
    assert asyncio.run(main()) == expected


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="greenlet copies guarded stack frames")
@pytest.mark.parametrize("remedy", ["isolate_greenlets", "no owner"])
@pytest.mark.parametrize("is_in_a_generator", [False, True])
def test_another_greenlets_scope_leaves_a_call_cached_under_either_remedy(
    remedy, is_in_a_generator
):
    hotscope.Var(unique_name(), owner="context")  # The first use of contexts is not cached.
    var = hotscope.Var(unique_name(), "default", owner=None if remedy == "no owner" else "thread")

    def intrude():
        with var.scope("theirs"):
            main.switch()

    steps = hotscope.isolated(lambda: (yield intrude()))
    main = greenlet.getcurrent()
    intruder = greenlet.greenlet((lambda: list(steps())) if is_in_a_generator else intrude)
    read = hotscope.trace_cache(lambda: (intruder.switch(), var.get(), intruder.switch())[1])
    with isolate_greenlets() if remedy == "isolate_greenlets" else contextlib.nullcontext():
        assert (read(), read(), read.cache_info().hits) == ("default", "default", 1)
