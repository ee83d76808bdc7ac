import collections
import copy
import dataclasses
import functools
import gc
import pickle
import random
import sys
import threading
import time
import weakref

import pytest
from support import Value, run_python, seeds
from support.arrays import Array, explained, signature

from hotscope import signature_of
from hotscope._core import core

Pair = collections.namedtuple("Pair", "first second")
NAN = float("nan")


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object = None


class Batch(dict):
    pass


class Row(list):
    __slots__ = ("label",)


def with_attributes(thing, **attributes):
    for name, value in attributes.items():
        setattr(thing, name, value)
    return thing


def reordered():
    items = collections.OrderedDict(a=1, b=2)
    items.move_to_end("a")
    return items


def test_an_array_counts_by_its_attributes_and_is_not_kept():
    array = Array(8, 4)
    made, reference = signature({"x": [array]}, axis=0), weakref.ref(array)
    del array
    assert reference() is None
    other = signature({"x": [Array(8, 4)]}, axis=0)
    assert made == other and hash(made) == hash(other) and {made: 1}[other] == 1
    assert made != signature({"x": [Array(8, 4)]}, axis=1) and made != made.tokens


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": Array(8, 4)}, {"a": Array(9, 4)}, "x['a']: shape (8, 4) -> (9, 4)"),
        ([Array(1)], [Array(1, dtype="int8")], "x[0]: dtype 'float32' -> 'int8'"),
        (Array(1), Array(1, device="gpu"), "x: device 'cpu' -> 'gpu'"),
        (Array(1), with_attributes(Array(1), strides=(2,)), "x: strides UNSET -> (2,)"),
        (Layer(Array(1)), Layer(Array(1), Array(2)), "x.bias: None -> Array((2,), 'float32')"),
        (Pair(1, Array(1)), Pair(2, Array(1)), "x.first: 1 -> 2"),
        (Pair(1, 2), (1, 2), "x: Pair(...) -> (1, 2)"),
        ((0, 1), (0, 2), "x: (0, 1) -> (0, 2)"),
        ([1], [1, 2], "x[1]: added"),
        ({"a": 1}, {"b": 1}, "x['a']: removed, x['b']: added"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "x: in another order"),
        (collections.OrderedDict(a=1, b=2), reordered(), "x: in another order"),
        ({"a": 1}, Batch(a=1), "x: dict(...) -> Batch(...)"),
        (Batch(a=Array(1)), Batch(a=Array(2)), "x['a']: shape (1,) -> (2,)"),
        (Batch(), with_attributes(Batch(), mode=1), "x.__dict__['mode']: added"),
        (Row(), with_attributes(Row(), label=1), "x.label: UNSET -> 1"),
        (
            collections.defaultdict(int),
            collections.defaultdict(str),
            "x.default_factory: <class 'int'> -> <class 'str'>",
        ),
        (1, True, "x: 1 -> True"),
        ([0.0], [-0.0], "x[0]: 0.0 -> -0.0"),
        (2**70, 2**70 + 1, f"x: {2**70} -> {2**70 + 1}"),
        ("a", "\x1b[2J", r"x: 'a' -> '\x1b[2J'"),
        (
            [Array(1), Array(1)],
            [Array(1)] * 2,
            "x[1]: Array((1,), 'float32') -> the same array as x[0]",
        ),
        (
            [0] * 7,
            [1] * 7,
            ", ".join([f"x[{i}]: 0 -> 1" for i in range(5)]) + ", and 2 more",
        ),
        ([NAN, "a" * 9, 2**70], [float("nan"), "".join("a" * 9), 2**70], None),
    ],
)
def test_what_counts_and_how_it_is_explained(before, after, expected):
    assert explained(before, after) == expected


