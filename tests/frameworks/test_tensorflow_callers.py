"""Each kind of code in TensorFlow that asks for a context, running on hotscope's."""

import contextlib
import threading

import numpy as np
import pytest
from tensorflow.python.checkpoint import checkpoint_context
from tensorflow.python.distribute import values_util
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.distribute.tpu_replicated_variable import TPUReplicatedVariable
from tensorflow.python.eager.polymorphic_function.function_context import make_function_context

import hotscope

pytestmark = pytest.mark.usefixtures("installed")

POLICIES = [None, "save_variable_devices", "expand_distributed_variables"]


@pytest.fixture
def saving(tf):
    def scope(policy=None):
        return hotscope.save_context(
            tf.saved_model.SaveOptions(experimental_variable_policy=policy)
        )

    return scope


def test_a_sharded_variable_is_one_variable_in_a_save(tf, saving):
    shards = [tf.Variable([1]), tf.Variable([2])]
    sharded = ShardedVariable(shards)
    with saving():
        assert [variable.shape for variable in sharded.variables] == [[2]]
    assert [id(variable) for variable in sharded.variables] == [id(shard) for shard in shards]


def test_a_tpu_replicated_variable_is_its_first_copy_in_a_save(tf, saving):
    copies = [tf.Variable([1.0]), tf.Variable([1.0])]
    replicated = TPUReplicatedVariable(copies)
    with tf.Graph().as_default():
        with saving():
            assert [id(variable) for variable in replicated.variables] == [id(copies[0])]
            assert replicated.handle is copies[0].handle
        assert len(replicated.variables) == 2
        with pytest.raises(NotImplementedError, match="outside tpu context or save context"):
            _ = replicated.handle


@pytest.mark.parametrize("policy", POLICIES)
def test_the_policy_is_in_a_functions_key_and_decides_how_to_save(tf, saving, policy):
    traces = []
    function = tf.function(lambda: traces.append(values_util.is_saving_non_distributed()))
    for scope in [contextlib.nullcontext(), saving(policy)] * 2:
        with scope:
            function()
    assert traces == [False, policy != "expand_distributed_variables"]
    assert make_function_context().context.variable_policy is None
    with saving(policy):
        assert make_function_context().context.variable_policy.value == policy


def test_a_function_is_marked_unsaveable_only_outside_a_save(tf, saving):
    function = tf.function(values_util.mark_as_unsaveable)
    assert not function.get_concrete_function().graph.saveable
    with saving():
        assert function.get_concrete_function().graph.saveable


@pytest.mark.parametrize(
    ("policy", "device"), [(None, "CPU:0"), ("save_variable_devices", "CPU:1")]
)
def test_the_device_that_a_restore_uses_follows_the_policy(tf, tmp_path, policy, device):
    model = tf.Module()
    with tf.device("CPU:1"):
        model.v = tf.Variable(7.0)
    options = tf.saved_model.SaveOptions(experimental_variable_policy=policy)
    tf.saved_model.save(model, str(tmp_path), options=options)
    load_options = tf.saved_model.LoadOptions(experimental_variable_policy=policy)
    restored = tf.saved_model.load(str(tmp_path), options=load_options).v
    assert (restored.numpy(), restored.device[-5:]) == (7, device)


def test_an_async_checkpoint_is_synchronous_until_the_outer_preemption_context_ends(
    tf, tmp_path, monkeypatch
):
    writers, write = [], tf.train.Checkpoint._write

    def spy(self, *args, **kwargs):
        writers.append((threading.current_thread(), hotscope.in_async_metrics_context()))
        return write(self, *args, **kwargs)

    monkeypatch.setattr(tf.train.Checkpoint, "_write", spy)
    checkpoint = tf.train.Checkpoint(v=tf.Variable(7.0))
    options = tf.train.CheckpointOptions(enable_async=True)
    with hotscope.preemption_save_context():
        with checkpoint_context.preemption_save_context():
            pass
        path = checkpoint.write(str(tmp_path / "preempted"), options)
        assert writers == [(threading.current_thread(), False)]
        assert tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE") == 7
    checkpoint.write(str(tmp_path / "ordinary"), options)
    checkpoint.sync()
    assert writers[-1][0] is not threading.current_thread()
    assert writers[-1][1] is True


def test_keras_3_exports_inside_the_save_context(tf, tmp_path):
    import keras

    class ScaledInTraining(keras.layers.Layer):
        def call(self, x):
            return x if hotscope.in_save_context() else x * 2

    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1), ScaledInTraining()])
    x = np.ones([1, 2], "float32")
    live = model(x).numpy()
    model.export(str(tmp_path))
    assert tf.saved_model.load(str(tmp_path)).serve(x).numpy() * 2 == pytest.approx(live)
    assert not hotscope.in_save_context()
