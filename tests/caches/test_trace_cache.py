import abc
import copy
import decimal
import functools
import gc
import inspect
import logging
import numbers
import operator
import pickle
import queue
import random
import sys
import threading
import warnings
import weakref
from typing import NamedTuple

import pytest
from support import Value, both_owners, native_only, on_new_thread, run_python, unique_name

import hotscope
from hotscope import trace_cache

pytestmark = both_owners


def under(scope, function, *args):
    with scope:
        return function(*args)


def misses(function):
    return function.cache_info().misses


@trace_cache
def documented(x, *, y=1):
    """Doc."""
    return x, y


@pytest.mark.parametrize("by_scope", [True, False])
def test_values_a_b_a_trace_twice(var, by_scope):
    read = trace_cache(var.get)
    for value in "ABA":
        var.set_default(None if by_scope else value)
        assert (under(var.scope(value), read) if by_scope else read()) == value
    assert read.cache_info() == (1, 2, 128, 2)


def test_an_unread_variable_causes_no_miss(flag, var, other):
    branch = trace_cache(lambda: var.get() if flag.get() else other.get())
    assert branch() == under(var.scope(1), branch) == "default"
    assert misses(branch) == 1
    with flag.scope(), var.scope(1):
        assert branch() == under(other.scope(2), branch) == 1
    assert misses(branch) == 2


def test_a_read_answered_inside_the_call_does_not_count(var, stack):
    inside = trace_cache(hotscope.scope({var: 1, stack: [2]})(lambda: (var.get(), stack.get())))
    assert inside() == under(hotscope.scope({var: 8, stack: [9]}), inside) == (1, (2,))
    assert misses(inside) == 1


def test_reading_a_stack_counts_after_a_push_but_pushing_does_not(stack):
    reads, pushes = trace_cache(stack.push(2)(stack.get)), trace_cache(stack.push(2)(lambda: 0))
    assert (reads(), under(stack.push(1), reads)) == ((2,), (1, 2))
    assert pushes() == under(stack.push(1), pushes)
    assert misses(pushes) == 1


def test_a_lookup_error_counts_as_a_read():
    var = hotscope.Var(unique_name(), propagate=False)

    @trace_cache
    def read():
        try:
            return var.value
        except LookupError:
            return None

    assert (read(), under(var.scope(1), read), read(), misses(read)) == (None, 1, None, 2)


@pytest.mark.parametrize("route", ["key builder", "inner cache"])
def test_reads_count_through_a_warm_intermediary(var, route):
    keys = hotscope.KeyBuilder(var)
    inner = trace_cache(var.get) if route == "inner cache" else lambda: keys.key().items()[0][1]
    outer = trace_cache(inner)
    for value in (1, 2):
        with var.scope(value):
            assert inner() == outer() == value


def test_reads_of_an_inner_call_that_raised_count(var):
    inner = trace_cache(lambda: 1 / var.get())

    @trace_cache
    def outer():
        try:
            return inner()
        except ZeroDivisionError:
            return None

    assert (under(var.scope(0), outer), under(var.scope(1), outer)) == (None, 1)


@pytest.mark.parametrize("reads_again", [False, True])
def test_set_default_during_the_call_leaves_no_wrong_entry(var, reads_again):
    changes = ["new"]

    @trace_cache
    def read():
        first = var.get()
        if changes:
            on_new_thread(var.set_default, changes.pop())
        return first, var.get() if reads_again else first

    read()
    assert read() == ("new", "new")
    var.set_default("default")
    assert read() == ("default", "default")


def test_untracked_reads_count_only_for_caches_inside(var):
    inner = trace_cache(var.get)
    outer = trace_cache(hotscope.untracked()(lambda: (var.get(), inner())))
    assert under(var.scope(1), outer) == under(var.scope(2), outer) == (1, 1)
    assert under(var.scope(2), inner) == 2


def test_depends_on_covers_unseen_reads(var, other):
    unseen = hotscope.untracked()(lambda: (var.get(), other.get()))
    cached = trace_cache(depends_on=[var, hotscope.KeyBuilder(other)])(unseen)
    for values in ([1], 1), ([2], 1), ([2], []):
        assert under(hotscope.scope(dict(zip((var, other), values, strict=True))), cached) == values