@pytest.mark.parametrize("eq", [False, True])
def test_a_dataclass_counts_by_its_other_attributes_too(eq):
    class Base:
        __slots__ = ("mode",)

    @dataclasses.dataclass(eq=eq)
    class Scaled(Base):
        scale: dataclasses.InitVar[int]

        def __post_init__(self, scale):
            self.factor = scale

        @functools.cached_property
        def double(self):
            return 2 * self.factor

    assert explained(Scaled(1), Scaled(2)) == "x.__dict__['factor']: 1 -> 2"
    assert explained(Scaled(1), with_attributes(Scaled(1), mode=1)) == "x.mode: UNSET -> 1"
    assert (used := Scaled(1)).double == 2 and explained(Scaled(1), used) is None


@pytest.mark.parametrize("has_own_equality", [False, True])
def test_only_generated_equality_says_that_the_fields_are_all_of_a_dataclass(has_own_equality):
    namespace = {"__eq__": lambda a, b: vars(a) == vars(b)} if has_own_equality else {}
    cls = dataclasses.make_dataclass("Options", [], namespace=namespace, unsafe_hash=True)
    one, other = (with_attributes(cls(), serial=i) for i in range(2))
    assert (signature(one) == signature(other)) == (one == other)


@pytest.mark.parametrize("base", [dict, collections.OrderedDict, list, tuple])
def test_a_subclass_counts_by_what_it_stores_and_not_by_what_it_shows(base):
    class Hiding(base):
        _fields = ()

        def __iter__(self):
            return iter(())

        keys = items = __iter__

    assert signature(Hiding([(0, 1)])) != signature(Hiding([(0, 2)]))


def test_keys_that_look_alike_are_told_apart():
    assert explained({Array(1): 0}, {Array(1, device="gpu"): 0}) == (
        "a key of x: device 'cpu' -> 'gpu'"
    )


def test_a_miss_for_no_visible_difference_is_not_blamed_on_keywords():
    class Rehashed:
        def __hash__(self):
            return id(self)

        def __eq__(self, other):
            return True

    assert explained(Rehashed(), Rehashed()) == "no entry for these arguments"


def test_a_dict_may_be_its_own_attributes():
    batch = Batch(a=Array(1))
    batch.__dict__ = batch
    assert signature(batch) == signature(batch)


def test_an_object_that_only_has_a_shape_and_a_dtype_is_no_array():
    one, other = (with_attributes(Value(), shape=(1,), dtype="int8") for _ in range(2))
    assert signature(one) != signature(other)


@pytest.mark.parametrize("count", [2, 16, 17, 300])
def test_it_counts_which_arrays_are_one_object(count):
    arrays = [Array(1) for _ in range(count)]
    signatures = [signature(arrays, again) for again in [*arrays, Array(1)]]
    assert len(set(signatures)) == count + 1
    made, found = core.signature_and_arrays((arrays, arrays[-1]), {})
    assert made == signatures[-2] and found == arrays


def random_tree(rng, arrays, depth=3):
    """Return a tree, and a plain description of all that should count of it."""
    kind = rng.randrange(9 if depth else 3)
    if kind == 0:
        leaf = rng.choice([0, 1, -1, True, 1.0, 0.0, -0.0, None, "a", 2**59, -(2**59), 2**63, b""])
        return leaf, repr(leaf)
    if kind == 1 and arrays:
        return arrays[i := rng.randrange(len(arrays))], f"again {i}"
    if kind <= 2:
        arrays.append(Array(*[1] * rng.randrange(2)))
        return arrays[-1], f"array {arrays[-1].shape}"
    count = 2 if kind >= 7 else rng.randrange(3)
    pairs = [random_tree(rng, arrays, depth - 1) for _ in range(count)]
    items, texts = [item for item, _ in pairs], [text for _, text in pairs]
    if kind in (5, 6):
        keys = rng.sample("ab", count)
        return [dict, Batch][kind - 5](zip(keys, items, strict=True)), f"{kind}{keys}{texts}"
    make = {3: tuple, 4: list, 7: Pair._make, 8: lambda items: Layer(*items)}[kind]
    return make(items), f"{kind}{texts}"


