"""Greenlets and tasks that open scopes in the middle of another's recorded call."""

import asyncio
import contextvars

import greenlet
import pytest

import hotscope
import hotscope.concurrent
from hotscope import trace_cache


@pytest.mark.parametrize("is_closed_first", [False, True])
@pytest.mark.parametrize("is_in_a_miss", [False, True])
@pytest.mark.parametrize("kind", ["scope", "snapshot"])
def test_another_greenlets_binding_does_not_pass_for_the_calls_own(
    var, is_closed_first, is_in_a_miss, kind
):
    def intrude():
        with var.scope("theirs") if kind == "scope" else taken.scope():
            main.switch()

    @trace_cache
    def read():
        if is_first := not intruder and not intruder.dead:
            intruder.switch()
        value = var.get()
        if is_first and is_closed_first:
            intruder.switch()
        return value

    main, taken = greenlet.getcurrent(), var.scope("theirs")(hotscope.snapshot)()
    intruder = greenlet.greenlet(trace_cache(intrude) if is_in_a_miss else intrude)
    first, reason = read(), read.explain()
    if intruder:
        intruder.switch()
    assert (first, read()) == ("theirs", "default") and "another greenlet or task" in reason


@pytest.mark.parametrize("way", ["scope", "run"])
def test_nor_does_it_inside_a_snapshot_that_the_call_entered(var, way):
    def intrude():
        with var.scope("theirs"):
            main.switch()

    def body():
        return intruder.switch(), var.get(), intruder.switch()

    def entered():
        taken = hotscope.snapshot()
        return taken.run(body) if way == "run" else taken.scope()(body)()

    main, intruder, read = greenlet.getcurrent(), greenlet.greenlet(intrude), trace_cache(entered)
    assert (read()[1], read.cache_info().currsize) == ("theirs", 0)


def test_isolated_greenlets_may_share_a_context(var):
    def intrude():
        with var.scope("theirs"):
            main.switch()

    main, intruder = greenlet.getcurrent(), greenlet.greenlet(intrude)
    contextvars.ContextVar("made").set(0)
    intruder.gr_context = main.gr_context
    with hotscope.concurrent.isolate_greenlets():
        assert (
            trace_cache(lambda: (intruder.switch(), var.get(), intruder.switch()))()[1] == "default"
        )


def test_another_tasks_binding_leaves_a_record_with_no_key(var):
    async def intrude():
        with var.scope("theirs"):
            await asyncio.sleep(0)

    async def main():
        task = asyncio.create_task(intrude())
        with hotscope.record() as reads:
            await asyncio.sleep(0)
            seen = var.get()
            await task
        return seen, reads.key()

    assert asyncio.run(main()) == ("theirs", None)


def test_a_context_or_a_loop_that_the_call_runs_itself_may_open_scopes(var):
    async def read():
        with var.scope(1):
            return var.get()

    @trace_cache
    def build():
        return asyncio.run(read()), contextvars.Context().run(var.scope(2)(var.get))

    assert (build(), build(), build.cache_info().hits) == ((1, 2), (1, 2), 1)
