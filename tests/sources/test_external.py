import asyncio
import contextlib
import contextvars
import decimal
import functools
import inspect
import os
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from support import native_only, on_new_thread, run_python, unique_name
from support.states import LEVEL, get_level, set_level, using_level

import hotscope
from hotscope import KeyBuilder, external, propagate, trace_cache
from hotscope.concurrent import ThreadPoolExecutor
from hotscope.external import External

each_cache = pytest.mark.parametrize("cache", [trace_cache, hotscope.specialize(functools.cache)])


def under_levels(levels, function):
    results = []
    for level in levels:
        with using_level(level):
            results.append(function())
    return results


def said_of(error):
    return " ".join([str(error), *getattr(error, "__notes__", ())])


def test_it_shares_the_variables_names(var):
    assert hotscope.lookup(LEVEL.name) is LEVEL and LEVEL not in hotscope.variables()
    with pytest.raises(ValueError, match="as a Var"):
        External(var.name, get_level, using_level)
    with pytest.raises(ValueError, match="already declared an External"):
        hotscope.Var(LEVEL.name)
    with pytest.raises(ValueError, match=r"support\.states declared it first"):
        External(LEVEL.name, get_level, using_level)
    with pytest.raises(TypeError, match=r"scope of .* must be callable"):
        External(unique_name(), get_level, None)


def test_declaring_it_again_takes_the_new_key():
    level = External(unique_name(), get_level, using_level, key=bool)
    cached = trace_cache(depends_on=[level])(lambda: get_level())
    assert under_levels([1, 2, 0], cached) == [1, 1, 0]
    assert External[int](level.name, get_level, using_level) is level
    assert under_levels([2, 1], cached) == [2, 1]


@pytest.mark.parametrize("how", ["depends_on", "get", "a key", "also"])
def test_a_cache_follows_it_and_so_does_one_around_that(how):
    body = {
        "depends_on": get_level,
        "get": LEVEL.get,
        "a key": lambda keys=KeyBuilder(LEVEL): keys.key().items()[0][1],  # noqa: B008
        "also": lambda: on_new_thread(propagate(get_level, also=[LEVEL])),
    }[how]
    inner = trace_cache(depends_on=[LEVEL] * (how == "depends_on"))(body)
    outer = trace_cache(lambda: inner())
    for cached in (inner, outer):
        assert under_levels([1, 2, 1, 2], cached) == [1, 2, 1, 2]
        assert (cached.cache_info().misses, cached.explain()) == (2, f"{LEVEL.name}: 1 -> 2")


@each_cache
@pytest.mark.parametrize(("change", "misses"), [(LEVEL.scope, 2), (using_level, 3)])
def test_a_cache_keys_on_its_value_outside_the_call(cache, change, misses):
    calls = []

    @cache
    def cached():
        with change(get_level() + 1):
            calls.append(LEVEL.get())
        return calls[-1], LEVEL.get()

    assert under_levels([1, 2, 1, 2, 1], cached) == [(2, 1), (3, 2)] * 2 + [(2, 1)]
    assert len(calls) == misses


@each_cache
def test_a_call_is_not_trusted_for_what_an_inner_one_taught_the_cache(cache):
    @cache
    def cached(is_inner=False):
        if not is_inner:
            return cached(True), LEVEL.get()
        with using_level(5):
            return LEVEL.get()

    assert under_levels([1, 5, 1], cached) == [(5, 1), (5, 5), (5, 1)]


def one_level_up(function):
    @functools.cache
    def compiled(shape):
        with using_level(get_level() + 1):
            return function(shape)

    return compiled


def test_specialize_trusts_none_that_it_could_not_read_before_the_compiler_ran(strict):
    name = unique_name()
    for get in (strict.get, lambda: External(name, get_level, using_level).get()):
        fast = hotscope.specialize(one_level_up)(lambda shape, get=get: get())
        assert under_levels([0, 1, 0], functools.partial(fast, "a")) == [1, 2, 1]


@pytest.mark.parametrize(("depends_on", "extra_traces"), [([], 1), ([LEVEL], 0)])
def test_a_compiler_may_change_it_around_each_trace(depends_on, extra_traces):
    traces = []

    @hotscope.specialize(one_level_up, depends_on=depends_on)
    def fast(shape):
        traces.append(shape)
        return LEVEL.get()

    assert under_levels([1, 2] * 3, lambda: (fast("a"), fast("b"))) == [(2, 2), (3, 3)] * 3
    assert len(traces) == 4 + extra_traces


