"""A sharded variable that is read inside `strategy.run`, exported with and without hotscope."""

import tempfile

import tensorflow as tf
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import hotscope.integrations.tensorflow

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


class Model(tf.Module):
    def __init__(self):
        self.table = ShardedVariable([tf.Variable([1.0]), tf.Variable([2.0])])

    @tf.function(input_signature=[])
    def __call__(self):
        per_replica = strategy.run(lambda: 3 * tf.reduce_sum(self.table))
        return strategy.experimental_local_results(per_replica)[0]


def exported():
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(Model(), folder)
        return tf.saved_model.load(folder)


print("live:    ", Model()().numpy())
print("stock:   ", exported()().numpy())
hotscope.integrations.tensorflow.install()
print("hotscope:", exported()().numpy())
