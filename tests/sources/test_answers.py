"""How a tracked getter's answers are held and compared."""

import collections
import dataclasses
import decimal
import enum
import gc
import logging
import threading
import tracemalloc
import types
import weakref

import pytest
from support import Value, answers, on_new_thread

import hotscope
from hotscope import trace_cache, tracked


class Slotted:
    __slots__ = ("x",)


class EqualToAll:
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class Hidden:
    def __getattribute__(self, name):
        return object.__getattribute__(self, name) if name == "x" else None


class Table(dict):
    pass


@dataclasses.dataclass
class Unhashable:
    x: int = 0


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object = 0


class Color(enum.Enum):
    RED = 1


STATE = {}


@tracked
def state(key):
    return STATE[key]


def cached_on(answer, result=lambda answer: None, **options):
    get = tracked(lambda: answer, **options)
    return trace_cache(None)(lambda *args: result(get()))


@pytest.mark.parametrize(
    "make",
    [Value, Slotted, EqualToAll, Hidden, Table, Unhashable, types.SimpleNamespace, threading.local],
)
@pytest.mark.parametrize(
    "nest",
    [
        lambda thing: thing,
        lambda thing: {"a": [(thing,)]},
        lambda thing: Frozen(thing),
        lambda thing: collections.deque([types.MappingProxyType({1: thing})]),
    ],
)
def test_a_change_to_an_attribute_is_seen(make, nest):
    thing = make()
    read, seen = cached_on(nest(thing), lambda _: thing.x), []
    for thing.x in (1, 1, 2, 2, 1):
        seen.append(read())
    assert (seen, read.cache_info().misses) == ([1, 1, 2, 2, 1], 2)


def test_a_changed_attribute_is_named():
    settings = types.SimpleNamespace(size=1, locale=Unhashable("EUR"))
    read = cached_on(settings)
    read(), setattr(settings.locale, "x", "USD"), read()
    assert read.explain().endswith("<lambda>().locale.x: 'EUR' -> 'USD'")


def test_objects_with_equal_attributes_still_compare_as_they_do_themselves():
    read = trace_cache(lambda: state("a"))
    for STATE["a"] in (Value(), Value(), Slotted(), Slotted(), Unhashable()):
        assert read() is STATE["a"]
    STATE["a"] = Unhashable()
    assert read() == STATE["a"] and read.cache_info().hits == 1


def test_modules_classes_and_functions_are_not_looked_into():
    owner = type("Owner", (), {"method": lambda self: None})()
    things = [types.ModuleType("m"), type(owner), lambda: None]
    read = cached_on([*things, owner.method])
    read()
    for thing in (*things, owner):
        thing.x = 1
    assert (read(), read.cache_info().hits) == (None, 1)


def test_what_is_shared_or_cyclic_is_visited_once():
    bottom = node = Value()
    for _ in range(2000):
        node = {"main": node, "skip": node}
    bottom.top, bottom.x = node, 1
    read = cached_on(node, lambda _: bottom.x)
    assert (read(), read(), setattr(bottom, "x", 2), read()) == (1, 1, None, 2)
    assert read.cache_info().hits == 1 and len(read.explain()) < 500


@pytest.mark.parametrize(
    ("answer", "key", "problem"),
    [
        ([0] * 100_001, len, "a list with over 100,000 parts"),
        (types.SimpleNamespace(data=bytearray()), lambda x: bytes(x.data), "unhashable bytearray"),
        ([decimal.Context()], lambda x: x[0].prec, "a Context, whose state cannot be inspected"),
        (iter([1]), id, "an iterator"),
    ],
    ids=["large", "opaque", "assignable", "iterator"],
)
def test_what_cannot_be_compared_is_cached_only_with_a_key(answer, key, problem):
    plain, keyed = cached_on(answer), cached_on(answer, key=key)
    plain(), keyed()
    assert (plain.cache_info().currsize, keyed.cache_info().currsize) == (0, 1)
    assert problem in plain.explain() and "key=" in plain.explain()


