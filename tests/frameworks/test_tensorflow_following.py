"""`tf.function`'s own caches, under `specialize` and `follow`. docs/tensorflow.md has the table."""

import functools
import random
import threading

import pytest
from support import ROOT, changes, run_python, seeds, unique_name
from support.states import LEVEL, get_level, using_level

import hotscope
from hotscope import specialize
from hotscope._compilers.following.tensorflow import follower
from hotscope.integrations.tensorflow import follow


@pytest.fixture
def scales(integration):
    """Two variables. Nothing can stop following them, so the test does that by force."""
    yield hotscope.Var(unique_name(), 1.0), hotscope.Var(unique_name(), 1.0)
    follower.followed.clear()
    follower.keys.__init__()


@pytest.fixture
def scale(scales):
    return scales[0]


def same(function):
    return function


def gradient(tf, function):
    def slope_times(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return x * tape.gradient(y, x)

    return slope_times


def constructs(tf):
    def inner(function):
        return tf.function(function, autograph=False)

    def loop(function):
        return lambda x: tf.while_loop(
            lambda i, _: i < 1, lambda i, y: (i + 1, function(y)), (0, x)
        )[1]

    def of_inner(wrap):
        return lambda function: wrap(inner(function))

    return {
        "function": (inner, same),
        "cond": (of_inner(lambda f: lambda x: tf.cond(x == x, lambda: f(x), lambda: -x)), same),
        "while_loop": (of_inner(loop), same),
        "map_fn": (of_inner(lambda f: lambda x: tf.map_fn(f, x[None])[0]), same),
        "gradient": (lambda f: gradient(tf, inner(f)), lambda f: lambda x: x * (f(1.0) - f(0.0))),
        "vectorized_map": (of_inner(lambda f: lambda x: tf.vectorized_map(f, x[None])[0]), same),
        "jit_compile": (lambda f: tf.function(f, jit_compile=True), same),
    }


NAMES = ["function", "cond", "while_loop", "map_fn", "gradient", "vectorized_map", "jit_compile"]


def under_each(scale, function):
    return [float(changes.by_scope(scale, value, function)) for value in (1.0, 3.0, 1.0)]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_specialize_sees_behind_an_inner_function(tf, scale, other, name, is_warm):
    inner, one = constructs(tf)[name][0](lambda x: x * scale.get()), tf.ones(())
    fast = specialize(tf.function)(lambda x: scale.scope(1.0)(inner)(x) + 10 * inner(x))
    if is_warm:
        tf.function(inner)(one)
    assert under_each(scale, other.scope(object())(lambda: fast(one))) == [11, 31, 11]
    assert under_each(scale, lambda: fast(one)) == [11, 31, 11]
    assert fast.cache_info().misses == 2


@pytest.mark.parametrize("is_followed", [False, True])
def test_an_inner_function_on_replica_threads_follows(tf, installed, scale, is_followed):
    follow(*[scale] * is_followed)
    compiler = tf.function if is_followed else specialize(tf.function)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    inner = tf.function(lambda: tf.constant(scale.get()))
    fast = compiler(lambda: strategy.reduce("sum", strategy.run(lambda: inner()), None))
    assert under_each(scale, fast) == [2, 6, 2]


def test_a_first_call_that_traces_twice_is_one_miss_and_a_new_shape_another(tf, scale):
    weights = []

    @specialize(tf.function)
    def fast(x):
        weights.append(weights[0] if weights else tf.Variable(2.0))
        return x * weights[0]

    fast(tf.ones(())), fast(tf.ones(()))
    assert (len(weights), fast.cache_info()[:2]) == (2, (1, 1))
    fast(tf.ones(2))
    assert fast.cache_info()[:2] == (1, 2) and "new shapes" in fast.explain()


@pytest.mark.parametrize("name", NAMES)
def test_a_bare_construct_follows(tf, scale, name):
    follow(scale)
    bare = tf.function(constructs(tf)[name][0](lambda x: x * scale.get()))
    assert under_each(scale, lambda: bare(tf.ones(()))) == [1, 3, 1]


def test_a_bare_function_follows_every_way_of_changing_and_going_back_does_not_retrace(tf, scale):
    follow(scale), follow(scale)
    traces = []
    bare = tf.function(lambda: traces.append(scale.get()) or tf.constant(scale.get()))
    for way in changes.WAYS:
        for value in (1.0, 3.0):
            assert (way(scale, value, bare), bare()) == (value, 1)
    assert traces == [1, 3]


def test_following_outlasts_install_and_uninstall(tf, integration, scale):
    follow(scale)
    bare = tf.function(lambda: tf.constant(scale.get()))
    integration.install(), integration.uninstall()
    assert under_each(scale, bare) == [1, 3, 1]


def test_specialize_and_record_see_behind_a_warm_function_after_uninstall(tf, integration, scale):
    inner = tf.function(lambda: tf.constant(scale.get()))
    fast = specialize(tf.function)(lambda: inner())
    inner(), integration.install(), integration.uninstall()
    assert under_each(scale, fast) == [1, 3, 1]
    with hotscope.record() as reads:
        inner()
    assert scale in reads.variables


@pytest.mark.parametrize("how", ["specialize", "depends_on", "follow"])
def test_a_custom_gradient_follows(tf, scale, how):
    scaled = tf.function(lambda dy: dy * scale.get())
    inner = tf.function(tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: scaled(dy))))
    scaled(tf.ones(())), follow(*[scale] * (how == "follow"))
    specialized = specialize(tf.function, depends_on=[scale] * (how == "depends_on"))
    slope = gradient(tf, (tf.function if how == "follow" else specialized)(lambda x: inner(x)))
    assert under_each(scale, lambda: slope(tf.ones(()))) == [1, 3, 1]
    assert (scale in follower.followed) == (how != "depends_on")


