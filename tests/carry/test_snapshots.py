import asyncio
import copy
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Value, both_owners, on_new_thread, run_python, unique_name

import hotscope
from hotscope import propagate, snapshot, trace_cache

pytestmark = both_owners


def test_a_snapshot_replaces_the_workers_bindings_for_a_while(var, other, stack):
    with var.scope("carried"), stack.push(1):
        taken = snapshot()

    def read():
        return var.get(), other.get(), stack.get()

    with other.scope("own"), stack.push(2):
        assert taken.run(read) == taken.scope()(read)() == ("carried", "default", (1,))
        assert read() == ("default", "own", (2,))
    assert on_new_thread(taken.run, read) == ("carried", "default", (1,))


def test_a_snapshot_shows_what_is_in_force(var, stack):
    with var.scope("shadowed"), stack.push(1), var.scope("top"), stack.push(2):
        taken = snapshot()
    assert dict(taken.items()) == {var.name: "top", stack.name: (1, 2)}
    assert f"{var.name!r}: 'top'" in repr(taken)
    assert copy.copy(taken) is copy.deepcopy(taken) is taken
    assert isinstance(taken, hotscope.Snapshot)


def test_run_passes_arguments_and_exceptions_on():
    assert snapshot().run(dict, [(1, 2)], function=3) == {1: 2, "function": 3}
    with pytest.raises(KeyError):
        snapshot().run({}.pop, 1)
    for misuse in (snapshot().run, hotscope.Snapshot, lambda: snapshot(1), lambda: propagate(1)):
        with pytest.raises(TypeError):
            misuse()


def test_what_does_not_propagate_is_neither_carried_nor_kept_alive(var):
    local, value = hotscope.Var(unique_name(), None, propagate=False), Value()
    alive = weakref.ref(value)
    with local.scope(value), var.scope(1):
        taken = snapshot()
    del value
    assert alive() is None
    assert taken.items() == ((var.name, 1),)
    assert local.scope("own")(taken.run)(local.get) == "own"


def test_a_snapshot_keeps_nothing_that_it_hid_alive(var):
    empty, value = snapshot(), Value()
    alive = weakref.ref(value)
    with var.scope(value):
        inner = empty.run(snapshot)
    del value
    assert (alive(), inner.items()) == (None, ())


def test_a_snapshot_in_a_cycle_is_collected(var):
    value = Value()
    with var.scope(value):
        value.snapshot = snapshot()
    alive = weakref.ref(value)
    del value
    gc.collect()
    assert alive() is None


def test_work_that_keeps_rescheduling_itself_holds_few_old_values(var, stack):
    with stack.push("kept"):
        taken, alive = snapshot(), weakref.WeakSet()
    for _ in range(1000):
        alive.add(value := Value())
        taken = taken.run(var.scope(value)(snapshot))
    assert len(alive) < 100
    assert dict(taken.items()) == {stack.name: ("kept",), var.name: value}


def test_a_pool_thread_is_clean_after_a_propagated_task(var):
    def suspended():
        with var.scope("left open"):
            yield

    generator = suspended()
    with ThreadPoolExecutor(1) as pool, var.scope("caller's"):
        assert pool.submit(propagate(var.get)).result() == "caller's"
        assert pool.submit(var.get).result() == "default"
        pool.submit(propagate(next), generator).result()
        assert pool.submit(var.get).result() == "default"
        pool.submit(generator.close).result()


def test_propagate_covers_the_body_of_a_generator_or_coroutine(var):
    def generator():
        yield var.get()

    async def coroutine():
        await asyncio.sleep(0)
        return var.get()

    with var.scope("carried"):
        generator, coroutine = propagate(generator), propagate(coroutine)
    assert inspect.isgeneratorfunction(generator) and inspect.iscoroutinefunction(coroutine)
    assert next(generator()) == asyncio.run(coroutine()) == "carried"
    assert generator.__name__ == "generator"


def test_reads_on_a_propagated_thread_count_for_the_cache_that_started_it(var, other):
    cached = trace_cache(lambda: on_new_thread(propagate(var.get)))
    for value in "ABA":
        with var.scope(value), other.scope(object()):
            assert cached() == value
    assert cached.cache_info().misses == 2


