"""`tracked`: caches that follow state where a library keeps it."""

import collections
import contextlib
import functools
import gc
import inspect
import pickle
import random
import threading
import weakref

import cloudpickle
import pytest
from support import Value, both_owners, on_new_thread, run_python, seeds, unique_name

import hotscope
from hotscope import propagate, trace_cache, tracked

pytestmark = both_owners


class Params(dict):
    @tracked
    def __getitem__(self, key):
        return super().__getitem__(key)

    @contextlib.contextmanager
    def using(self, **values):
        before = {key: self.get(key) for key in values}
        self.update(values)
        try:
            yield
        finally:
            self.update(before)


SETTINGS = {"a": 1}


@tracked
def setting(key, default=None):
    """The docstring."""
    return SETTINGS.get(key, default)


@pytest.fixture
def params():
    return Params(a=0, b=0)


def misses(cached):
    return cached.cache_info().misses


@pytest.mark.parametrize("decorate", [trace_cache, hotscope.specialize(lambda f: trace_once(f))])
def test_a_cache_is_keyed_on_the_answers_that_it_got_and_no_others(params, decorate):
    read = decorate(lambda: params["a"])
    seen = [read()]
    for change in ({"b": 1}, {"a": 1}, {"a": 0}):
        params.update(change)
        seen.append(read())
    assert (seen, misses(read)) == ([0, 0, 1, 0], 2)
    assert read.explain() == "Params.__getitem__('a'): 0 -> 1"


def trace_once(function):
    results = []
    return lambda: results[0] if results else results.append(function()) or results[0]


def test_a_compiler_that_changes_the_state_does_not_lend_its_answer_to_the_key(params):
    def compiler(function):
        def call():
            with params.using(a=params.get("a") + 1):
                return once()

        once = trace_once(function)
        return call

    read = hotscope.specialize(compiler)(lambda: params["a"])
    assert [params.update(a=a) or read() for a in (0, 1, 0, 1)] == [1, 2, 1, 2]


def test_it_looks_and_pickles_like_its_getter():
    assert (setting.__doc__, str(inspect.signature(setting))) == (
        "The docstring.",
        "(key, default=None)",
    )
    assert pickle.loads(pickle.dumps(setting)) is setting and setting(key="none", default=2) == 2
    data = cloudpickle.dumps(tracked(lambda x: -x))
    assert run_python(f"import pickle; print(pickle.loads({data})(2))").stdout == "-2\n"


def test_it_goes_beneath_property_and_classmethod_and_around_a_builtin():
    class Library:
        state = 0
        level = property(tracked(lambda self: self.state))
        named = classmethod(tracked(lambda cls, *names, **more: cls.state))

    table = {}
    get, library = tracked(table.get), Library()
    reads = [lambda: library.level, lambda: Library.named(1, x=2), lambda: get("x", 0)]
    caches = [trace_cache(read) for read in reads]
    assert [read() for read in caches] == [0] * 3
    Library.state = table["x"] = 1
    assert [read() for read in caches] == [1] * 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1, [2]], [1, [3]]),
        ([1], [True]),
        ([1], (1,)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"a": 1}, collections.OrderedDict(a=1)),
        (({1},), ({2},)),
        (0.0, -0.0),
        (1, 1.0),
    ],
)
def test_answers_compare_by_a_copy_with_order_and_types(params, before, after):
    read = trace_cache(lambda: repr(params["a"]))
    for value in (before, after, eval(repr(before), vars(collections))):
        params["a"] = value
        assert read() == repr(value)
    assert misses(read) == 2


def test_a_change_in_place_is_seen_and_explained(params):
    params["a"], read = ["serif"], trace_cache(lambda: len(params["a"]))
    read(), params["a"].append("mono")
    assert (read(), read.explain()) == (
        2,
        "Params.__getitem__('a'): ['serif'] -> ['serif', 'mono']",
    )


def test_another_unhashable_answer_is_not_cached_without_a_key(params):
    params["a"] = bytearray(b"a")
    outer = trace_cache(lambda: inner())
    inner = trace_cache(lambda: bytes(params["a"]))
    assert (outer(), outer(), misses(outer)) == (b"a", b"a", 2)
    assert "unhashable bytearray" in inner.explain() and "key=" in inner.explain()
    get = tracked(key=bytes)(params.get)
    keyed = trace_cache(lambda: bytes(get("a")))
    assert (keyed(), keyed(), params["a"].extend(b"b"), keyed(), misses(keyed)) == (
        b"a",
        b"a",
        None,
        b"ab",
        2,
    )


def test_an_exception_is_an_answer(params):
    @trace_cache
    def read():
        with contextlib.suppress(KeyError):
            return params["c"]

    assert (read(), read(), params.update(c=1), read(), misses(read)) == (None, None, None, 1, 2)
    assert read.explain() == "Params.__getitem__('c'): <raises KeyError> -> 1"


