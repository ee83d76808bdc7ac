"""Whole TensorFlow loops under `install(fast_calls=True)`, beside the same loops on stock."""

import contextlib
import itertools
import time

from harness import Measurement, Target, optional

from hotscope.integrations.tensorflow import _fast_calls

tf, keras = optional("tensorflow"), optional("tf_keras")

SMALL, LARGER, LARGE = (16, 32, 10), (784, 128, 10), (784, 1024, 1024, 10)


@contextlib.contextmanager
def fast_calls():
    """Only this part of `install`, whose search for open saves takes longer than a sample."""
    with contextlib.ExitStack() as stack:
        for patch in _fast_calls.plan():
            patch.apply()
            stack.callback(patch.revert)
        yield


def compared(name, loop, steps, at_most=None, headline=None):
    """`loop(n)` takes n steps. Both sides run the same traces, in one process."""

    def sample(context):
        with context():
            loop(3)
            start = time.perf_counter_ns()
            loop(steps)
            return (time.perf_counter_ns() - start) / steps

    ours = Measurement(f"`fast_calls`: {name}", lambda: sample(fast_calls))
    stock = Measurement("stock TensorFlow", lambda: sample(contextlib.nullcontext))
    return Target(ours, stock, at_most=at_most, max_rounds=31, headline=headline)


def network(widths):
    hidden = [keras.layers.Dense(width, "relu") for width in widths[1:-1]]
    return keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])


def batches(widths, size=32):
    labels = tf.random.uniform([size], maxval=widths[-1], dtype=tf.int32)
    return tf.data.Dataset.from_tensors((tf.random.normal([size, widths[0]]), labels)).repeat()


def serving():
    model = network((20, 32, 1))
    serve = tf.function(lambda features: model(tf.stack(list(features.values()), axis=1)))
    requests = [{f"feature{i}": tf.random.normal([8]) for i in range(20)} for _ in range(8)]

    def loop(steps):
        for request in itertools.islice(itertools.cycle(requests), steps):
            serve(request).numpy()

    return loop


def custom_training(widths, size=32):
    model, optimizer = network(widths), keras.optimizers.SGD(0.01, jit_compile=False)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    data = iter(batches(widths, size))

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x))
        optimizer.minimize(loss, model.trainable_variables, tape)
        return loss

    def loop(steps):
        for x, y in itertools.islice(data, steps):
            float(step(x, y))

    return loop


def fitting(widths):
    # With the autotuner, a short `fit` takes 150 or 310 ms and little between, whatever its steps.
    options = tf.data.Options()
    options.autotune.enabled = False
    model, data = network(widths), batches(widths).with_options(options)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda steps: model.fit(data, steps_per_epoch=steps, verbose=0)


def calling(function, arguments):
    def loop(steps):
        for argument in itertools.islice(arguments, steps):
            function(argument)

    return loop


def other_calls():
    """The cheapest functions, so that what is added to a call that has no route shows most."""
    x = tf.ones(8)
    for name, argument in {
        "a NumPy array": x.numpy(),
        "a ragged tensor": tf.ragged.constant([[1.0], [2.0, 3.0]]),
        "a tensor and a model": (x, network(SMALL)),
    }.items():
        loop = calling(tf.function(lambda unused: x + 1), itertools.repeat(argument))
        yield compared(f"a call on TensorFlow's path, with {name}", loop, 100, at_most=1.1)
    any_length = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec([None])])
    loop = calling(any_length, itertools.cycle([tf.ones(n) for n in range(2000)]))
    yield compared("a call whose shape is new each time", loop, 100, at_most=1.1)


def targets():
    if not (tf and keras):
        return
    yield compared(
        "serving a dict of 20 features", serving(), 50, 0.75, "TensorFlow: serving a tiny model"
    )
    yield compared(
        "a custom training loop, 16-32-10",
        custom_training(SMALL),
        50,
        0.8,
        "TensorFlow: training a tiny model",
    )
    yield compared("tf_keras' `fit`, 16-32-10", fitting(SMALL), 300, at_most=0.85)
    yield compared("a custom training loop, 784-128-10", custom_training(LARGER), 50)
    yield compared(
        "the same, 784-1024-1024-10, batch 256",
        custom_training(LARGE, 256),
        5,
        headline="TensorFlow: training 2 million weights",
    )
    yield from other_calls()