def test_arguments_compare_as_in_keys():
    echo = trace_cache(lambda *args, **kwargs: repr((args, kwargs)))
    calls = [((x,), {}) for x in (1, 1.0, True, "1", 0.0, -0.0, float("nan"), (1,), (True,))]
    calls += [((), {}), ((1, 1), {}), ((), {"a": 1}), ((), {"self": 1}), ((1,), {"a": 1})]
    for args, kwargs in calls * 2:
        assert echo(*args, **kwargs) == type(echo).__call__(echo, *args, **kwargs)
        assert echo(*args, **kwargs) == repr((args, kwargs))
    echo(float("nan"))
    assert misses(echo) == len(calls)
    with pytest.raises(TypeError, match="unhashable"):
        echo([])


def test_an_unhashable_value_compares_by_identity(stack):
    read = trace_cache(lambda: (hotscope.get_save_options(), stack.get()))
    one, twin = {}, {}
    for options, item in [(one, one), (twin, one), (one, twin), (one, one)]:
        with hotscope.save_context(options), stack.push(item):
            assert read()[0] is options
            assert read()[1][0] is item
    assert misses(read) == 3


def test_explain_says_why_the_last_miss_happened(var, caplog):
    build = trace_cache(lambda shape: var.get())
    assert build.explain() is None
    build(1)
    assert build.explain() == "no entry for these arguments"
    with caplog.at_level(logging.DEBUG, "hotscope"), var.scope("float16"):
        build(1)
    assert build.explain() == f"{var.name}: 'default' -> 'float16'"
    assert caplog.messages[0].endswith(f": {var.name} changed")


def test_maxsize_counts_all_variants_and_keeps_the_recent_ones(var):
    read = trace_cache(maxsize=3)(lambda x: var.get())
    for x, value in [(0, "a"), (0, "b"), (1, "a"), (0, "a"), (1, "b"), (0, "a"), (1, "a")]:
        under(var.scope(value), read, x)
    assert read.cache_info() == (3, 4, 3, 3)
    under(var.scope("b"), read, 0)
    assert misses(read) == 5
    read.cache_clear()
    assert (read.cache_info(), read.explain()) == ((0, 0, 3, 0), None)


def test_a_much_used_cache_still_counts_each_hit_and_evicts_the_least_recent():
    calls, rng = [], random.Random(0)
    ours, theirs = (cache(3)(lambda x: x) for cache in (trace_cache, functools.lru_cache))
    for step in range(3000):
        calls.append(calls[-1] if calls and rng.random() < 0.5 else rng.randrange(4))
        for cached in (ours, theirs):
            cached.cache_clear() if step % 1000 == 999 else cached(calls[-1])
        assert ours.cache_info() == theirs.cache_info()


@pytest.mark.parametrize(("maxsize", "size"), [(0, 0), (None, 300)])
def test_maxsize_may_be_zero_or_none(maxsize, size):
    echo = trace_cache(maxsize=maxsize)(int)
    assert [echo(i % 300) for i in range(600)] == [*range(300)] * 2
    assert echo.cache_info() == (size, 600 - size, maxsize, size)