def test_unhashable_arguments_count_by_identity(params):
    twin = Params(params)
    read = trace_cache(lambda: (params["a"], twin["a"]))
    assert (read(), twin.update(a=1), read()) == ((0, 0), None, (0, 1))


def test_a_call_that_puts_the_state_back_is_cached_from_its_second_miss(params):
    @trace_cache
    def read():
        with params.using(a=5):
            inside = params["a"]
        return inside, params["a"]

    assert ([read() for _ in range(3)], misses(read)) == ([(5, 0)] * 3, 2)
    assert (params.update(a=5), read()) == (None, (5, 5))


def test_a_call_that_reads_the_state_and_leaves_it_changed_is_not_cached(params):
    count = trace_cache(lambda: params.update(a=params["a"] + 1))
    assert ([count() for _ in range(3)], params["a"], count.cache_info().currsize) == (
        [None] * 3,
        3,
        0,
    )


@pytest.mark.parametrize("is_inner_warm", [False, True])
def test_a_getter_is_asked_again_under_the_variables_that_the_call_bound(var, is_inner_warm):
    table = {"default": 0, "bound": 0}
    get = tracked(lambda: table[var.get()])
    inner = trace_cache(lambda: get())
    outer = trace_cache(var.scope("bound")(lambda: inner()))
    if is_inner_warm:
        var.scope("bound")(inner)()
    assert (outer(), outer(), misses(outer)) == (0, 0, 1)
    assert (table.update(bound=1), outer(), inner()) == (None, 1, 0)
    assert outer.explain().endswith(f"() under {var.name}='bound': 0 -> 1")


def test_a_getter_that_begins_to_read_a_variable_of_the_call_is_a_miss(var):
    modes = []
    get = tracked(lambda: var.get() if modes else "default")
    read = trace_cache(var.scope("bound")(lambda: get()))
    assert (read(), modes.append(1), read()) == ("default", None, "bound")


def test_a_workers_answer_counts_only_if_it_is_the_callers(params):
    local = threading.local()
    get = tracked(lambda: getattr(local, "x", params["a"]))
    read = trace_cache(lambda: on_new_thread(propagate(get)))
    assert (read(), read(), params.update(a=1), read(), misses(read)) == (0, 0, None, 1, 2)
    local.x = "mine"
    assert [params.update(a=a) or read() for a in (2, 2, 3)] == [2, 2, 3]


def test_a_record_names_and_digests_the_reads_of_an_inner_cache():
    inner = trace_cache(lambda: setting("a"))

    def record():
        with hotscope.record() as reads:
            inner()
        return reads

    reads = record()
    assert [source.name for source in reads.variables] == ["setting('a')"]
    assert reads.key().items() == (("setting('a')", 1),)
    assert record().key() == reads.key() == hotscope.KeyBuilder(*reads.variables).key()


def test_a_digest_is_the_same_in_each_process_and_needs_arguments_that_it_covers(params):
    code = """
        import os, hotscope
        os.getenv = hotscope.tracked(os.getenv, key=lambda text: {*(text or ''), 'a', 'b'})
        for name in ("TESTS_X", "TESTS_X", "TESTS_UNSET"):
            with hotscope.record() as reads:
                os.getenv(name)
            print(reads.key().digest())
    """
    runs = [
        run_python(code, env={"PYTHONHASHSEED": seed, "TESTS_X": x}).stdout.split()
        for seed, x in ("11", "21", "12")
    ]
    assert runs[0] == runs[1] and runs[2][0] != runs[0][0] != runs[0][2]
    with hotscope.record() as reads:
        params["a"]
    with pytest.raises(TypeError, match=r"Params.__getitem__\('a'\).* has no digest"):
        reads.key().digest()


def test_an_entry_keeps_no_argument_alive_and_goes_with_it():
    get = tracked(lambda thing: getattr(thing, "x", 0))
    things, read = [Value(), Value()], trace_cache(1)(lambda i: get(things[i]))
    alive = [weakref.ref(thing) for thing in things]
    read(0), setattr(things[0], "x", 1), read(0), read(1), things.clear()
    assert [reference() for reference in alive] == [None, None]
    assert read.cache_info().currsize == 0
    owner = Value()
    owner.read, owned = trace_cache(lambda owner=owner: get(owner)), weakref.ref(owner)
    owner.read()
    del owner
    gc.collect()
    assert owned() is None


def test_what_is_read_ahead_is_bounded_and_is_cleared_with_the_cache(params):
    def change_and_read():
        keys.append(weakref.ref(key := Value()))
        params[key] = 1
        return params[key], params.pop(key)

    keys, cached = [], trace_cache(change_and_read)
    for _ in range(300):
        cached()
    assert sum(key() is not None for key in keys) <= 256
    cached.cache_clear()
    assert not any(key() for key in keys)


