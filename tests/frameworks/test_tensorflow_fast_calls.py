"""`install(fast_calls=True)`, against stock TensorFlow."""

import collections
import dataclasses
import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import Value, unique_name

import hotscope
from hotscope._compilers.following.tensorflow import follower
from hotscope._keys import signatures

Pair = collections.namedtuple("Pair", "left right")

KINDS = [
    "keywords",
    "variadic",
    "mutable_default",
    "aliases",
    "captures",
    "input_signature",
    "reduce_retracing",
    "method",
    "creates_variables",
    "jit_compile",
    "restored",
    "fails",
]


@pytest.fixture
def fast(integration):
    integration.install(fast_calls=True)


@pytest.fixture
def followed(integration):
    """Nothing can stop following a variable, so the test does that by force."""
    variable = hotscope.Var(unique_name(), 1.0)
    integration.follow(variable)
    yield variable
    follower.followed.clear()
    follower.keys.__init__()


@pytest.fixture
def lookups(tf, monkeypatch):
    """Gains an item whenever TensorFlow looks for a trace by its type."""
    from tensorflow.core.function.polymorphism.function_cache import FunctionCache

    found, stock = [], FunctionCache.lookup
    monkeypatch.setattr(FunctionCache, "lookup", lambda *args: found.append(1) or stock(*args))
    return found


@pytest.fixture
def is_routed(lookups):
    def is_routed(call):
        """Whether, once warm, `call` skips TensorFlow's lookup."""
        for _ in range(3):
            lookups.clear()
            call()
        return not lookups

    return is_routed


def routes_of(function):
    tables = function._function_cache._dispatch_dict.values()
    return [table._hotscope_routes for table in tables if hasattr(table, "_hotscope_routes")]


@pytest.fixture(scope="module")
def strategy(tf):
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[pytest.mark.thorough] * (i > 0)) for i in range(8)]
)
@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_give_the_results_gradients_errors_and_traces_of_stock(
    kind, seed, integration, followed, strategy, lookups, tmp_path, monkeypatch
):
    from support.tensorflow_calls import Program

    monkeypatch.setattr("hotscope.integrations.tensorflow._routes.MAX_PAUSE", 0)
    outcomes, counts = [], []
    for is_fast in (False, True):
        if is_fast:
            integration.install(replicas=False, fast_calls=True)
        lookups.clear()
        outcomes.append(list(Program(kind, seed, followed, strategy, str(tmp_path)).run(60)))
        counts.append(len(lookups))
    for step, (stock, ours) in enumerate(zip(*outcomes, strict=True)):
        assert ours == stock, f"at step {step}"
    skipped = counts[0] - counts[1]
    if kind == "mutable_default":
        assert skipped == 0
    elif seed == 0:  # Another may happen to pass an argument that has no route to every call.
        assert skipped >= 5


def plain_arguments(tf):
    x = tf.ones(2)
    return {
        "nothing": (),
        "constants": (None, True, 1, 2.0, "a", b"a", tf.int32),
        "one tensor twice": (x, x),
        "containers": [{"b": x, "a": Pair(-x, 1)}, collections.OrderedDict(c=x + 1)],
        "variables": (tf.Variable(1.0), tf.Variable(2.0)),
        "an iterator": iter(tf.data.Dataset.from_tensors({"x": x, "y": (1, "a")})),
    }


def other_arguments(tf):
    variable = tf.Variable(1.0)
    return {
        "an array": np.ones(2),
        "a ragged tensor": tf.ragged.constant([[1], [2, 3]]),
        "a handle": variable.handle,
        "a variant": tf.experimental.Optional.from_value(1)._variant_tensor,
        "an object": Value(),
        "an object as a key": {Value(): 1},
        "a NaN": float("nan"),
        "a local named tuple": collections.namedtuple("Pair", "left right")(1, 2),
        "a tracked list": tf.__internal__.tracking.wrap([variable]),
    }


def test_which_arguments_have_routes(tf, fast, is_routed):
    def has_route(argument):
        function = tf.function(lambda x, k=(1, None): 1, autograph=False)
        return is_routed(lambda: function(x=argument))

    plain = plain_arguments(tf)
    arguments = plain | other_arguments(tf)
    assert [name for name in arguments if has_route(arguments[name])] == list(plain)