@pytest.mark.parametrize("seed", seeds(20))
def test_signatures_are_equal_exactly_when_all_that_counts_is(seed):
    rng, texts, signatures = random.Random(seed), {}, {}
    for _ in range(1500):
        tree, text = random_tree(rng, [])
        is_keyword = rng.random() < 0.2
        made = signature(x=tree) if is_keyword else signature(tree)
        assert texts.setdefault(made, (text, is_keyword)) == (text, is_keyword)
        assert signatures.setdefault((text, is_keyword), made) == made
    assert 300 < len(signatures) < 1300


def test_a_registered_type_and_its_subclasses_count_by_what_the_function_returns():
    class Quantity:
        __hash__ = None

        def __init__(self, array, unit):
            self.array, self.unit = array, unit

    class Length(Quantity):
        pass

    with pytest.raises(TypeError, match=r"signature_of.register\(Length, function\)"):
        signature_of(Length(Array(1), "m"))
    signature_of.register(Quantity, vars)
    assert explained(Length(Array(1), "m"), Length(Array(1), "m")) is None
    assert explained(Length(Array(1), "m"), Length(Array(2), "s")) == (
        "x['array']: shape (1,) -> (2,), x['unit']: 'm' -> 's'"
    )
    assert signature(Length(1, "m")) != signature(Quantity(1, "m"))

    signature_of.register(Quantity, lambda quantity: quantity.unit)
    by_unit = signature(Quantity(1, 1))
    signature_of.register(Quantity, lambda quantity: quantity.array)
    assert signature(Quantity(1, 1)) != by_unit


def test_a_subclass_of_a_built_in_container_can_be_registered():
    class Unordered(dict):
        pass

    assert signature(Unordered(a=1, b=2)) != signature(Unordered(b=2, a=1))
    signature_of.register(Unordered, lambda table: sorted(table.items()))
    assert signature(Unordered(a=1, b=2)) == signature(Unordered(b=2, a=1))
    assert signature(Unordered(a=1)) != signature(Unordered(a=2))


def test_more_of_another_librarys_array_counts_once_its_class_is_registered():
    class Measured(Array):
        pass

    metres, seconds, again = (with_attributes(Measured(1), unit=unit) for unit in "msm")
    assert signature(metres) == signature(seconds)
    signature_of.register(Measured, lambda array: (array.shape, array.dtype, array.unit))
    assert signature(metres) == signature(again) != signature(seconds)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Array(1), len), TypeError, "takes a class first"),
        ((Array, "shape"), TypeError, "takes a function second"),
        ((dict, len), ValueError, "register a subclass"),
    ],
)
def test_a_bad_registration_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        signature_of.register(*arguments)


def test_an_unhashable_leaf_is_refused_with_its_path():
    with pytest.raises(TypeError, match=r"^unhashable type: 'set', at args\[1\]\['a'\]\[1\].bias;"):
        signature_of(0, {"a": [Array(1), Layer(1, {2})]})
    with pytest.raises(TypeError, match=r"'bytearray', at data;"):
        signature_of(data=bytearray())


