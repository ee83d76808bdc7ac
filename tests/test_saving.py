import copy
import dataclasses
import enum
import pickle
import pydoc
from types import SimpleNamespace

import pytest
from support import on_new_thread

import hotscope
from hotscope import SaveOptions, VariablePolicy, save_context, saving

FUNCTIONS = [name for name in saving.__all__ if name.islower()]


class ForeignPolicy(enum.Enum):
    NONE = 0
    EXPAND_DISTRIBUTED_VARIABLES = 1


def options_with(policy):
    return SimpleNamespace(experimental_variable_policy=policy)


@pytest.mark.parametrize("options", [None, SaveOptions(), object(), {}])
def test_a_save_gives_back_the_very_options(options):
    with save_context(options):
        assert hotscope.in_save_context() is True
        assert hotscope.get_save_options() is options
        assert on_new_thread(hotscope.in_save_context) is False
    assert hotscope.in_save_context() is False
    with pytest.raises(ValueError, match=r"^not in a SaveContext$"):
        hotscope.get_save_options()


def test_caches_and_keys_tell_a_save_from_normal_use():
    cached = hotscope.trace_cache(lambda: hotscope.in_save_context())
    keys = hotscope.KeyBuilder(saving.SAVING, saving.SAVE_OPTIONS, saving.VARIABLE_POLICY)
    before = cached(), keys.key()
    with save_context(SaveOptions()):
        assert cached() is True and keys.key() != before[1]
    assert (cached(), keys.key()) == before == (False, before[1])


def test_a_key_of_the_options_asks_for_other_options_since_their_variable_is_not_the_users():
    key = hotscope.KeyBuilder(saving.SAVE_OPTIONS).key
    with save_context({}), pytest.raises(TypeError, match=r"give save_context\(\) a hashable"):
        key()
    with save_context(object()), pytest.raises(TypeError, match="such as a SaveOptions"):
        key().digest()
    options = SaveOptions(), SaveOptions(save_debug_info=True)
    assert len({save_context(one)(key)().digest() for one in options}) == 2


def test_a_nested_save_is_refused_on_entry_and_leaves_the_outer_one():
    with save_context("outer"):
        inner = save_context("inner")
        with pytest.raises(ValueError, match=r"^already in a SaveContext$"), inner:
            pass
        assert hotscope.get_save_options() == "outer"
    with inner:
        assert hotscope.get_save_options() == "inner"


def test_a_save_context_decorates():
    assert save_context("options")(hotscope.get_save_options)() == "options"


@pytest.mark.parametrize(
    ("options", "policy", "non_distributed"),
    [
        (None, None, False),
        (object(), "NONE", True),
        (SaveOptions(), "NONE", True),
        (options_with(None), "NONE", True),
        (options_with(ForeignPolicy.NONE), "NONE", True),
        (options_with("save_variable_devices"), "SAVE_VARIABLE_DEVICES", True),
        (options_with(ForeignPolicy(1)), "EXPAND_DISTRIBUTED_VARIABLES", False),
        (
            SaveOptions(experimental_variable_policy="Expand_Distributed_Variables"),
            "EXPAND_DISTRIBUTED_VARIABLES",
            False,
        ),
    ],
)
def test_the_policy_comes_from_any_options(options, policy, non_distributed):
    with save_context(options):
        assert saving.VARIABLE_POLICY.get() is (policy and VariablePolicy[policy])
        assert hotscope.is_saving_non_distributed() is non_distributed
    assert saving.VARIABLE_POLICY.get() is None
    assert hotscope.is_saving_non_distributed() is False


def test_the_policy_is_captured_on_entry():
    options = options_with(None)
    with save_context(options):
        options.experimental_variable_policy = VariablePolicy.EXPAND_DISTRIBUTED_VARIABLES
        assert hotscope.is_saving_non_distributed()


@pytest.mark.parametrize("policy", ["expand", 1, ""])
def test_an_unknown_policy_is_refused(policy):
    with pytest.raises(ValueError, match="SAVE_VARIABLE_DEVICES"):
        SaveOptions(experimental_variable_policy=policy)
    with pytest.raises(ValueError, match=repr(policy)), save_context(options_with(policy)):
        pass
    assert not hotscope.in_save_context()


def test_save_options_are_values():
    options = SaveOptions(save_debug_info=True, experimental_variable_policy="none")
    assert {options} == {SaveOptions(save_debug_info=True)} != {SaveOptions()}
    assert options.experimental_variable_policy is VariablePolicy.NONE
    assert pickle.loads(pickle.dumps(options)) == copy.copy(options) == options
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.save_debug_info = False
    with pytest.raises(TypeError, match="save_debug_info"):
        SaveOptions(save_debug_info="no")


@pytest.mark.parametrize(
    "variable", [saving.SAVING, saving.SAVE_OPTIONS, saving.VARIABLE_POLICY], ids=repr
)
def test_only_save_context_binds_its_variables(variable):
    for bind in (variable.scope, variable.set_default, lambda x: hotscope.scope({variable: x})):
        with pytest.raises(TypeError, match="only save_context"):
            bind(True)


@pytest.mark.parametrize("name", ["preemption_save_context", "async_metrics_context"])
def test_the_outer_flag_holds_after_a_nested_one_ends(name):
    context, reader = getattr(hotscope, name), getattr(hotscope, f"in_{name}")
    readers = [getattr(hotscope, name) for name in FUNCTIONS if name.startswith("in_")]
    with context():
        with context():
            assert [other for other in readers if other()] == [reader]
        assert reader() is True
    assert reader() is False


def test_the_outer_load_options_hold_after_a_nested_load_ends():
    with hotscope.load_context("outer"):
        with hotscope.load_context(None):
            assert (hotscope.in_load_context(), hotscope.get_load_options()) == (True, None)
        assert (hotscope.in_load_context(), hotscope.get_load_options()) == (True, "outer")
    assert (hotscope.in_load_context(), hotscope.get_load_options()) == (False, None)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_passes_for_a_plain_one(name):
    function = getattr(hotscope, name)
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert f"function {name} in module hotscope.saving" in text
    assert f"\n{name}(" in text
    assert "    Return " in text
    assert pickle.loads(pickle.dumps(function)) is function