def test_values_beside_it_compare_as_they_do_alone(var):
    class Loose:
        __hash__ = object.__hash__

        def __eq__(self, other):
            return True

    cached = trace_cache(depends_on=[LEVEL])(lambda: var.get())
    assert all(var.scope(value)(cached)() is value for value in (Loose(), Loose()))


def test_a_call_that_leaves_it_changed_is_not_kept():
    cached = trace_cache(lambda: set_level(LEVEL.get() + 1))
    with using_level(0):
        cached(), cached(), set_level(0), cached()
        assert (get_level(), cached.cache_info().currsize) == (1, 0)


def test_a_key_that_holds_one_has_items_a_diff_and_a_digest(var):
    old, new, again = under_levels([1, 2, 1], KeyBuilder(var, LEVEL).key)
    assert old.items() == ((var.name, "default"), (LEVEL.name, 1))
    assert new.diff(old) == {LEVEL.name: (1, 2)}
    assert old == again and old.digest() == again.digest() != new.digest()


def failing(*args):
    raise OSError("broken")


def test_an_error_in_get_names_it():
    broken = External(unique_name(), failing, using_level)
    cached = trace_cache(depends_on=[broken])(get_level)
    for use in broken.get, KeyBuilder(broken).key, cached, lambda: propagate(id, also=[broken]):
        with pytest.raises(OSError, match="broken") as caught:
            use()
        assert broken.name in said_of(caught.value)


@pytest.fixture
def strict():
    """It has no value at level 0."""
    return External(unique_name(), lambda: get_level() or failing(), using_level)


@each_cache
def test_a_call_that_catches_an_error_from_get_is_not_kept(cache, strict):
    def level():
        try:
            return strict.get()
        except OSError:
            return None

    inner = cache(level)
    for cached in (inner, cache(lambda: inner())):
        assert under_levels([0, 1, 2, 0, 1], cached) == [None, 1, 2, None, 1]
        assert cached.cache_info().currsize == 2
    with hotscope.record() as reads:
        level()
    assert reads.key() is None


@each_cache
@pytest.mark.parametrize("is_our_scope", [True, False])
def test_a_cache_raises_no_error_from_get_that_its_function_would_not(cache, strict, is_our_scope):
    @cache
    def cached():
        with (strict.scope if is_our_scope else using_level)(get_level() + 1):
            return strict.get()

    assert under_levels([0, 0, 1, 0, 1], cached) == [1, 1, 2, 1, 2]


def test_one_that_has_no_value_here_costs_no_hits_of_calls_that_do_not_read_it(strict):
    cached = trace_cache(lambda reads: reads and under_levels([1], strict.get))
    assert [cached(reads) for reads in (True, False, False)] == [[1], False, False]
    assert cached.cache_info().hits == 1


@contextlib.contextmanager
def failing_on_exit(value):
    yield
    failing()


@pytest.mark.parametrize("scope", [failing, contextlib.contextmanager(failing), failing_on_exit])
def test_an_error_in_scope_names_it_and_leaves_nothing_entered(var, scope):
    broken = External(unique_name(), get_level, scope)
    with using_level(1), var.scope("bound"):
        task = propagate(get_level, also=[LEVEL, broken])
    with pytest.raises(OSError, match="broken") as caught:
        task()
    assert broken.name in said_of(caught.value) and LEVEL.name not in said_of(caught.value)
    assert (get_level(), var.get()) == (0, "default")


def test_also_refuses_what_is_no_list_of_externals(var):
    for also in LEVEL, [var]:
        for use in (lambda **options: propagate(id, **options), ThreadPoolExecutor):
            with pytest.raises(TypeError, match="also"):
                use(also=also)
    with pytest.raises(TypeError, match="copy_context"):
        propagate(id, copy_context="yes")


def test_the_executor_carries_it_and_leaves_its_worker_as_it_was():
    with ThreadPoolExecutor(1, also=[LEVEL]) as pool, using_level(1):
        assert pool.submit(lambda function: function(), function=get_level).result() == 1
        assert list(pool.map(lambda _: get_level(), "ab")) == [1, 1]
        pool.submit(set_level, 2).result()
        assert super(ThreadPoolExecutor, pool).submit(get_level).result() == 0


