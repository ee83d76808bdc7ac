"""Export a model with a sharded and a mirrored variable, on hotscope's save context."""

import tempfile

import tensorflow as tf
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import hotscope
import hotscope.integrations.tensorflow


class Model(tf.Module):
    def __init__(self, strategy):
        self.table = ShardedVariable([tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])])
        with strategy.scope():
            self.scale = tf.Variable(10.0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def __call__(self, ids):
        saving, parts = hotscope.in_save_context(), len(self.table.variables)
        print(f"traced: in_save_context()={saving}, the table has {parts} variable(s)")
        return tf.nn.embedding_lookup(self.table, ids) * self.scale


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    hotscope.integrations.tensorflow.install()
    print(f"TensorFlow {tf.__version__} on hotscope's {hotscope.backend} core")

    model = Model(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    ids = tf.constant([0, 1, 2, 3])
    print("live:  ", model(ids).numpy().tolist())
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder)
        print("loaded:", tf.saved_model.load(folder)(ids).numpy().tolist())


if __name__ == "__main__":
    main()
