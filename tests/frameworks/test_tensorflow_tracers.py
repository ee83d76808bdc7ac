"""`trace_cache` and `record()` around TensorFlow's traces, and versions that were not tested."""

import pytest
from support import run_python, unique_name

import hotscope
from hotscope import trace_cache


def test_a_table_that_is_first_made_under_a_trace_serves_other_traces_and_eager_code(tf):
    table = trace_cache(lambda n: {"table": tf.range(n) * 2})
    for _ in range(2):
        assert tf.function(lambda: table(3)["table"] + 0)().numpy().tolist() == [0, 2, 4]
    assert table(3)["table"].numpy().tolist() == [0, 2, 4] and table(3) is table(3)


def test_variables_eager_tensors_and_functions_are_cached_under_a_trace(tf):
    @trace_cache
    def build():
        with tf.init_scope():
            constant = tf.ones(())
        function = tf.function(lambda x: x * constant)
        concrete = function.get_concrete_function(tf.TensorSpec(()))
        return tf.Variable(2.0), constant, function, concrete, concrete.graph

    assert tf.function(lambda: build()[2](build()[0]))() == 2
    assert build.cache_info().misses == 1


def test_a_concrete_function_that_captured_a_symbolic_tensor_is_not_cached(tf):
    @trace_cache
    def build():
        symbolic = tf.random.uniform(())
        return tf.function(lambda: symbolic + 1).get_concrete_function()

    tf.function(lambda: build()())()
    assert build.cache_info().currsize == 0


def test_a_record_sees_behind_a_warm_function_and_an_inner_one(tf):
    scale = hotscope.Var(unique_name(), 1.0)
    inner = tf.function(lambda: tf.constant(scale.get()))
    inner(), tf.function(lambda: inner())()
    with scale.scope(3.0), hotscope.record() as warm:
        assert inner() == 3
    assert scale in warm.variables
    with scale.scope(3.0), hotscope.record() as reads:
        assert tf.function(lambda: inner())() == 3
    assert scale in reads.variables


@pytest.mark.slow
def test_a_version_that_is_too_old_or_untested_is_refused_or_tried_without_starting_the_runtime():
    run_python("""
        import pytest, tensorflow as tf, hotscope
        from hotscope._compilers.following import tensorflow as following
        from hotscope.integrations.tensorflow import follow, install

        v = hotscope.Var("v", 1.0)
        assert tf.__version__ in following.internals.TESTED
        tf.__version__ = "2.15.1"
        for use in install, lambda: follow(v), lambda: hotscope.specialize(tf.function)(abs):
            with pytest.raises(RuntimeError, match="needs TensorFlow 2.16.0 or newer"):
                use()

        tf.__version__ = "99.0"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(following, "_with_keys", lambda keys, original: original)
            with pytest.raises(RuntimeError, match="does not follow a read.*Nothing was changed"):
                follow(v)
        follow(v), install()
        tf.config.threading.set_intra_op_parallelism_threads(1)  # refused once it has started
        function = tf.function(lambda: tf.constant(v.get()), autograph=False)
        assert (function(), v.scope(2.0)(lambda: function())()) == (1, 2)
    """)