@pytest.mark.parametrize("make", [Value, list, decimal.Context, lambda: iter([1])])
def test_under_key_id_a_new_answer_misses_though_it_may_take_a_freed_ones_address(make):
    table = {}
    get = tracked(lambda: table["answer"], key=id)
    read = trace_cache(lambda: (get(), table["number"])[1])
    for number in range(20):
        table.clear()
        table.update(answer=make(), number=number)
        assert read() == read() == number
    assert read.cache_info()[:2] == (20, 20)


def test_under_key_id_contents_do_not_count_and_an_entry_goes_with_its_answer():
    answers = [Table()]
    get = tracked(lambda: answers[0], key=id)
    read, alive = trace_cache(lambda: len(get())), weakref.ref(answers[0])
    assert (read(), answers[0].update(a=1), read()) == (0, None, 0)
    answers[0] = [1]
    assert (alive(), read.cache_info().currsize, read()) == (None, 0, 1)
    answers[0] = [1, 2]
    assert read() == 2 and read.explain().endswith("(): [1] -> [1, 2]")


@pytest.mark.parametrize("answer", ["text", (1, 2), Frozen(1)])
def test_under_key_id_a_key_lists_and_digests_the_answer_and_not_its_address(answer):
    STATE["a"], keys = answer, []
    for key in (None, id):
        with hotscope.record() as reads:
            tracked(state.__wrapped__, key=key)("a")
        keys.append((reads.key().items(), reads.key().digest()))
    assert keys[0] == keys[1]


def test_an_array_is_cached_by_its_bytes():
    array = pytest.importorskip("numpy", exc_type=ImportError).zeros(2)
    read = cached_on(array, sum, key=lambda array: array.tobytes())
    assert (read(), read(), array.fill(1), read(), read.cache_info().hits) == (0, 0, None, 2, 1)


def test_a_change_inside_a_hashable_extension_type_is_seen_only_with_a_key():
    lock = threading.Lock()
    caches = [cached_on(lock, type(lock).locked, key=key) for key in (None, type(lock).locked)]
    assert [read() for read in caches] == [False, False]
    with lock:
        assert [read() for read in caches] == [False, True]


def test_an_entry_keeps_no_answer_alive_and_goes_with_it():
    STATE["a"] = [thing := Value()]
    read, alive = trace_cache(lambda i: len(state("a"))), weakref.ref(thing)
    read(0), read(1)
    del thing, STATE["a"]
    assert (alive(), read.cache_info().currsize) == (None, 0)


@pytest.mark.parametrize("make", [dict.fromkeys, tuple])
def test_entries_share_one_copy_of_an_answer(make):
    def memory(size):
        get = tracked(lambda i: make(range(size)))
        read = trace_cache(None)(lambda i: len(get(i if make is not tuple else 0)))
        tracemalloc.start()
        try:
            for i in range(size):
                read(i)
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    assert memory(400) < 20 * memory(40)


@pytest.mark.parametrize("is_in_scope", [False, True])
def test_a_loop_looks_at_a_large_answer_only_once(var, is_in_scope):
    def loop():
        return [len(get()) for _ in range(200)]

    looks, table = [], list(range(100))
    get = tracked(lambda: table, key=lambda table: looks.append(table) or len(table))
    trace_cache(var.scope(1)(loop) if is_in_scope else loop)()
    assert len(looks) == 2  # in the call, and after it


def test_a_digest_covers_the_answers_that_it_did_in_0_3():
    pinned = "e87eed77 7415fdfc 6ef9d73e ea977f19 884c8f99 9da02ef4 d9a0a865"
    assert list(answers.digests()) == pinned.split()


@pytest.mark.parametrize("nest", [lambda number: number, lambda number: [number]])
def test_equal_answers_keep_their_own_digests(nest):
    keys = []
    for STATE["a"] in (nest(decimal.Decimal("1.0")), nest(decimal.Decimal("1.00"))):
        with hotscope.record() as reads:
            state("a")
        keys.append(reads.key())
    assert keys[0] == keys[1] and keys[0].digest() != keys[1].digest()


