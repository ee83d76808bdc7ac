import contextlib
import inspect

import pytest
from support import on_new_thread, run_example
from tensorflow.python.checkpoint import checkpoint_context
from tensorflow.python.distribute import load_context, values_util
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.saved_model import save_context

import hotscope

MODULES = (save_context, checkpoint_context, load_context)
CONTEXTS = [
    (save_context, "save_context", [None]),
    (load_context, "load_context", [None]),
    (checkpoint_context, "preemption_save_context", []),
    (checkpoint_context, "async_metrics_context", []),
]
each_context = pytest.mark.parametrize(
    ("module", "name", "args"), CONTEXTS, ids=[name for _, name, _ in CONTEXTS]
)


def attributes():
    return [dict(vars(module)) for module in MODULES]


@pytest.mark.thorough
def test_the_example_exports_the_live_numbers():
    output = run_example("tensorflow_export.py")
    assert f"{hotscope.backend} core" in output
    assert "live:   [10.0, 20.0, 30.0, 40.0]" in output
    assert "loaded: [10.0, 20.0, 30.0, 40.0]" in output


def test_a_function_is_traced_again_for_the_save_and_sees_one_variable(tf, installed, tmp_path):
    model, traces = tf.Module(), []
    model.table = ShardedVariable([tf.Variable([1.0]), tf.Variable([2.0])])

    @tf.function(input_signature=[])
    def total():
        traces.append((hotscope.in_save_context(), len(model.table.variables)))
        return tf.reduce_sum(model.table)

    model.total = total
    assert total() == total() == 3
    tf.saved_model.save(model, tmp_path)
    assert total() == tf.saved_model.load(tmp_path).total() == 3
    assert traces == [(False, 2), (True, 1)]


@each_context
def test_both_libraries_see_one_state(integration, module, name, args):
    imported_earlier = getattr(module, name), getattr(module, f"in_{name}")
    integration.install()
    contexts, readers = zip(
        imported_earlier,
        *[(getattr(owner, name), getattr(owner, f"in_{name}")) for owner in (module, hotscope)],
        strict=True,
    )
    for context in contexts:
        with context(*args):
            assert [read() for read in readers] == [True] * 3
            assert [on_new_thread(read) for read in readers] == [False] * 3
        assert [read() for read in readers] == [False] * 3


def test_nested_contexts_keep_the_outer_one(tf, installed):
    with checkpoint_context.preemption_save_context(), tf.__internal__.load_context("outer"):
        with checkpoint_context.preemption_save_context(), tf.__internal__.load_context("inner"):
            pass
        assert checkpoint_context.in_preemption_save_context()
        assert load_context.get_load_options() == hotscope.get_load_options() == "outer"


def test_signatures_and_error_wording_stay_tensorflows(integration):
    def parameters():
        return {
            name: list(inspect.signature(value).parameters)
            for module in MODULES
            for name, value in vars(module).items()
            if inspect.isroutine(value)
        }

    before = parameters()
    integration.install()
    assert parameters() == before
    assert save_context.in_save_context is hotscope.in_save_context
    with pytest.raises(ValueError, match=r"^Not in a SaveContext\.$"):
        save_context.get_save_options()
    with pytest.raises(ValueError, match=r"^Already in a SaveContext\.$"):
        with hotscope.save_context(None), save_context.save_context(None):
            pass


@pytest.mark.parametrize("policy", hotscope.VariablePolicy)
def test_each_library_understands_the_others_options(tf, installed, policy):
    expected = policy is not hotscope.VariablePolicy.EXPAND_DISTRIBUTED_VARIABLES
    for kind in (tf.saved_model.SaveOptions, hotscope.SaveOptions):
        options = kind(experimental_variable_policy=policy.value)
        with hotscope.save_context(options):
            assert hotscope.get_save_options() is options
            assert hotscope.is_saving_non_distributed() is expected
            assert values_util.is_saving_non_distributed() is expected


def test_uninstall_undoes_any_number_of_installs(tf, integration):
    before, copy = attributes(), tf.__internal__.load_context
    integration.install()
    integration.install()
    assert tf.__internal__.load_context is load_context.load_context is not copy
    assert tf.compat.v2.__internal__.load_context is load_context.load_context
    integration.uninstall()
    assert attributes() == before
    assert tf.__internal__.load_context is tf.compat.v2.__internal__.load_context is copy


@each_context
def test_switching_inside_an_open_context_changes_nothing(integration, module, name, args):
    for switch in (integration.install, integration.uninstall):
        before = attributes()
        with getattr(module, name)(*args), pytest.raises(RuntimeError, match=f"{name} is open"):
            switch()
        assert attributes() == before
        switch()


def test_installing_during_another_threads_save_is_refused(integration):
    with save_context.save_context(None), pytest.raises(RuntimeError, match="is open"):
        on_new_thread(integration.install)


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("_load_context", None), ("_load_context", object()), ("load_context", contextlib.closing)],
    ids=["missing", "other methods", "other signature"],
)
def test_unknown_internals_change_nothing(integration, monkeypatch, name, replacement):
    monkeypatch.delattr(load_context, name)
    if replacement is not None:
        monkeypatch.setattr(load_context, name, replacement, raising=False)
    before = attributes()
    with pytest.raises(RuntimeError, match=rf"TensorFlow 2\..*load_context\.{name} "):
        integration.install()
    assert attributes() == before
