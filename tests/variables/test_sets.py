"""`set` and `reset`, and the boundaries that they end with."""

import asyncio
import gc
import pickle
import sys
import threading
import weakref

import greenlet
import pytest
from support import Value, both_owners, on_new_thread, run_python, thread_owner_only, unique_name

import hotscope
import hotscope.concurrent
import hotscope.tracing
from hotscope import isolated, propagate, snapshot, trace_cache

pytestmark = both_owners


@pytest.fixture(autouse=True)
def boundary():
    """Keeps what a test sets from the tests after it."""
    with snapshot().scope():
        yield


def test_a_set_holds_on_its_thread_until_it_is_reset(var):
    assert var.set(1) is None
    assert (var.get(), var.value, on_new_thread(var.get)) == (1, 1, "default")
    var.set(2)
    var.set_default("new")
    assert var.get() == 2
    assert var.reset() is None
    var.reset()
    assert var.get() == "new"


def test_a_set_ends_with_the_scope_of_its_variable_and_with_no_other(var, other):
    var.set("outer")
    with var.scope("scope"):
        with other.scope(0):
            var.set("inner")
        assert var.get() == "inner"
        var.reset()
        assert var.get() == "scope"
        var.set("inner")
    assert var.get() == "outer"
    with other.scope(0), hotscope.scope({}):
        var.set("later")
    assert var.get() == "later"


@pytest.mark.parametrize("first_out", [0, 1])
def test_a_set_ends_with_its_own_boundary_in_any_order_of_exits(var, first_out):
    scopes = [var.scope("a"), var.scope("b")]
    for i, scope in enumerate(scopes):
        scope.__enter__()
        var.set(i)
    scopes.pop(first_out).__exit__(None, None, None)
    assert var.get() == 1 - first_out
    scopes.pop().__exit__(None, None, None)
    assert var.get() == "default"


def test_setting_a_stack_replaces_all_its_items(stack):
    stack.set(["base"])
    with stack.push("pushed"):
        assert stack.get() == ("base", "pushed")
        stack.set(iter("ab"))
        assert (stack.get(), stack.top()) == (("a", "b"), "b")
    assert stack.get() == ("base",)


def test_a_snapshot_carries_a_set_and_does_not_change_afterwards(var):
    var.set(1)
    first = snapshot()
    var.set(2)
    second = pickle.loads(pickle.dumps(snapshot()))
    var.reset()
    assert [on_new_thread(taken.run, var.get) for taken in (first, second)] == [1, 2]
    assert first.items() == ((var.name, 1),)


def test_a_snapshot_is_a_boundary_only_for_what_it_carries(var):
    local = hotscope.Var(unique_name(), "default", propagate=False)
    var.set("carried")
    snapshot().run(lambda: (var.set(1), var.reset(), var.set(2), local.set(3)))
    assert (var.get(), local.get()) == ("carried", 3)
    assert snapshot().run(lambda: (var.reset(), var.get())[1]) == "carried"
    local.reset()


def test_a_pool_thread_is_clean_after_a_task_that_sets(var):
    with hotscope.concurrent.ThreadPoolExecutor(1) as pool:
        pool.submit(var.set, 1).result()
        assert pool.submit(var.get).result() == "default"


@pytest.mark.parametrize("propagates", [True, False])
def test_an_isolated_generator_keeps_its_sets(propagates):
    var = hotscope.Var(unique_name(), "default", propagate=propagates)

    @isolated
    def steps():
        var.set("own")
        yield var.get()
        yield var.get()
        var.reset()
        yield var.get()

    generator = steps()
    assert (next(generator), var.get()) == ("own", "default")
    assert on_new_thread(next, generator) == "own"
    assert var.scope("resumer's")(lambda: next(generator))() == "resumer's"


def test_isolated_tasks_keep_their_sets_and_pass_them_to_their_children(var):
    async def read():
        return var.get()

    async def work(value):
        var.set(value)
        await asyncio.sleep(0)
        return await asyncio.create_task(read())

    async def main():
        with hotscope.concurrent.isolate_tasks():
            return await asyncio.gather(work("a"), work("b"))

    assert (asyncio.run(main()), var.get()) == (["a", "b"], "default")


def test_isolated_greenlets_keep_their_sets(var):
    def work():
        seen = var.get()
        var.set("own")
        main.switch(seen)
        return var.get()

    main, worker = greenlet.getcurrent(), greenlet.greenlet(work)
    var.set("main's")
    with hotscope.concurrent.isolate_greenlets():
        assert (worker.switch(), var.get(), worker.switch()) == ("default", "main's", "own")
    assert var.get() == "main's"