def test_a_read_with_no_digest_names_the_remedies_for_a_getter():
    def digest(getter, name="a"):
        with hotscope.record() as reads:
            getter(name)
        return reads.key().digest()

    STATE["a"], STATE[len] = 1, 1
    for getter, name in [(tracked(lambda name: STATE[name]), "a"), (state, len)]:
        with pytest.raises(TypeError, match="imported by its name, and pass it only strings"):
            digest(getter, name)
    plain, STATE["a"] = digest(state), Unhashable(1)
    with pytest.raises(TypeError, match="give tracked a key="):
        digest(state)
    assert digest(tracked(state.__wrapped__, key=lambda answer: answer.x)) == plain


@pytest.mark.parametrize("answer", [int, (Frozen(1), (len,))])
def test_a_key_lists_an_answer_that_cannot_change_as_itself(answer):
    STATE["a"] = answer
    with hotscope.record() as reads:
        state("a")
    assert reads.key().items() == (("state('a')", answer),)


def toggled_meanwhile(steps):
    """Return a call in the middle of which, if `steps` has one left, another thread has its way."""

    def toggle(value):
        on_new_thread(STATE.update, {"a": value})

    def call():
        first = state("a")
        if steps:
            toggle(steps.pop(0))
        second = state("a")
        toggle("EUR")
        return first, second

    STATE["a"] = "EUR"
    return call


@pytest.mark.parametrize("nest", [lambda f: f, trace_cache])
def test_a_call_that_got_two_answers_by_chance_is_not_cached(nest):
    inner = nest(toggled_meanwhile(["USD", "GBP"]))
    read = trace_cache(lambda: inner())
    assert read() == ("EUR", "USD") and "returned different values" in read.explain()
    assert [read()[1] for _ in range(3)] == ["GBP", "EUR", "EUR"]
    assert read.cache_info().hits == 1


def test_a_record_with_two_answers_has_a_key_the_second_time():
    call, keys = toggled_meanwhile(["CHF", "CHF"]), []
    for _ in range(2):
        with hotscope.record() as reads:
            call()
        keys.append(reads.key())
    assert keys[0] is None and keys[1].items() == (("state('a')", "EUR"),)


def test_a_call_that_puts_in_an_object_of_its_own_is_cached_from_its_second_miss():
    @trace_cache
    def read():
        before, STATE["a"] = state("a"), Value()
        state("a")
        STATE["a"] = before

    STATE["a"] = None
    read(), read(), read()
    assert read.cache_info()[:2] == (1, 2)


def test_the_log_has_no_values_and_an_explanation_no_control_characters(var, caplog):
    class Loud(str):
        __slots__ = ()

        def __repr__(self):
            return f"\x1b[2J\n{self}"

    get = tracked(lambda name, default: (var.get(), STATE[name])[1])
    read = trace_cache(var.scope("S3CRET")(lambda: get("token", "S3CRET")))
    with caplog.at_level(logging.DEBUG, "hotscope"):
        for STATE["token"] in (Loud("S3CRET-1"), Loud("S3CRET-2")):
            read()
    assert caplog.messages[-1].endswith("<lambda>('token', ...) changed")
    assert "S3CRET" not in caplog.text
    assert read.explain().endswith(r"\x1b[2J\nS3CRET-1 -> \x1b[2J\nS3CRET-2")


def test_an_answer_that_points_back_does_not_keep_a_weak_argument_alive():
    class Widget:
        @tracked
        def parts(self):
            return self.children

        @trace_cache(weak=True)
        def count(self):
            return len(self.parts())

    widget = Widget()
    widget.children, alive = [types.SimpleNamespace(owner=widget)], weakref.ref(widget)
    assert (widget.count(), widget.count(), Widget.count.cache_info().hits) == (1, 1, 1)
    del widget
    gc.collect()
    assert (alive(), Widget.count.cache_info().currsize) == (None, 0)