def test_a_custom_gradient_is_still_given_its_variables(tf, scale):
    weight = tf.Variable(1.0)

    @tf.custom_gradient
    def layer(x):
        return x * weight, lambda dy, variables: (dy, [dy * scale.get()])

    def slope():
        with tf.GradientTape() as tape:
            y = fast(tf.ones(()))
        return tape.gradient(y, weight)

    fast = specialize(tf.function)(lambda x: layer(x))
    assert under_each(scale, slope) == [1, 3, 1]


@pytest.mark.parametrize("owner", ["thread", "context"])
@pytest.mark.parametrize("is_lifted", [False, True])
def test_a_bare_function_around_a_specialized_one_follows_it(tf, scales, is_lifted, owner):
    scale = hotscope.Var(unique_name(), 1.0, owner=owner)
    layer = specialize(tf.function)(lambda: tf.constant(scale.get()))
    assert under_each(scale, layer) == [1, 3, 1] and scale not in follower.followed

    @tf.function
    def step():
        with tf.init_scope() if is_lifted else tf.name_scope("step"):
            return layer()

    assert under_each(scale, step) == [1, 3, 1]


def test_an_external_that_escapes_is_refused_until_the_outer_function_is_specialized(tf):
    layer = specialize(tf.function)(lambda: tf.constant(LEVEL.get()))
    with using_level(2):
        with pytest.raises(RuntimeError, match=f"{LEVEL.name}.*specialize on the outer function"):
            tf.function(lambda: layer())()
        assert specialize(tf.function)(lambda: layer())() == 2


def test_a_getter_that_escapes_is_refused_until_the_outer_function_is_specialized(tf):
    state = {"scale": 1.0}
    get = hotscope.tracked(state.get)
    layer = specialize(tf.function)(lambda: tf.constant(get("scale")))
    with pytest.raises(RuntimeError, match="specialize on the outer function"):
        tf.function(lambda: layer())()
    step = specialize(tf.function)(lambda: layer())
    assert [state.update(scale=value) or step() for value in (1.0, 3.0, 1.0)] == [1, 3, 1]


@pytest.mark.parametrize("is_getter", [False, True])
def test_a_gradient_that_reads_no_variable_is_refused_until_the_variant_has_that(tf, is_getter):
    read, one = hotscope.tracked(get_level) if is_getter else LEVEL.get, tf.ones(())
    layer = tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: dy * read()))
    slope = gradient(tf, specialize(tf.function)(lambda x: layer(x)))
    with pytest.raises(RuntimeError, match=r"depends_on.*function that takes the derivative"):
        slope(one)
    cured = [specialize(tf.function)(slope)]
    if not is_getter:
        cured.append(gradient(tf, specialize(tf.function, depends_on=[LEVEL])(lambda x: layer(x))))
    for slope in cured:
        assert [using_level(level)(slope)(one) for level in (1, 3, 1)] == [1, 3, 1]


def test_a_miss_that_calls_a_warm_function_depends_on_the_followed_variables(tf, scale):
    follow(scale)
    bare = tf.function(lambda: tf.constant(scale.get()))
    under_each(scale, bare)
    assert under_each(scale, hotscope.trace_cache(lambda: bare())) == [1, 3, 1]


def test_a_default_that_changes_during_another_threads_trace_is_not_filed_under_the_old(tf, scale):
    follow(scale)
    began, changed = threading.Event(), threading.Event()
    bare = tf.function(lambda: began.set() or (changed.wait(60) and scale.get()), autograph=False)
    thread = threading.Thread(target=bare)
    thread.start()
    assert began.wait(60)
    changes.by_default_from_another_thread(scale, 3.0, lambda: (changed.set(), thread.join()))
    assert [bare(), *under_each(scale, bare)] == [1, 1, 3, 1]


@pytest.mark.parametrize("kind", ["py_function", "numpy_function"])
def test_a_callback_has_the_variants_values_and_the_followed_ones_or_is_refused(tf, scale, kind):
    def forward():
        return getattr(tf, kind)(lambda: float(scale.get()), [], tf.float64)

    with pytest.raises(tf.errors.OpError, match=f"{scale.name}.*depends_on"):
        specialize(tf.function)(forward)()
    assert under_each(scale, specialize(tf.function, depends_on=[scale])(forward)) == [1, 3, 1]
    follow(scale)
    assert tf.function(lambda: scale.scope(5.0)(forward)(), autograph=False)() == 5
    assert under_each(scale, tf.function(forward)) == [1, 3, 1]


