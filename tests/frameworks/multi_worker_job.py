"""One of two workers under MultiWorkerMirroredStrategy. Arguments: the job's name and a folder."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import hotscope.integrations.tensorflow
from hotscope.distributed import atomic_write, current_worker
from hotscope.preemption import PreemptionGuard, tensorflow_agreement

tf.config.threading.set_intra_op_parallelism_threads(1)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
hotscope.integrations.tensorflow.install()
job, folder = sys.argv[1], Path(sys.argv[2])
worker = current_worker()


def custom_loop(preempt_at=None):
    with strategy.scope():
        weights = tf.Variable(tf.ones([4]), aggregation=tf.VariableAggregation.MEAN)
        done = tf.Variable(0, synchronization=tf.VariableSynchronization.ON_WRITE)
    checkpoint, path = tf.train.Checkpoint(weights=weights, done=done), folder / "checkpoint"

    @tf.function
    def train(x):
        strategy.run(lambda: weights.assign_sub(0.01 * (weights * x - 1) * x))

    def save(step):
        done.assign(step + 1)
        with atomic_write(path, strategy) as staging:
            checkpoint.write(str(staging / "state"))

    if path.exists():
        checkpoint.read(str(path / "state")).assert_consumed()
    print("from", done.numpy())
    with PreemptionGuard(save, agree=tensorflow_agreement(strategy)) as guard:
        for step in range(done.numpy(), 200):
            if (worker.rank, step) == (1, preempt_at):
                os.kill(os.getpid(), signal.SIGTERM)
            train(tf.constant(np.random.default_rng([step, worker.rank]).random(4, "float32")))
            time.sleep(0.01)  # so that the workers synchronize before the last step
            guard.step(step)
    print("weights", weights.numpy().tobytes().hex())


def keras_fit():
    class Interrupt(tf.keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            epochs.append(epoch)
            if epochs == [0, 1, 2]:
                raise InterruptedError

    def fit():
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[2])])
            model.compile("sgd", "mse")
        callbacks = [
            tf.keras.callbacks.ModelCheckpoint(
                folder / "saved" / "{epoch}.h5", save_weights_only=True
            ),
            tf.keras.callbacks.BackupAndRestore(str(folder / "backup")),
            Interrupt(),
        ]
        model.fit(
            np.ones([8, 2]), np.ones(8), batch_size=4, epochs=4, callbacks=callbacks, verbose=0
        )

    epochs = []
    try:
        fit()
    except InterruptedError:
        fit()
    patched = sys.modules["tf_keras.src.distribute.distributed_file_utils"].write_filepath
    print("epochs", *epochs, patched.__module__.partition(".")[0])


{"whole": custom_loop, "preempted": lambda: custom_loop(preempt_at=20), "keras": keras_fit}[job]()