def test_reads_after_the_call_returned_change_nothing(var):
    cached = trace_cache(lambda: propagate(var.get))
    assert cached()() == "default"
    assert var.scope(1)(cached)() is cached()


def test_under_an_older_snapshot_a_call_depends_on_defaults_only(var):
    older = snapshot()
    cached = trace_cache(lambda: older.run(var.get))
    assert cached() == var.scope("caller's")(cached)() == "default"
    assert cached.cache_info().misses == 1
    var.set_default("new")
    assert var.scope("default")(cached)() == "new"


@pytest.mark.parametrize("look", [repr, pickle.dumps, hotscope.Snapshot.items])
def test_looking_into_a_snapshot_depends_on_everything(look):
    cached = trace_cache(lambda: look(snapshot()))
    before = cached()
    assert cached() is before
    with hotscope.Flag(unique_name()).scope():
        assert cached() != before


@pytest.mark.parametrize("is_default", [False, True])
def test_pickling_a_snapshot_compares_values_by_their_key_functions(is_default):
    sizes, given = hotscope.Var(unique_name(), key=lambda items: items[0]), []
    cached = trace_cache(lambda: pickle.loads(pickle.dumps(snapshot())).run(sizes.get))
    for size in (1, 2, 1):
        given[:] = [size]
        sizes.set_default(given) if is_default else sizes.set(given)
        assert cached() == [size]
        sizes.set_default(hotscope.UNSET), sizes.reset()
    assert cached.cache_info().misses == 2
    assert sizes.scope([])(cached)() == []


def test_a_cached_listing_of_a_snapshot_has_the_order_of_an_uncached_one(var, other):
    cached = trace_cache(lambda: snapshot().items())
    for first, second in ((var, other), (other, var)):
        with first.scope(1), second.scope(1):
            assert cached() == snapshot().items()


def test_many_threads_share_one_snapshot(var):
    barrier = threading.Barrier(4, timeout=30)
    with var.scope("shared"):
        task = propagate(lambda i: (barrier.wait(), var.scope(i)(var.get)(), var.get())[1:])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(task, range(4))) == [(i, "shared") for i in range(4)]


def test_defaults_count_on_a_thread_that_was_started_under_an_older_snapshot(var):
    older = snapshot()
    cached = trace_cache(older.scope()(lambda: on_new_thread(propagate(var.get))))
    assert cached() == var.set_default("new")
    assert cached() == "new"


def test_looking_into_an_older_snapshot_depends_on_defaults_only(var, stack):
    older = stack.push("pushed")(snapshot)()
    listed, pickled = trace_cache(older.items), trace_cache(lambda: pickle.dumps(older))
    before = listed(), pickled()
    with var.scope(1):
        assert (listed(), pickled()) == before
    assert listed.cache_info().misses == pickled.cache_info().misses == 1
    stack.set_default(["base"])
    assert listed() == pickle.loads(pickled()).items() == ((stack.name, ("base", "pushed")),)


def test_untracked_silences_a_cache_beneath_a_snapshot(var):
    cached = trace_cache(snapshot().scope()(hotscope.untracked()(trace_cache(var.get))))
    assert cached() == var.set_default("new") == cached()


def test_a_snapshot_from_a_cached_call_does_not_keep_what_the_call_read():
    local, value = hotscope.Var(unique_name(), propagate=False), Value()
    alive = weakref.ref(value)
    taken = local.scope(value)(trace_cache(lambda: local.get() and snapshot()))()
    del value
    assert (alive(), taken.items()) == (None, ())


def test_only_lays_the_chosen_values_over_the_workers_own(var, other, stack):
    bare = hotscope.Var(unique_name())
    with stack.push("carried"), other.scope("left behind"):
        task = propagate(
            lambda: (var.get(), bare.get(None), stack.get(), other.get()), only=[var, bare, stack]
        )
    var.set_default("later")
    with hotscope.scope({var: 1, bare: 2, stack: [3], other: "worker's"}):
        assert task() == ("default", None, ("carried",), "worker's")
        assert (var.get(), bare.get(), stack.get()) == (1, 2, (3,))