def test_an_unhashable_value_is_named_and_changes_neither_library(tf, scale):
    follow(scale)
    bare = tf.function(lambda: tf.constant(scale.get()))
    with scale.scope(2.0):
        for misuse in (lambda x: scale.scope(x).__enter__(), scale.set, scale.set_default):
            with pytest.raises(TypeError, match=scale.name):
                misuse([])
            assert (bare(), bare.experimental_get_tracing_count()) == (2, 1)


def test_a_key_function_allows_an_unhashable_value(tf, scales):
    sizes = hotscope.Var(unique_name(), [1], key=tuple)
    follow(sizes)
    bare = tf.function(lambda: tf.constant(sum(sizes.get())))
    assert [changes.by_scope(sizes, value, bare) for value in ([2], [2, 3], [2])] == [2, 5, 2]
    assert bare.experimental_get_tracing_count() == 2


def test_a_saved_model_holds_the_values_in_force_at_the_export(tf, scale, tmp_path):
    follow(scale)
    module = tf.Module()
    module.call = tf.function(lambda x: x * scale.get())
    under_each(scale, lambda: module.call(tf.ones(())))
    for value in (3.0, 5.0):
        changes.by_scope(scale, value, lambda: tf.saved_model.save(module, str(tmp_path)))
        loaded = tf.saved_model.load(str(tmp_path))
        assert under_each(scale, lambda loaded=loaded: loaded.call(tf.ones(()))) == [value] * 3


def test_what_is_already_traced_stays_as_it_was_as_with_a_global(tf, scale):
    follow(scale)
    plain = {}
    bare = tf.function(lambda x: x * scale.get() + 10 * plain["scale"])
    for make in (
        lambda: tf.data.Dataset.from_tensors(1.0).map(bare).get_single_element,
        lambda: functools.partial(bare.get_concrete_function(tf.ones(())), tf.ones(())),
    ):
        plain["scale"] = 1.0
        made, plain["scale"] = make(), 3.0
        with scale.scope(3.0):
            assert (made(), make()()) == (11, 33)


def test_a_dataset_that_maps_a_specialized_function_follows_once_it_is_built_again(tf, scale):
    def build():
        return tf.data.Dataset.from_tensors(1.0).map(fast)

    fast = specialize(tf.function)(lambda x: x * scale.get())
    assert under_each(scale, build().get_single_element) == [1, 1, 1]
    assert under_each(scale, lambda: build().get_single_element()) == [1, 3, 1]


def test_a_python_callback_can_capture_its_values_while_tracing(tf, scale):
    follow(scale)
    bare = tf.function(
        lambda: tf.py_function(hotscope.propagate(scale.get, only=[scale]), [], tf.float32)
    )
    assert under_each(scale, bare) == [1, 3, 1]


def test_a_tensorflow_that_keys_its_functions_otherwise_is_refused(tf, scale, monkeypatch):
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    monkeypatch.setattr(follower, "is_connected", False)
    monkeypatch.delattr(tracing_compilation, "function_context")
    with pytest.raises(RuntimeError, match=r"no longer uses.*Nothing was changed"):
        follow(scale)
    scale.scope([])(lambda: None)()


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.parametrize("mode", ["specialize", "follow"])
def test_a_random_program_gives_what_it_does_uncompiled(tf, installed, scales, mode, seed):
    randomly = random.Random(seed)
    transforms = [constructs(tf)[name] for name in NAMES[:5]]
    program, plain = changes.random_program(randomly, scales, transforms, size=3)
    if mode == "follow":
        follow(*scales)
    compiler = same if mode == "follow" else specialize
    compiled = compiler(lambda f: tf.function(f, autograph=False))(program)
    changes.assert_follows(randomly, scales, compiled, plain, tf.ones(()), rounds=5)


@pytest.mark.parametrize("back_end", ["jax", "tensorflow"])
@pytest.mark.slow
def test_keras_predict_evaluate_and_fit_follow(back_end, tmp_path):
    pytest.importorskip(back_end)
    code = f"""
        import keras, numpy as np, hotscope
        from hotscope.integrations.{back_end} import follow
        from support import changes

        scale = hotscope.Var("scale", 1.0)
        follow(scale)

        class Scaled(keras.Layer):
            def call(self, x):
                return x * scale.get()

        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((1,)), dense, Scaled()])
        model.compile(keras.optimizers.SGD(0.0), "mae")
        x, y = np.ones((2, 1), "float32"), np.zeros((2, 1), "float32")

        def results():
            losses = model.evaluate(x, y, verbose=0), *model.fit(x, y, verbose=0).history["loss"]
            return model.predict(x, verbose=0)[0, 0], *losses

        for way in changes.WAYS:
            for value in (1.0, 3.0):
                assert way(scale, value, results) == (value,) * 3, way
        print("followed")
    """
    env = {
        "KERAS_BACKEND": back_end,
        "KERAS_HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT / "tests"),
    }
    assert run_python(code, env=env).stdout == "followed\n"