def test_the_stated_limits_and_their_remedies(params):
    write_first = trace_cache(lambda: (params.update(a=1), params["a"]))
    read_first = trace_cache(lambda: (params["b"], params.update(b=1)))
    write_first(), read_first()
    assert (write_first.cache_info().currsize, read_first.cache_info().currsize) == (1, 0)

    table, mode = Params(p=0, q=0), ["p"]
    for lookup, expected in [(table.get, 0), (table.__getitem__, 1)]:
        table["q"], get = 0, tracked(lambda lookup=lookup: lookup(mode[0]))

        @trace_cache
        def pointing(get=get):
            mode[0] = "q"
            return get(), mode.__setitem__(0, "p")

        assert (pointing()[0], table.update(q=1), pointing()[0]) == (0, None, expected)


def test_a_variable_is_safe_from_a_thread_that_changes_the_state_and_restores_it(var):
    changed, was_read = threading.Event(), threading.Event()

    def meddle():
        with var.scope("theirs"):
            changed.set(), was_read.wait(30)

    @trace_cache
    def read():
        go.set(), changed.wait(30)
        value = var.get()
        was_read.set(), thread.join()
        return value

    go = threading.Event()
    (thread := threading.Thread(target=lambda: go.wait(30) and meddle())).start()
    assert (read(), read(), misses(read)) == ("default", "default", 1)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: tracked(1),
        lambda: tracked(key=1),
        lambda: tracked(property(id)),
        lambda: tracked(lambda: (yield)),
    ],
)
def test_what_cannot_be_tracked_is_refused(misuse):
    with pytest.raises(TypeError, match=r"tracked|key must"):
        misuse()


def test_a_cached_property_is_to_be_replaced_and_not_moved_above():
    with pytest.raises(TypeError, match="put @property above @tracked, and remove @cached_prop"):
        tracked(functools.cached_property(id))


def random_body(rng, depth):
    kinds = ["read", "list", "indirect", "call"] + ["both", "if", "using", "bind", "worker"] * bool(
        depth
    )
    kind = rng.choice(kinds)
    return (
        kind,
        rng.choice("abc"),
        rng.randrange(2),
        *(random_body(rng, depth - 1) for _ in range(2 * bool(depth))),
    )


@pytest.mark.parametrize("seed", seeds(30))
def test_under_random_changes_a_cached_call_equals_an_uncached_one(seed, var):
    params = Params(a=0, b=0, c=0, default=0, items=[])
    indirect = tracked(lambda: params.get(var.get()))

    def run(body, functions, index):
        kind, key, number, *parts = body
        first, second = [lambda part=part: run(part, functions, index) for part in parts] or [0, 0]
        if kind == "using" or kind == "bind":
            with params.using(**{key: number}) if kind == "using" else var.scope(key):
                return first()
        return {
            "read": lambda: params[key],
            "list": lambda: len(params["items"]),
            "indirect": indirect,
            "call": lambda: functions[index - 1]() if index else None,
            "both": lambda: (first(), second()),
            "if": lambda: first() if params[key] else second(),
            "worker": lambda: on_new_thread(propagate(first)),
        }[kind]()

    rng = random.Random(seed)
    for _ in range(25):
        bodies, plain, cached = [random_body(rng, 3) for _ in range(3)], [], []
        for i, body in enumerate(bodies):
            plain.append(lambda b=body, i=i, f=plain: run(b, f, i))
            cached.append(trace_cache(4)(lambda b=body, i=i, f=cached: run(b, f, i)))
        for _ in range(25):
            params[rng.choice(["a", "b", "c", "default"])] = rng.randrange(2)
            params.get("items")[:] = [0] * rng.randrange(2)
            with var.scope(rng.choice(["a", "default"])):
                i = rng.randrange(3)
                assert cached[i]() == plain[i](), bodies


def test_a_repeated_read_is_told_apart_by_its_arguments_and_by_what_is_bound():
    unit = hotscope.Var(unique_name(), "m")
    sizes = {"m": {"a1": 1, "a2": 2}, "cm": {"a1": 100, "a2": 200}}
    size = hotscope.tracked(lambda name: sizes[unit.get()][name])

    @hotscope.trace_cache
    def total():
        first = sum(size(f"a{i}") for i in (1, 1, 2, 2))
        with unit.scope("cm"):
            return first + size("a1")

    assert total() == 106
    sizes["m"]["a2"] = 3
    assert total() == 108
    sizes["cm"]["a1"] = 200
    assert total() == total() == 208 and total.cache_info().hits == 1
