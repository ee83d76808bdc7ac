import functools
import logging

import pytest
from support import unique_name

import hotscope
from hotscope import specialize


@pytest.fixture
def scale(caplog):
    yield hotscope.Var(unique_name(), 1.0)
    warnings = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    assert [message for message in warnings if "AutoGraph" in message] == []


def under_each(scale, function, *args, **kwargs):
    return [scale.scope(v)(function)(*args, **kwargs).numpy().tolist() for v in (2.0, 3.0, 2.0)]


def test_specialize_follows_the_context_where_tf_function_goes_stale(tf, scale):
    def forward(x, repeats=1, *, bias=0.0):
        if x < 0:  # autograph must still convert this
            x = -x
        for _ in range(repeats):
            x *= scale.get()
        return x + bias

    x, fast = tf.constant(-1.0), specialize(tf.function)(forward)
    assert under_each(scale, tf.function(forward), x) == [2, 2, 2]
    assert under_each(scale, fast, x) == [2, 3, 2]
    assert under_each(scale, fast, repeats=2, x=x, bias=tf.constant(1.0)) == [5, 10, 5]
    assert fast.cache_info() == (2, 4, 128, 2)


def test_methods_that_create_variables_for_each_instance(tf, scale):
    class Layer(tf.Module):
        def __init__(self, start):
            self.start, self.weight = start, None

        @specialize(functools.partial(tf.function, input_signature=[tf.TensorSpec([])]))
        def forward(self, x):
            if self.weight is None:
                self.weight = tf.Variable(self.start)
            return x * self.weight * scale.get()

    assert under_each(scale, Layer(1.0).forward, 1.0) == [2, 3, 2]
    assert under_each(scale, Layer(10.0).forward, 1.0) == [20, 30, 20]


def test_nesting_and_gradients(tf, scale):
    inner = specialize(tf.function)(lambda x: x * x * scale.get())

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = inner(x)
        return tape.gradient(y, x)

    for function in (gradient, specialize(tf.function)(gradient)):
        assert under_each(scale, function, tf.constant(1.0)) == [4, 6, 4]
    mapped = under_each(scale, tf.vectorized_map, inner, tf.constant([1.0, 2.0]))
    assert mapped == [[2, 8], [3, 12], [2, 8]]


def test_only_a_later_shape_reads_the_variable(tf, scale):
    @specialize(tf.function)
    def fast(x):
        return x * scale.get() if x.shape.rank else x

    assert under_each(scale, fast, tf.ones(())) == [1, 1, 1]
    assert under_each(scale, fast, tf.ones(1)) == [[2], [3], [2]]


def test_scopes_and_caches_work_inside_a_converted_function(tf, scale):
    doubled = hotscope.trace_cache(lambda: scale.get() * 2)

    @specialize(tf.function)
    def fast():
        with scale.scope(doubled()):
            return tf.constant(hotscope.snapshot().run(scale.get))

    assert under_each(scale, fast) == [4, 6, 4]


def test_a_concrete_function_follows_the_context(tf, scale):
    @specialize(tf.function)
    def fast():
        return tf.constant(scale.get())

    assert under_each(scale, lambda: fast.get_concrete_function()()) == [2, 3, 2]


def test_it_is_exported_by_calling_it_from_a_tf_function(tf, scale, tmp_path):
    @specialize(tf.function)
    def fast(x):
        return x * scale.get()

    class Model(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([])])
        def call(self, x):
            return fast(x)

    assert under_each(scale, fast, tf.ones(())) == [2, 3, 2]
    with scale.scope(3.0):
        tf.saved_model.save(Model(), str(tmp_path))
    assert tf.saved_model.load(str(tmp_path)).call(2.0) == 6


def test_reads_on_replica_threads_count(tf, installed, scale):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    @specialize(tf.function)
    def fast():
        return strategy.reduce("sum", strategy.run(lambda: tf.constant(scale.get())), None)

    assert under_each(scale, fast) == [4, 6, 4]


def test_jax_and_tensorflow_nest_in_each_other(tf, scale):
    jax = pytest.importorskip("jax")
    constant = specialize(jax.jit)(lambda: jax.numpy.asarray(scale.get()))
    outer = specialize(tf.function)(lambda: tf.constant(float(constant())))
    assert under_each(scale, outer) == [2, 3, 2]
    outermost = specialize(jax.jit)(jax.ensure_compile_time_eval()(lambda: outer().numpy()))
    assert [float(scale.scope(value)(outermost)()) for value in (2.0, 3.0)] == [2, 3]