@thread_owner_only
def test_a_thread_that_ends_frees_what_it_set_without_a_warning(var):
    thread = threading.Thread(target=var.set, args=[value := Value()])
    alive = weakref.ref(value)
    del value
    thread.start()
    thread.join()
    assert alive() is None
    assert run_python("import hotscope; hotscope.Var('v').set(1)", "-Xdev").stderr == ""


def test_repeated_sets_keep_nothing_old_alive_and_take_no_more_memory(var, other):
    def blocks_after(count):
        for i in range(count):
            var.set(value := Value())
            alive.add(value)
            with other.scope(i):
                var.set(Value()) if i % 2 else snapshot()
        gc.collect()
        return sys.getallocatedblocks()

    alive = weakref.WeakSet()
    before = blocks_after(100)
    assert blocks_after(5000) - before < 100
    assert len(alive) <= 1


def test_a_finalizer_may_set_the_variable_that_released_it(var):
    class Meddler:
        def __del__(self):
            var.set("meddled")

    var.set(Meddler())
    var.set("replaced")
    assert var.get() == "meddled"


def test_a_bad_value_is_named_and_changes_nothing(var, flag, stack):
    checked = hotscope.Var(unique_name(), 1, validate=lambda x: 1 / x)
    for variable, good, bad in [(var, 1, hotscope.UNSET), (flag, True, 1), (stack, (1,), "text")]:
        variable.set(good)
        with pytest.raises((TypeError, ValueError), match=variable.name):
            variable.set(bad)
        assert variable.get() == good
    with pytest.raises(ZeroDivisionError):
        checked.set(0)
    assert checked.get() == 1


def test_hotscopes_own_variables_refuse_set():
    for name in ("saving", "preemption_save", "tracing.is_tracing"):
        variable = hotscope.lookup(f"hotscope.{name}")
        for misuse in (lambda: variable.set(True), variable.reset):  # noqa: B023
            with pytest.raises(TypeError, match=f"{name}.*cannot be set"):
                misuse()
        assert variable.get() is False


def test_keys_and_caches_follow_a_set(var):
    keys, cached = hotscope.KeyBuilder(var), trace_cache(var.get)
    for value in "ABA":
        var.set(value)
        assert cached() == keys.key().items()[0][1] == value
    var.reset()
    assert (cached(), cached.cache_info().misses) == ("default", 3)


@pytest.mark.parametrize("decorator", [trace_cache, hotscope.specialize(trace_cache)])
@pytest.mark.parametrize("hiding", [hotscope.untracked, lambda: hotscope.scope({})])
@pytest.mark.parametrize("action", ["set", "reset"])
def test_a_call_that_sets_beyond_its_own_end_is_never_skipped(var, decorator, hiding, action):
    cached = decorator(hiding()(lambda: var.set("default") if action == "set" else var.reset()))
    cached()  # which changes nothing
    var.set("before")
    cached()
    assert (var.get(), cached.cache_info().currsize) == ("default", 0)


def test_a_call_that_holds_the_boundary_is_kept(var, other):
    inner = trace_cache(lambda: (var.get(), var.set(other.get()), var.get())[::2])
    outer = trace_cache(var.scope("scope")(lambda: (inner(), var.get())))
    for value in "ABA":
        assert hotscope.scope({var: object(), other: value})(outer)() == (("scope", value), value)
    assert (outer.cache_info().misses, inner.cache_info().currsize) == (2, 0)


def test_a_set_under_the_calls_snapshot_ends_there_and_is_no_dependency(var):
    cached = trace_cache(lambda: on_new_thread(propagate(lambda: (var.set(1), var.get())[1])))
    assert cached() == var.scope("caller's")(cached)() == 1
    assert cached.cache_info().misses == 1


def test_a_call_whose_worker_sets_beyond_its_task_is_never_skipped():
    local = hotscope.Var(unique_name(), "default", propagate=False)
    with hotscope.concurrent.ThreadPoolExecutor(1) as pool:
        cached = trace_cache(lambda: pool.submit(local.set, 1).result())
        cached(), pool.submit(local.reset).result(), cached()
        assert pool.submit(local.get).result() == 1


def test_a_snapshot_lists_sets_in_the_order_of_their_last_assignment(var, each_owner):
    second = hotscope.Var(unique_name(), owner=each_owner)
    var.set(1), second.set(2), var.set(3)
    assert hotscope.snapshot().items() == ((second.name, 2), (var.name, 3))