def test_a_call_is_routed_under_a_tape_a_strategy_and_a_followed_value(
    tf, fast, is_routed, strategy, followed
):
    function, x = tf.function(lambda x: x * followed.get(), autograph=False), tf.ones(2)
    for context in (tf.GradientTape(), strategy.scope(), followed.scope(2.0)):
        with context:
            assert is_routed(lambda: function(x))


def test_a_variable_that_is_passed_but_unused_is_still_watched(tf, fast, is_routed):
    function, variable = tf.function(lambda _: 1, autograph=False), tf.Variable(1.0)
    function(tf.Variable(2.0))
    assert is_routed(lambda: function(variable))
    with tf.GradientTape() as tape:
        function(variable)
    assert any(watched is variable for watched in tape.watched_variables())


def test_a_function_that_implements_another_reads_its_variables_as_tensors(tf, fast):
    function = tf.function(lambda x: x + 1, experimental_implements="add", autograph=False)
    variable = tf.Variable(0.0)
    assert [float(function(variable.assign_add(1) * 1)) for _ in range(3)] == [2, 3, 4]
    assert [float(function(variable)) for _ in range(3)] == [4, 4, 4]
    assert function.experimental_get_tracing_count() == 1


def test_fit_gives_the_same_weights_with_a_route_for_each_step(tf, integration, lookups):
    import tf_keras

    def fit():
        layer = tf_keras.layers.Dense(1, kernel_initializer="ones")
        model = tf_keras.Sequential([layer])
        model.compile("sgd", "mse")
        lookups.clear()
        model.fit(np.eye(30), np.arange(30.0), batch_size=1, shuffle=False, verbose=0)
        return layer.kernel.numpy().tolist(), len(lookups)

    weights, count = fit()
    integration.install(fast_calls=True)
    assert fit() == (weights, count - 28)


def test_a_rule_registered_for_tensors_does_not_merge_their_traces(tf, fast):
    size = tf.function(lambda x: x.shape[0], autograph=False)
    hotscope.signature_of.register(tf.Tensor, lambda tensor: None)
    try:
        assert [int(size(tf.ones(n))) for n in (1, 1, 1, 2, 2, 1)] == [1, 1, 1, 2, 2, 1]
    finally:  # Nothing public takes a rule back, and only a new one clears what was derived.
        del signatures._registered[tf.Tensor]
        hotscope.signature_of.register(type("Unused", (), {}), id)


def on_next_lookup(monkeypatch, action):
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    stock, actions = tracing_compilation.trace_function, [action]

    def trace_function(*args, **kwargs):
        while actions:
            actions.pop()()
        return stock(*args, **kwargs)

    monkeypatch.setattr(tracing_compilation, "trace_function", trace_function)


def test_an_argument_that_changes_during_a_lookup_leaves_no_wrong_route(tf, fast, monkeypatch):
    first, items = tf.function(lambda items: items[0], autograph=False), [1]
    first([1]), first([2])
    on_next_lookup(monkeypatch, lambda: items.__setitem__(0, 2))
    first(items)
    assert int(first([1])) == 1


def test_a_default_that_changes_during_a_lookup_leaves_no_wrong_route(
    tf, fast, followed, monkeypatch
):
    function = tf.function(lambda: followed.get(), autograph=False)
    function()
    with followed.scope(2.0):
        function()
    on_next_lookup(monkeypatch, lambda: followed.set_default(2.0))
    function()
    followed.set_default(1.0)
    assert float(function()) == 1


def test_threads_share_routes(tf, fast):
    made, start = [], threading.Barrier(4)

    @tf.function(autograph=False)
    def scaled(x):
        made.append(made[0] if made else tf.Variable(2.0))
        return tf.reduce_sum(x) * made[0] + x.shape[0]

    def work(size):
        start.wait(60)
        return {float(scaled(tf.ones(size))) for _ in range(50)}

    scaled(tf.ones(1))  # TensorFlow lets other threads read a new variable before it has a value.
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [1, 2, 1, 2])) == [{3}, {6}, {3}, {6}]
    assert scaled.experimental_get_tracing_count() == 3


