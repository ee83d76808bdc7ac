"""Scopes on generators, coroutines and async generators."""

import asyncio
import contextlib
import gc
import inspect
import types
import weakref

import pytest
from support import Value, both_owners, on_new_thread

import hotscope
from hotscope import isolated

pytestmark = both_owners


def test_the_scope_holds_during_send_throw_and_close_and_not_between(var):
    seen = []

    @var.scope("inside")
    def generator():
        try:
            seen.append(((yield), var.get()))
            yield
        except KeyError:
            seen.append(("thrown", var.get()))
            yield
        finally:
            seen.append(("closed", var.get()))

    assert inspect.isgeneratorfunction(generator)
    running = generator()
    for step in (
        running.__next__,
        lambda: running.send("sent"),
        lambda: running.throw(KeyError),
        running.close,
    ):
        step()
        assert var.get() == "default"
    assert seen == [("sent", "inside"), ("thrown", "inside"), ("closed", "inside")]


def test_the_bodys_scopes_lie_on_top_of_the_resumers(stack):
    @stack.push("decorator")
    def generator():
        with stack.push("body"):
            yield stack.get()
            yield stack.get()
        return stack.get()

    running = generator()
    assert stack.push("first")(next)(running) == ("first", "decorator", "body")
    assert on_new_thread(stack.push("second")(next), running) == ("second", "decorator", "body")
    with pytest.raises(StopIteration) as stop:
        next(running)
    assert stop.value.value == ("decorator",)


@pytest.mark.parametrize("decorator", [isolated, lambda function: function])
def test_closing_a_generator_leaves_the_closers_scopes_alone(var, decorator):
    @decorator
    def generator():
        with var.scope("generator's"):
            yield

    running = generator()
    next(running)
    with var.scope("closer's"):
        running.close()
        assert var.get() == "closer's"
    assert var.get() == "default"


def test_a_suspended_generator_in_a_cycle_is_collected(var):
    @isolated
    def generator(value):
        with var.scope(value):
            yield

    value = Value()
    value.generator = generator(value)
    next(value.generator)
    alive = weakref.ref(value)
    del value
    gc.collect()
    assert (alive(), var.get()) == (None, "default")


def test_a_decorators_policy_may_refuse_the_first_step():
    generator = hotscope.save_context("inner")(lambda: (yield))
    with hotscope.save_context("outer"):
        with pytest.raises(ValueError, match="already in a SaveContext"):
            next(generator())
        assert hotscope.get_save_options() == "outer"


def test_coroutines_keep_their_scopes_across_await_and_cancellation(var):
    seen = []

    @var.scope("decorator")
    async def worker(name):
        try:
            with var.scope(name):
                await asyncio.sleep(0)
                seen.append(var.get())
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append(var.get())
            raise

    async def main():
        tasks = [asyncio.create_task(worker(name)) for name in "ab"]
        while len(seen) < 2:
            await asyncio.sleep(0)
            assert var.get() == "default"
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return [task.cancelled() for task in tasks]

    assert inspect.iscoroutinefunction(worker)
    assert asyncio.run(main()) == [True, True]
    assert seen == ["a", "b", "decorator", "decorator"]


def test_other_kinds_of_coroutine_function_are_recognized(var):
    class Callable:
        async def __call__(self):
            return var.get()

    @var.scope(2)
    @types.coroutine
    def legacy():
        yield
        return var.get()

    async def main():
        return await var.scope(1)(Callable())(), await legacy()

    assert asyncio.run(main()) == (1, 2)


@pytest.mark.parametrize("ending", ["exhausted", "aclose", "dropped", "loop shutdown"])
def test_an_async_generator_keeps_its_scopes_to_the_end(stack, ending):
    seen, kept = [], []

    @stack.push("decorator")
    async def generator():
        with stack.push("body"):
            try:
                seen.append((yield stack.get()))
                yield
            except KeyError:
                yield "caught"
            finally:
                await asyncio.sleep(0)
                seen.append(stack.get())

    async def main():
        running = generator()
        assert await anext(running) == ("decorator", "body")
        await running.asend("sent")
        assert (await running.athrow(KeyError()), stack.get()) == ("caught", ())
        if ending == "exhausted":
            assert [item async for item in running] == []
        elif ending == "aclose":
            await running.aclose()
        elif ending == "loop shutdown":
            kept.append(running)
        else:
            del running
            while len(seen) < 2:
                await asyncio.sleep(0)

    assert inspect.isasyncgenfunction(generator)
    asyncio.run(main())
    assert seen == ["sent", ("decorator", "body")]


def test_beneath_contextmanager_the_scopes_stay_out_of_the_with_body(var):
    @contextlib.contextmanager
    @isolated
    def manager():
        with var.scope("generator's"):
            yield

    with manager():
        assert var.get() == "default"


def test_isolated_refuses_a_plain_function():
    with pytest.raises(TypeError, match="generator or coroutine function"):
        isolated(lambda: None)
