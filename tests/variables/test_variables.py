import gc
import sys
import threading

import pytest
from support import both_owners, on_new_thread, unique_name

import hotscope
from hotscope import UNSET, Flag, Stack, Var

pytestmark = both_owners


def positive(value):
    if value <= 0:
        raise ValueError("must be positive")


def test_every_way_of_reading_agrees(var):
    stored = var.get
    with var.scope("inner"):
        assert (stored(), var.get(), var.value, var.get("unused")) == ("inner",) * 4
    assert (stored(), var.get(), var.value, var.get("unused")) == ("default",) * 4


def test_a_variable_without_a_default_raises_or_falls_back():
    var = Var(unique_name())
    for read in (var.get, lambda: var.value):
        with pytest.raises(LookupError, match=var.name):
            read()
    assert var.get(None) is None
    assert var.get(UNSET) is UNSET
    with var.scope(None):
        assert var.get(1) is None


def test_readers_refuse_extra_arguments(var, stack):
    for read in (var.get, stack.top, hotscope.in_save_context):
        with pytest.raises(TypeError):
            read(1, 2)


def test_a_new_thread_sees_the_defaults(var):
    with var.scope("bound"):
        assert var.get() == "bound"
        assert on_new_thread(var.get) == "default"
        assert var.get() == "bound"


def test_a_default_lies_beneath_every_scope_on_every_thread(var):
    assert var.get() == "default"
    with var.scope("bound"):
        assert on_new_thread(var.set_default, "new") == "default"
        assert var.get() == "bound"
    assert var.get() == on_new_thread(var.get) == "new"


def test_the_previous_default_restores_even_a_missing_one():
    var = Var(unique_name())
    previous = var.set_default(1)
    assert previous is UNSET
    assert var.get() == var.set_default(previous) == 1
    with pytest.raises(LookupError):
        var.get()
    with pytest.raises(ValueError, match=var.name):
        var.scope(UNSET)


def test_a_refused_value_changes_nothing():
    var = Var(unique_name(), 1, validate=positive)
    for refused in (
        var.scope,
        var.set_default,
        lambda value: Var(var.name, value, validate=positive),
    ):
        with pytest.raises(ValueError, match="must be positive") as caught:
            refused(0)
        assert var.get() == 1
        if sys.version_info >= (3, 11):
            assert var.name in caught.value.__notes__[0]


def test_a_refused_default_does_not_claim_the_name():
    name = unique_name()
    with pytest.raises(ValueError, match="must be positive"):
        Var(name, 0, validate=positive)
    with pytest.raises(LookupError, match=name):
        hotscope.lookup(name)
    assert Flag(name).get() is False


@pytest.mark.parametrize("value", [1, 0, None, "yes", UNSET])
def test_a_flag_takes_only_bools(flag, value):
    for refused in (flag.scope, flag.set_default, lambda value: hotscope.scope({flag: value})):
        with pytest.raises((TypeError, ValueError), match=flag.name):
            refused(value)
    with pytest.raises(TypeError, match="True or False"):
        Flag(unique_name(), value)
    assert flag.get() is False


def test_a_flag_scope_binds_true_unless_told_otherwise(flag):
    with flag.scope():
        assert flag.get() is True
        with flag.scope(value=False):
            assert flag.get() is False


def test_a_stack_lists_its_items_oldest_first(stack):
    assert (stack.get(), stack.top(None)) == ((), None)
    with pytest.raises(LookupError, match=stack.name):
        stack.top()
    with stack.push("a"), stack.push("b"):
        assert (stack.get(), stack.value, stack.top()) == (("a", "b"), ("a", "b"), "b")
        with stack.scope(iter("xy")):
            assert stack.top() == "y"
            with stack.push("z"):
                assert stack.get() == ("x", "y", "z")
        assert stack.get() == ("a", "b")


def test_pushes_follow_a_change_of_the_default_beneath_them(stack):
    with stack.push("pushed"):
        assert stack.get() == ("pushed",)
        on_new_thread(stack.set_default, ["base"])
        assert stack.get() == ("base", "pushed")


def test_a_stack_validates_each_item():
    stack = Stack(unique_name(), [1], validate=positive)
    for refused in (lambda: stack.push(0), lambda: stack.scope([1, 0])):
        with pytest.raises(ValueError, match="must be positive"):
            refused()
    assert stack.get() == (1,)


@pytest.mark.parametrize("items", ["cpu:0", b"cpu", 3, None, UNSET])
def test_a_stack_refuses_what_is_not_a_sequence_of_items(stack, items):
    for refused in (stack.scope, stack.set_default):
        with pytest.raises((TypeError, ValueError), match=stack.name):
            refused(items)


def test_a_variable_outlives_the_last_reference_to_it():
    Var(name := unique_name(), 0).set_default(1)
    gc.collect()
    assert hotscope.lookup(name).get() == 1


def test_the_declaring_module_may_declare_again():
    var = Var(unique_name())
    with var.scope("bound"):
        assert Var(var.name, 5, validate=positive) is var is hotscope.lookup(var.name)
        assert var.get() == "bound"
    assert var.get() == 5
    with pytest.raises(ValueError, match="must be positive"):
        var.scope(0)


@pytest.mark.parametrize(
    ("module", "declaration"),
    [
        ("elsewhere", "Var(name, 1)"),
        ("first", "Flag(name)"),
        ("first", "Var(name, 1, propagate=False)"),
    ],
)
def test_a_clashing_declaration_names_the_first(module, declaration):
    names = {"Var": Var, "Flag": Flag, "name": unique_name()}
    var = eval("Var[int](name, 0)", {**names, "__name__": "first"})
    with pytest.raises(ValueError, match="first declared it first, as a Var with propagate=True"):
        eval(declaration, {**names, "__name__": module})
    assert var.get() == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": 3}, "name"),
        ({"name": ""}, "name"),
        ({"validate": 3}, "validate"),
        ({"key": "id"}, "key"),
        ({"propagate": None}, "propagate"),
    ],
)
def test_a_malformed_declaration_names_the_argument(arguments, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Var(**{"name": unique_name(), **arguments})


def test_a_declaration_cannot_be_edited(var):
    for attribute in ("name", "propagate", "value"):
        with pytest.raises(AttributeError):
            setattr(var, attribute, False)


def test_threads_that_race_to_declare_get_one_variable():
    name, barrier, found = unique_name(), threading.Barrier(8), []

    def declare():
        barrier.wait()
        found.append(Var(name, 0))

    threads = [threading.Thread(target=declare) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [hotscope.lookup(name)] * 8


def test_value_and_top_do_not_go_through_a_subclasss_get():
    class Loud(hotscope.Stack):
        def get(self, *fallback):
            return ("overridden",)

    stack = Loud(unique_name(), ["default"])
    assert (stack.get(), stack.value, stack.top()) == (("overridden",), ("default",), "default")


def test_a_variable_in_a_with_statement_says_what_to_write(var, flag, stack):
    for variable, remedy in [(var, "scope(value)"), (flag, "scope()"), (stack, "push(item)")]:
        with pytest.raises(TypeError) as raised, variable:
            pass
        assert variable.name in str(raised.value) and remedy in str(raised.value)


def test_a_stack_refuses_unset_as_an_item(stack):
    unset = hotscope.UNSET
    for misuse in (stack.push, lambda x: stack.scope([x]), lambda x: stack.set_default([x])):
        with pytest.raises(ValueError, match=f"{stack.name}.*UNSET.*use None"):
            misuse(unset)
    assert stack.get() == ()
    with stack.push(None):
        assert (stack.get(), stack.top("fallback")) == ((None,), None)