def test_a_call_with_only_is_a_boundary_for_every_variable(var, other):
    local, left_open = hotscope.Var(unique_name(), "default", propagate=False), other.scope(1)
    propagate(lambda: (var.set(1), local.set(1), left_open.__enter__()), only=[])()
    assert var.get() == local.get() == other.get() == "default"


def test_only_neither_keeps_nor_pickles_other_bindings(var, other):
    value = Value()
    value.lock, alive = threading.Lock(), weakref.ref(value)
    with var.scope("carried"), other.scope(value):
        task = trace_cache(maxsize=0)(lambda: propagate(var.get, only=[var]))()
        data = pickle.dumps(task)
    del value
    assert (alive(), other.name.encode() in data, pickle.loads(data)()) == (None, False, "carried")
    with var.scope(threading.Lock()), pytest.raises(TypeError, match=r"cannot pickle.*lock"):
        pickle.dumps(propagate(print, only=[var]))


def test_only_covers_the_body_of_a_generator(var):
    generator = var.scope("carried")(propagate)(lambda: (yield var.get()), only=[var])
    assert inspect.isgeneratorfunction(generator) and next(generator()) == "carried"


def test_with_only_a_call_depends_on_what_it_captured_and_on_the_workers_defaults(var, other):
    cached = trace_cache(lambda: on_new_thread(propagate(other.get, only=[var])))
    assert cached() == other.scope("caller's")(cached)() == var.scope(1)(cached)() == "default"
    assert cached.cache_info().misses == 2
    other.set_default("new")
    assert cached() == "new"


def test_with_only_reads_on_the_callers_own_thread_still_count(var, other):
    cached = trace_cache(lambda: propagate(other.get, only=[var])())
    assert [other.scope(value)(cached)() for value in "AB"] == ["A", "B"]


def test_a_bad_only_is_named(var):
    local = hotscope.Var(unique_name(), propagate=False)
    for only, words in [(var, "must be a list"), ([var.name], var.name), ([local], local.name)]:
        with pytest.raises((TypeError, ValueError), match=words):
            propagate(print, only=only)


def test_a_pools_threads_adopt_a_snapshot_and_let_go_of_it_in_silence(var, recwarn):
    value = Value()
    alive, taken = weakref.ref(value), var.scope(value)(hotscope.snapshot)()
    with ThreadPoolExecutor(2, initializer=taken.adopt, initargs=("ignored",)) as pool:
        assert all(pool.map(lambda _: var.get() is alive(), range(4)))
    del value, taken, pool
    gc.collect()
    assert (var.get(), alive(), list(recwarn)) == ("default", None, [])


def test_adopt_pickles_outlasts_the_scopes_around_it_and_hides_an_earlier_one(var, other):
    def work():
        earlier.adopt()
        with other.scope("around"):
            adopt(0)
        propagate(earlier.adopt)()
        return var.get(), other.get(), var.scope(2)(var.get)()

    earlier = other.scope("earlier")(hotscope.snapshot)()
    adopt = pickle.loads(pickle.dumps(var.scope(1)(hotscope.snapshot)().adopt))
    assert on_new_thread(work) == (1, "default", 2)


def test_adopt_ends_with_a_call_under_a_snapshot_and_is_not_skipped_by_a_cache(var):
    def work():
        hotscope.snapshot().run(taken.adopt)
        before = var.get()
        cached()
        return before, var.get()

    taken = var.scope(1)(hotscope.snapshot)()
    cached = hotscope.trace_cache(lambda: taken.adopt())
    assert [on_new_thread(work) for _ in range(2)] == [("default", 1)] * 2


def test_a_main_thread_that_has_adopted_a_snapshot_exits_in_silence(each_owner):
    code = f"""
        import hotscope
        var = hotscope.Var("var", 0, owner={each_owner!r})
        var.scope(1)(hotscope.snapshot)().adopt()
        print(var.get())
    """
    result = run_python(code, "-X", "dev")
    assert (result.stdout, result.stderr) == ("1\n", "")
