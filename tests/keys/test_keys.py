import collections
import gc
import pickle
import weakref
from fractions import Fraction

import pytest
from support import Value, both_owners, on_new_thread, unique_name

import hotscope
from hotscope import UNSET, KeyBuilder

pytestmark = both_owners

Point = collections.namedtuple("Point", "x")


class Tensor:
    """Like a tensor, except that all of them collide."""

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return self

    def __bool__(self):
        raise ValueError("ambiguous")


class Metres(float):
    pass


class Caseless(tuple):
    def __hash__(self):
        return hash(self[0].lower())

    def __eq__(self, other):
        return self[0].lower() == other[0].lower()


def key_with(var, value):
    with var.scope(value):
        return KeyBuilder(var).key()


def nan():
    return float("nan")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (10**20, 10**20 + 0 * len("")),
        (nan(), nan()),
        (Metres("nan"), Metres("nan")),
        (complex(nan(), 1), complex(nan(), 1)),
        ((1, (nan(), "x")), (1, (nan(), "x"))),
        (Point(nan()), Point(nan())),
        (Caseless("A"), Caseless("a")),
        (Fraction(10**400), Fraction(10**400)),
        (Tensor(),) * 2,
    ],
)
def test_these_values_give_equal_keys(var, a, b):
    old, new = key_with(var, a), key_with(var, b)
    assert (new == old, new != old, hash(new), new.diff(old)) == (True, False, hash(old), {})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, 1.0),
        (1, True),
        (None, False),
        (-1, -2),
        (0.0, -0.0),
        (Metres(0.0), Metres(-0.0)),
        (complex(1, 0.0), complex(1, -0.0)),
        (complex(nan(), 1), complex(nan(), 2)),
        (nan(), 0.0),
        (((1,),), ((True,),)),
        (Point(1), (1,)),
        (Point(1), Point(1.0)),
        ((), ((),)),
        (Tensor(), Tensor()),
    ],
)
def test_these_values_give_different_keys(var, a, b):
    old, new = key_with(var, a), key_with(var, b)
    assert new != old
    (change,) = new.diff(old).values()
    assert change[0] is a
    assert change[1] is b


def test_keys_are_equal_however_the_values_came_about(var, stack):
    keys = KeyBuilder(var, stack)
    with var.scope(1), stack.push("a"), stack.push("b"):
        scoped = keys.key()
    assert keys.key() != scoped
    var.set_default(1)
    stack.set_default(["a", "b"])
    assert keys.key() == on_new_thread(keys.key) == scoped


def test_a_key_is_reused_while_its_variables_are_unchanged(var, other):
    keys = KeyBuilder(var)
    key = keys.key()
    with other.scope(1):
        assert keys.key() is key
    with var.scope(1):
        assert keys.key() != key
    on_new_thread(var.set_default, 2)
    assert keys.key().items() == ((var.name, 2),)


def test_hundreds_of_builders_stay_apart():
    variables = [hotscope.Var(unique_name(), 0) for _ in range(200)]
    builders = [KeyBuilder(variable) for variable in variables]
    for variable in variables[::7]:
        with variable.scope(1):
            values = [builder.key().items()[0][1] for builder in builders]
        assert values == [int(other is variable) for other in variables]


def test_a_key_lists_and_compares_its_values(var):
    bare = hotscope.Var(unique_name())
    keys = KeyBuilder(var)
    narrow = keys.key()
    keys.add(bare)
    keys.add(var)
    old = keys.key()
    assert old != narrow
    assert old.items() == ((var.name, "default"), (bare.name, UNSET))
    with bare.scope(1):
        assert keys.key().diff(old) == keys.key().diff(narrow) == {bare.name: (UNSET, 1)}
        assert bare.name in repr(keys.key())


def test_keys_of_different_variables_differ(var, other):
    assert KeyBuilder(var).key() != KeyBuilder(other).key()


def test_a_key_function_says_what_is_compared():
    var = hotscope.Var(unique_name(), key=len)
    stack = hotscope.Stack(unique_name(), key=len)
    assert key_with(var, [1]) == key_with(var, [2]) != key_with(var, [1, 2])
    assert key_with(stack, [[1]]) == key_with(stack, [[2]]) != key_with(stack, [[1, 2]])
    assert key_with(var, [1]).items() == ((var.name, [1]),)
    assert KeyBuilder(var).key().items() == ((var.name, UNSET),)


def test_a_key_function_sees_a_value_that_changed_between_scopes():
    var, items = hotscope.Var(unique_name(), key=len), []
    key = KeyBuilder(var).key
    empty = var.scope(items)(key)()
    items.append(1)
    assert var.scope(items)(key)() != empty


def test_declaring_again_changes_the_key_function():
    var = hotscope.Var(unique_name())
    key = KeyBuilder(var).key
    before = [var.scope(value)(key)() for value in "Aa"]
    hotscope.Var(var.name, key=str.lower)
    assert before[0] != before[1]
    assert var.scope("A")(key)() == var.scope("a")(key)()


def test_an_unhashable_value_names_its_variable(var):
    with pytest.raises(TypeError, match=f"{var.name}.*key="):
        key_with(var, (1, []))


def test_a_value_nested_too_deeply_is_an_error_and_no_crash(var):
    value = ()
    for _ in range(300_000):
        value = (value,)
    with pytest.raises(RecursionError):
        key_with(var, value)


def test_misuse_is_refused(var):
    keys = KeyBuilder(var)
    for misuse in (
        lambda: KeyBuilder(var.name),
        lambda: keys.add(None),
        lambda: keys.key().diff({}),
        lambda: pickle.dumps(keys.key()),
        hotscope.ContextKey,
    ):
        with pytest.raises(TypeError):
            misuse()
    assert keys.key().items() == ((var.name, "default"),)


def test_a_hash_that_opens_scopes_leaves_no_wrong_key(var, other):
    keys, opened = KeyBuilder(other, var), other.scope("changed")

    class Meddler:
        def __hash__(self):
            if other.get() == "default":
                opened.__enter__()
            return 0

    with var.scope(Meddler()):
        assert keys.key().items()[0][1] == "default"
        assert keys.key().items()[0][1] == "changed"
        opened.__exit__(None, None, None)


@pytest.mark.parametrize("how", ["scope", "default", "cycle"])
def test_a_builder_keeps_no_value_alive(var, how):
    keys, value = KeyBuilder(var), Value()
    alive = weakref.ref(value)
    if how == "default":
        var.set_default(value)
        keys.key()
        var.set_default(None)
    else:
        with var.scope(value):
            value.key = keys.key() if how == "cycle" else hash(keys.key())
    del value
    if how == "cycle":
        gc.collect()
    assert alive() is None