def test_an_exception_is_not_cached():
    divisors = [1, 0]
    divide = trace_cache(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        divide()
    assert divide() == divide() == 1


def test_recursion_works_even_on_the_same_arguments(var):
    @trace_cache
    def count():
        return under(var.scope(var.get() - 1), count) + 1 if var.get() else 0

    assert (under(var.scope(30), count), under(var.scope(31), count), misses(count)) == (30, 31, 32)


def test_it_decorates_methods(var):
    class Layer:
        @trace_cache
        def build(self, x):
            return self, x, var.get()

        @trace_cache
        @classmethod
        def make(cls):
            return cls

    one, two = Layer(), Layer()
    assert one.build(1) == Layer.build(one, 1) == (one, 1, "default")
    assert two.build(1)[0] is two
    assert one.build.cache_info().hits == 1
    assert one.make() is Layer


def test_it_passes_for_the_function():
    assert (documented.__name__, documented.__doc__) == ("documented", "Doc.")
    assert str(inspect.signature(documented)) == "(x, *, y=1)"
    assert documented.__module__ == __name__
    assert pickle.loads(pickle.dumps(documented)) is documented


def generator():
    yield


async def coroutine():
    pass


async def async_generator():
    yield


@pytest.mark.parametrize("function", [generator, coroutine, async_generator])
def test_what_runs_after_its_call_is_refused(function):
    for decorator in (trace_cache, hotscope.specialize(print)):
        with pytest.raises(TypeError, match=function.__name__):
            decorator(function)


def test_an_ordinary_function_that_runs_the_generator_sees_its_reads(var):
    def values():
        yield var.get()

    table = {"size": 1}
    sizes = hotscope.tracked(lambda: tuple(size for size in table.values()))
    cached = trace_cache(lambda: (*values(), *sizes()))
    assert [under(var.scope(value), cached) for value in "ABA"] == [("A", 1), ("B", 1), ("A", 1)]
    assert (table.update(size=2), under(var.scope("A"), cached), misses(cached)) == (
        None,
        ("A", 2),
        3,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"maxsize": -1},
        {"maxsize": "1"},
        {"typed": "yes"},
        {"depends_on": ["x"]},
        {"depends_on": hotscope.saving.SAVING},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        trace_cache(**options)


@pytest.mark.parametrize("release", ["drop", "drop a cycle", "clear", "evict"])
def test_an_entry_frees_what_it_held(var, release):
    cached = trace_cache(maxsize=1)(lambda x: (var.get(), Value())[1])
    argument, value = Value(), Value()
    result = under(var.scope(value), cached, argument)
    assert under(var.scope(value), cached, argument) is result
    alive = [weakref.ref(thing) for thing in (argument, value, result)]
    if release == "drop a cycle":
        argument.cached = value.cached = result.cached = cached
    del argument, value, result
    if release == "clear":
        cached.cache_clear()
    elif release == "evict":
        cached(None)
    else:
        cached = None
    if release == "drop a cycle":
        gc.collect()
    assert [reference() for reference in alive] == [None] * 3


def test_distinct_values_builders_and_caches_leave_memory_flat(var):
    read = trace_cache(lambda x: var.get())

    def blocks_after(values):
        for i in values:
            with var.scope(float(i)):
                read(i % 2 and i)
                hotscope.KeyBuilder(var).key()
                trace_cache(var.get)()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(1000))
    assert blocks_after(range(1000, 6000)) - before < 500


class Hostile:
    def __init__(self, number, method, act):
        self.number, self.method, self.act = number, method, act

    def __hash__(self):
        if self.method == "__hash__":
            self.act()
        return 0

    def __eq__(self, other):
        if self.method == "__eq__":
            self.act()
        return self.number == other.number


@pytest.mark.parametrize("role", ["value", "argument"])
@pytest.mark.parametrize("method", ["__hash__", "__eq__"])
@pytest.mark.parametrize("act", ["raise", "open scopes", "clear", "call", "set default"])
def test_a_hostile_value_never_gives_a_wrong_hit(var, other, role, method, act):
    def number(argument):
        return getattr(argument or var.get(), "number", None), other.get()

    cached = trace_cache(maxsize=4)(number)
    acts = {
        "raise": lambda: 1 / 0,
        "open scopes": hotscope.scope({var: 0, other: 0})(other.get),
        "clear": cached.cache_clear,
        "call": hotscope.scope({var: 0, other: 0})(lambda: cached(None)),
        "set default": lambda: var.set_default(object()),
    }
    for i in range(30):
        hostile = Hostile(i % 3, method, acts[act])
        with other.scope(i % 2), var.scope(hostile if role == "value" else None):
            if (role, method, act) == ("argument", "__hash__", "raise"):
                with pytest.raises(ZeroDivisionError):
                    cached(hostile)
            else:
                assert cached(hostile if role == "argument" else None) == (i % 3, i % 2)
    assert cached.cache_info().currsize <= 4


@pytest.mark.parametrize("release", ["evict", "clear"])
def test_an_arguments_finalizer_may_wait_for_a_thread_that_misses(release):
    cached, finished = trace_cache(maxsize=1)(type), []

    class Owner:
        def __del__(self):
            worker = threading.Thread(target=trace_cache(int))
            worker.start()
            worker.join(10)
            finished.append(not worker.is_alive())

    cached(Owner())
    cached(1) if release == "evict" else cached.cache_clear()
    assert finished == [True]


def test_depends_on_covers_the_default_that_a_plain_thread_sees(var):
    cached = trace_cache(depends_on=[var])(lambda: on_new_thread(var.get))
    with var.scope("caller's"):
        assert cached() == var.set_default("new")
        assert cached() == "new"