def test_the_error_of_a_hash_or_a_reader_comes_through():
    class Broken:
        def __hash__(self):
            raise KeyError

    with pytest.raises(KeyError):
        signature_of([Broken()])
    signature_of.register(Broken, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        signature_of([Broken()])


@pytest.mark.parametrize("make", [list, dict, Batch, Row, lambda: Layer(None)])
def test_a_cycle_is_refused_where_it_closes(make):
    container = make()
    if isinstance(container, Layer):
        container.weight = (container,)
    elif isinstance(container, list):
        container.append((container,))
    else:
        container["k"] = (container,)
    with pytest.raises(ValueError, match=r" at args\[0\]\S+\[0\] contains itself"):
        signature_of(container)


def test_a_function_that_returns_its_argument_does_not_make_all_instances_alike():
    class Handle:
        pass

    signature_of.register(Handle, lambda handle: ("handle", handle))
    with pytest.raises(ValueError, match=r"the Handle at args\[0\]\[1\] contains itself"):
        signature_of(Handle())


def nested(depth, value=0):
    for _ in range(depth):
        value = [value]
    return value


def test_nesting_has_a_limit():
    assert explained(nested(200), nested(200, 1)).endswith("[0]: 0 -> 1")
    for depth in (201, 200_000):
        with pytest.raises(ValueError, match=r"more than 200 deep, at args\[0\]\[0\].{,200}$"):
            signature_of(nested(depth))


def test_a_function_that_recurses_without_end_is_an_error():
    class Endless:
        pass

    signature_of.register(Endless, lambda _: Endless())
    with pytest.raises(ValueError, match="more than 200 deep"):
        signature_of(Endless())
    for function in (signature_of, lambda endless: signature_of(nested(50, Endless()))):
        signature_of.register(Endless, function)
        with pytest.raises(RecursionError):
            signature_of(Endless())


@pytest.mark.slow
def test_a_tree_that_shares_its_branches_is_refused_at_the_limit_of_size():
    tree = [0] * 1000
    for _ in range(50):
        tree = [tree, tree]
    with pytest.raises(ValueError, match="over 4,000,000 parts"):
        signature_of(tree)


@pytest.mark.parametrize("make", [list, lambda items: dict(enumerate(items))])
@pytest.mark.parametrize("grows", [False, True])
def test_a_container_that_changes_size_during_the_walk_is_an_error(make, grows):
    class Meddler:
        def __hash__(self):
            if not grows:
                container.clear()
            elif isinstance(container, list):
                container.extend(range(100))
            else:
                container.update(dict.fromkeys(range(5, 100)))
            return 0

    container = make([[Meddler(), Array(1)], [Array(2)], Array(3)])
    with pytest.raises(RuntimeError, match="changed size"):
        signature_of(container)


def test_containers_that_another_thread_keeps_changing_do_no_harm():
    items, table, end = [], {}, time.monotonic() + 0.2

    def change():
        while time.monotonic() < end:
            items[:] = [Array(i) for i in range(random.randrange(40))]
            table.clear()
            table.update(enumerate(items))

    (thread := threading.Thread(target=change)).start()
    outcomes = set()
    while thread.is_alive() or not outcomes:
        try:
            outcomes.add(type(signature_of(items, table)))
        except RuntimeError:
            continue
    assert outcomes == {core.Signature}


def test_a_walk_leaks_no_reference_whether_or_not_it_fails():
    leaf, array = Value(), Array(1)
    tree = {"a": [leaf, array, Pair(array, leaf), *[Array(1) for _ in range(99)]], leaf: 2**80}
    before = sys.getrefcount(leaf), sys.getrefcount(array), sys.getrefcount(tree)
    signature_of(tree)
    with pytest.raises(TypeError):
        signature_of(tree, set())
    gc.collect()
    assert (sys.getrefcount(leaf), sys.getrefcount(array), sys.getrefcount(tree)) == before


def test_a_signature_in_a_cycle_and_the_classes_that_it_saw_are_collected():
    cls = dataclasses.make_dataclass("Local", ["leaf"])
    leaf = Value()
    leaf.signature = signature_of(cls(leaf))
    references = weakref.ref(leaf), weakref.ref(cls)
    del leaf, cls
    gc.collect(), gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_long_chain_of_signatures_is_compared_and_freed_without_a_crash():
    run_python("""
        from hotscope import signature_of

        one = other = None
        for _ in range(100_000):
            one, other = signature_of(one), signature_of(other)
        try:
            one == other
        except RecursionError:
            pass
        del one, other
    """)


def test_a_signature_shows_its_arguments_and_can_be_copied_but_not_pickled():
    made = signature_of(Array(2), axis=0)
    assert repr(made) == "<signature of (args[0]=Array((2,), 'float32'), axis=0)>"
    assert copy.deepcopy({made: "compiled"})[made] == "compiled"
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(made)