def test_arguments_are_freed_while_their_functions_live(tf, fast):
    functions = collections.defaultdict(lambda: tf.function(lambda x: 1, autograph=False))
    kinds = tf.Tensor, tf.Variable, tf.data.Iterator, tf.RaggedTensor, np.ndarray, Value

    def call_each():
        arguments = plain_arguments(tf) | other_arguments(tf)
        for name, argument in [*arguments.items()] * 3:
            functions[name](argument)
        local_class = type(arguments.pop("a local named tuple"))  # `tf.nest` would keep it
        parts = tf.nest.flatten(arguments)
        return [weakref.ref(x) for x in parts if isinstance(x, kinds)] + [weakref.ref(local_class)]

    call_each()  # TensorFlow may keep those that it traces with.
    references = call_each()
    gc.collect()
    assert len(references) > 10
    assert [reference() for reference in references if reference() is not None] == []


def test_a_followed_value_that_equals_an_earlier_one_is_freed(tf, fast, followed, is_routed):
    function = tf.function(lambda: 1, autograph=False)
    with followed.scope(frozenset([1])):
        function()
    with followed.scope(value := frozenset([1])):
        assert is_routed(function)
    reference = weakref.ref(value)
    del value
    assert reference() is None


def test_a_model_goes_with_its_traces_and_variables(tf, fast, is_routed):
    class Model(tf.Module):
        @tf.function(autograph=False)
        def __call__(self, x):
            return x * self.weight

    def use():
        model = Model()
        model.weight = tf.Variable(1.0)
        assert is_routed(lambda: model(tf.ones(2)))
        trace = model.__call__.get_concrete_function(tf.ones(2))
        return [weakref.ref(part) for part in (model, model.weight, trace)]

    references = use()
    for _ in range(2):  # The first collection only takes the model's function out of a weak dict.
        gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_trace_that_tensorflow_drops_is_not_used_again(tf, fast, is_routed):
    numbers = itertools.count()
    function = tf.function(lambda: next(numbers), autograph=False)
    assert is_routed(function)
    function._function_cache.clear()
    assert int(function()) == 1


def test_routes_are_bounded(tf, fast, monkeypatch):
    monkeypatch.setattr("hotscope.integrations.tensorflow._routes.MAX_ROUTES", 4)
    size = tf.function(tf.size, input_signature=[tf.TensorSpec([None])], autograph=False)
    assert [int(size(tf.ones(n))) for n in range(11)] == list(range(11))
    assert 0 < len(routes_of(size)[0].by_signature) <= 4


def test_calls_without_routes_are_seldom_walked_and_do_not_stop_others(tf, fast, is_routed):
    walks = []

    @dataclasses.dataclass(eq=False)
    class Watched:
        field: int = 0

        def __getattribute__(self, name):
            walks.extend([name] * (name == "field"))
            return super().__getattribute__(name)

    function, other, x = tf.function(lambda _: 1, autograph=False), Watched(), tf.ones(2)
    function(x)
    for _ in range(300):
        function(other)
    assert 0 < len(walks) < 30
    for _ in range(256):
        function(x)
    assert is_routed(lambda: function(x))


def test_an_export_of_a_routed_function_works(tf, fast, is_routed, tmp_path):
    module, x = tf.Module(), tf.ones(2)
    module.weight = tf.Variable(2.0)
    module.f = tf.function(lambda x: x * module.weight, autograph=False)
    assert is_routed(lambda: module.f(x))
    tf.saved_model.save(module, str(tmp_path))
    module.weight.assign(3.0)
    loaded = tf.saved_model.load(str(tmp_path))
    assert (module.f(x)[0], loaded.f(x)[0]) == (3, 2)


@pytest.mark.parametrize("undo", ["uninstall", "install"])
def test_it_can_be_undone(tf, integration, is_routed, undo):
    from tensorflow.python.eager.polymorphic_function import atomic_function
    from tensorflow.python.util import traceback_utils

    function, x = tf.function(lambda x: x, autograph=False), tf.ones(2)
    owners = type(function), traceback_utils, atomic_function.InterpolateRuntimeError
    before = [dict(vars(owner)) for owner in owners]
    integration.install(fast_calls=True)
    integration.install(fast_calls=True)
    assert is_routed(lambda: function(x)) and routes_of(function)
    getattr(integration, undo)()
    assert not is_routed(lambda: function(x)) and not routes_of(function)
    assert [dict(vars(owner)) for owner in owners] == before


def test_it_stays_off_on_an_untested_version(tf, integration, is_routed, monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.99.0")
    with pytest.warns(RuntimeWarning, match="fast_calls is off.* 2.99.0") as caught:
        integration.install(fast_calls=True)
    assert caught[0].filename == __file__
    assert not is_routed(tf.function(lambda: 1, autograph=False))