def test_depends_on_covers_a_thread_that_takes_its_work_from_a_queue(var):
    def serve():
        for task in iter(tasks.get, None):
            results.put(task())

    def work():
        tasks.put(var.get)
        return results.get(timeout=30)

    tasks, results = queue.SimpleQueue(), queue.SimpleQueue()
    caches = trace_cache(work), trace_cache(work, depends_on=[var])
    (thread := threading.Thread(target=serve)).start()
    try:
        assert [cached() for cached in caches] == [var.set_default("new")] * 2
        assert [cached() for cached in caches] == ["default", "new"]
    finally:
        tasks.put(None), thread.join()


def test_depends_on_covers_a_read_that_another_cache_skips(var):
    theirs = functools.cache(lambda _: var.get())

    def work():
        return theirs(hotscope.untracked()(var.get)())

    assert [under(var.scope(value), work) for value in "AB"] == ["A", "B"]
    for depends_on, expected in [([], "AAA"), ([var], "ABA")]:
        cached = trace_cache(work, depends_on=depends_on)
        assert [under(var.scope(value), cached) for value in "ABA"] == [*expected]


def test_depends_on_covers_a_read_after_the_call_has_returned(var):
    for depends_on, expected in [([], "AAA"), ([var], "ABA")]:
        cached = trace_cache(depends_on=depends_on)(lambda: hotscope.propagate(var.get))
        assert [on_new_thread(under(var.scope(value), cached)) for value in "ABA"] == [*expected]


def test_a_value_that_cannot_be_shown_is_still_explained(var):
    read = trace_cache(var.get)
    read()
    value = type("array", (), {})()
    assert under(var.scope(value), read) is value
    assert "array object at" in read.explain()


def test_depends_on_follows_a_builder_that_grows(var, other):
    keys = hotscope.KeyBuilder(var)
    cached = trace_cache(depends_on=[keys])(hotscope.untracked()(other.get))
    around = trace_cache(lambda: cached())
    assert cached() == around() == "default"
    keys.add(other)
    assert [under(other.scope(x), f) for x in "AB" for f in (around, cached)] == [*"AABB"]


def test_a_call_that_made_a_key_follows_a_builder_that_grows(var, other):
    keys = hotscope.KeyBuilder(var)
    cached = trace_cache(lambda: keys.key())
    assert cached() is cached()
    keys.add(var)
    assert (cached(), misses(cached)) == (keys.key(), 1)
    keys.add(other)
    assert cached() == keys.key()


@pytest.mark.parametrize(("old", "new"), [(None, str.lower), (str.lower, None), (str.upper, len)])
@pytest.mark.parametrize("depends", [False, True])
def test_entries_do_not_outlive_their_variables_key_function(old, new, depends):
    var = hotscope.Var(unique_name(), "", key=old)
    cached = trace_cache(depends_on=[var] * depends)(var.get)
    first, second = "aA" if old is None else "Aa"
    under(var.scope(first), cached)
    hotscope.Var(var.name, "", key=new)
    assert under(var.scope(second), cached) == second
    assert f"{var.name}: declared again with a different key= function" in cached.explain()


def test_declaring_again_with_the_same_key_function_keeps_the_entries():
    stack = hotscope.Stack(unique_name(), key=len)
    cached = trace_cache(stack.get)
    under(stack.push("a"), cached)
    hotscope.Stack(stack.name, key=len)
    assert under(stack.push("b"), cached) == ("a",)


class Reading:
    """A `numbers.Real` that has no `.real`, as SymPy's `Float` is."""

    def __init__(self, number):
        self.number = number

    def __float__(self):
        return self.number

    def __hash__(self):
        return hash(self.number)

    def __eq__(self, other):
        return self.number == other.number


numbers.Real.register(Reading)


class Spec(NamedTuple):
    size: object

    def __lt__(self, other):
        return NotImplemented


@pytest.mark.parametrize(
    "make",
    [Reading, complex, lambda x: complex(1, x), decimal.Decimal, Spec, lambda x: (Reading(x),)],
)
def test_equal_numbers_hit_but_for_the_sign_of_zero(make):
    echo = trace_cache(lambda x: x)
    for text in ["1.5", "0.0", "-0.0", "nan"] * 75:
        echo(make(float(text)))
    assert echo.cache_info()[:2] == (296, 4)


def test_a_named_tuple_that_defines_an_order_still_compares_by_type_and_value():
    echo = trace_cache(repr)
    assert len({echo(Spec(size)) for size in (1, 1.0, True)}) == 3