def test_it_reaches_another_process_which_imports_its_module():
    with using_level(1), decimal.localcontext(decimal.Context(prec=3)):
        tasks = [
            propagate(f, also=[LEVEL, external.DECIMAL]) for f in (get_level, decimal.getcontext)
        ]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        level, context, after = (pool.submit(f).result() for f in (*tasks, get_level))
    assert (level, context.prec, after) == (1, 3, 0)


def test_what_cannot_reach_another_process_says_why():
    lock = External(unique_name(), threading.Lock, using_level)
    with pytest.raises(TypeError, match=r"cannot pickle.*lock"):
        pickle.dumps(propagate(id, also=[lock]))
    code = "import hotscope._pickling as p; p.load_external(1, 'gone', '__main__')"
    assert "a module that workers can import" in run_python(code, check=False).stderr


def test_each_step_of_a_generator_or_coroutine_runs_under_it():
    def generator():
        yield get_level()
        with using_level(2):
            yield get_level()
            yield get_level()

    async def coroutine():
        await asyncio.sleep(0)
        return get_level()

    with using_level(1):
        generator, coroutine = (propagate(f, also=[LEVEL]) for f in (generator, coroutine))
    assert [(seen, get_level()) for seen in generator()] == [(1, 0), (2, 0), (2, 0)]
    assert inspect.iscoroutinefunction(coroutine) and asyncio.run(coroutine()) == 1


def test_copy_context_gives_each_call_a_copy_and_refuses_to_pickle():
    plain = contextvars.ContextVar("plain", default=0)

    def increment():
        plain.set(plain.get() + 1)
        return plain.get()

    def generator():
        yield from (increment(), increment())

    def capture():
        plain.set(10)
        with ThreadPoolExecutor(1, copy_context=True) as pool:
            assert [pool.submit(increment).result(), *pool.map(lambda _: increment(), "a")] == [
                11
            ] * 2
        return [propagate(function, copy_context=True) for function in (increment, generator)]

    task, steps = contextvars.Context().run(capture)
    assert (task(), on_new_thread(task), list(steps()), plain.get()) == (11, 11, [11, 12], 0)
    with pytest.raises(pickle.PicklingError, match="copy_context=True is for threads"):
        pickle.dumps(task)


@native_only
def test_the_first_cache_and_snapshot_load_no_slow_module():
    code = """
        import sys, hotscope
        cached = hotscope.trace_cache(lambda: 1)
        hotscope.propagate(lambda: cached())()
        print({"inspect", "logging", "pickle", "re", "threading", "typing"} & set(sys.modules))
        import logging
        logging.basicConfig(level="DEBUG", stream=sys.stdout, format="%(message)s")
        cached.cache_clear(), cached()
    """
    env = {"PYTHONPATH": os.path.dirname(hotscope.__path__[0])}
    output = run_python(code, "-S", env=env).stdout
    assert output == "set()\n<lambda>: no entry for these arguments\n"


def test_nothing_is_imported_until_the_program_does_so():
    code = """
        import sys, hotscope
        lazy = "external", "testing", "_options", "_keys", "_caches", "_sources", "_carry"
        print([name for name in lazy if f"hotscope.{name}" in sys.modules])
        from hotscope import external
        cached = hotscope.trace_cache(depends_on=external.ALL)(external.DECIMAL.get)
        print(hotscope.propagate(cached, also=external.ALL)())
        print({"torch", "jax", "numpy", "sklearn", "decimal"} & set(sys.modules))
        import decimal
        print(dict(cached())["prec"])
    """
    assert run_python(code).stdout == "[]\nNone\nset()\n28\n"


def test_a_carried_generator_changes_its_decimal_context_through_getcontext():
    def precisions():
        with decimal.localcontext() as earlier:
            earlier.prec = 5
            yield decimal.getcontext().prec
            earlier.prec = 7
            yield decimal.getcontext().prec
            decimal.getcontext().prec = 9
            yield decimal.getcontext().prec

    assert list(propagate(precisions, also=[external.DECIMAL])()) == [5, 5, 9]