class Tensor:
    def __hash__(self):
        raise TypeError("a Tensor has no hash")


@pytest.mark.parametrize(
    ("argument", "name"), [([], "list"), ((1, {}), "dict"), (Tensor(), "Tensor")]
)
def test_an_unhashable_argument_names_the_function_and_the_remedies(argument, name):
    with pytest.raises(TypeError, match=rf"^unhashable type: '{name}'.*documented.*__wrapped__"):
        documented(0, y=argument)
    assert documented.__wrapped__(0, y=argument) == (0, argument)


@pytest.mark.parametrize("kind", [property, functools.cached_property])
@pytest.mark.parametrize("decorator", [trace_cache, trace_cache(), hotscope.specialize(print)])
def test_a_property_beneath_the_decorator_is_refused(kind, decorator):
    with pytest.raises(TypeError, match="property under; put @property above") as raised:
        decorator(kind(under))
    assert ("remove @cached_property" in str(raised.value)) == (kind is not property)


@pytest.mark.parametrize("decorator", [trace_cache, hotscope.specialize(functools.cache)])
def test_a_property_above_the_decorator_works(var, decorator):
    class Layer:
        @property
        @decorator
        def dtype(self):
            return var.get()

    layer = Layer()
    assert (layer.dtype, under(var.scope(1), lambda: layer.dtype)) == ("default", 1)


@pytest.mark.parametrize("function", [functools.partial(max, 1), operator.itemgetter(0), under])
def test_a_copy_is_the_cached_function_itself(function):
    cached = trace_cache(function)
    assert copy.copy(cached) is copy.deepcopy(cached) is cached


def test_it_takes_and_reports_the_options_of_lru_cache():
    assert trace_cache(int).cache_parameters() == {"maxsize": 128, "typed": False}
    assert trace_cache(None, True)(int).cache_parameters() == {"maxsize": None, "typed": True}
    untyped = trace_cache(typed=False)(repr)
    assert (untyped(1), untyped(1.0)) == ("1", "1.0")


def test_it_keeps_the_attributes_of_the_function():
    assert trace_cache(abc.abstractmethod(lambda: None)).__isabstractmethod__


@native_only
def test_a_warning_and_a_traceback_pass_over_the_cache():
    @trace_cache
    def deprecated():
        warnings.warn("old", stacklevel=2)
        raise KeyError

    with pytest.warns(UserWarning) as caught, pytest.raises(KeyError) as raised:
        deprecated()
    assert caught[0].filename == __file__
    assert len(raised.traceback) == 2


def test_logging_can_be_switched_on_after_silent_misses(caplog):
    echo = trace_cache(int)
    echo(1), echo(2)
    with caplog.at_level(logging.DEBUG, "hotscope"):
        echo(3)
    echo(4)
    assert caplog.messages == ["int: no entry for these arguments"]


def test_a_cache_that_is_its_own_argument_is_collected():
    cached = trace_cache(lambda x: None)
    cached(cached)
    alive = weakref.ref(cached)
    del cached
    gc.collect()
    assert alive() is None


def test_a_cache_that_has_searched_among_its_entries_is_freed(var):
    cached = trace_cache(lambda x: (var.get(), Value())[1])
    alive = [weakref.ref(under(var.scope(value), cached, float("1.5"))) for value in "ABA"]
    del cached
    assert [reference() for reference in alive] == [None] * 3


def test_the_attributes_of_a_cached_function_outlive_it():
    assert "cache_info" in vars(trace_cache(int))


def test_a_cached_hash_or_key_function_that_calls_itself_is_an_error_and_no_crash():
    class Selfish:
        __hash__ = trace_cache(lambda self: 0)

    name = unique_name()
    var = hotscope.Var(name, 0, key=trace_cache(maxsize=0)(lambda _: hotscope.lookup(name).get()))
    for endless in (lambda: hash(Selfish()), hotscope.KeyBuilder(var).key):
        with pytest.raises(RecursionError):
            endless()


def test_a_finalizer_may_be_the_first_to_miss_at_shutdown():
    result = run_python("""
        import hotscope

        class Last:
            cached = staticmethod(hotscope.trace_cache(hotscope.Var("var", 7).get))

            def __del__(self):
                print(self.cached(self.__class__))

        last = Last()
    """)
    assert (result.stdout, result.stderr) == ("7\n", "")
