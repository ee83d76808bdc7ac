"""Random programs of `tf.function` calls, which report all that a caller can see of each.

A program depends only on its seed, so it can be run on stock TensorFlow and again with fast calls.
"""

import collections
import dataclasses
import random
import re
import traceback

import numpy as np
import tensorflow as tf

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float


class Values:
    """Makes recipes. A recipe is a function that gives like arguments, but seldom the same."""

    def __init__(self, rng):
        self.rng = rng
        self.numbers = random.Random(rng.random())  # apart, so that a structure can recur
        self.variables = [tf.Variable([1.0 + i, 2.0], trainable=i != 3) for i in range(4)]
        first = self.variables[0]
        # Another object for the first variable.
        self.twin = type(first)(trainable=True, shape=[2], dtype=first.dtype, handle=first.handle)
        self.iterators = [
            iter(tf.data.Dataset.from_tensor_slices(np.float32(rows)).repeat())
            for rows in ([1, 2, 3], [4, 5], [[6, 7], [8, 9]])
        ]
        self.settings = Settings(2.0), Settings(3.0)
        self.tensors = []  # of the current call

    def tensor(self, shapes=((2,), (2,), (2,), (3,), (2, 2)), dtypes=("float32",)):
        rng = self.rng
        if self.tensors and rng.random() < 0.15:
            return rng.choice(self.tensors)
        data = np.full(rng.choice(shapes), self.numbers.randrange(1, 50), rng.choice(dtypes))
        self.tensors.append(tf.constant(data))
        return self.tensors[-1]

    def variable(self):
        return self.rng.choice([*self.variables, self.variables[0], self.twin])

    def plain_leaf(self):
        choice = self.rng.choice
        return choice(
            [
                *[lambda: self.tensor([(2,)])] * 4,
                self.tensor,
                lambda: self.tensor([(2,)], ["float32", "int32"]),
                self.variable,
                lambda: choice(self.iterators),
                lambda: choice([1, 1.0, True]),
                lambda: choice([0.0, -0.0, None]),
                lambda: choice(["a", b"a", tf.int32]),
            ]
        )

    def other_leaf(self):
        choice = self.rng.choice
        return choice(
            [
                lambda: np.float32([self.rng.random(), 1]),
                lambda: choice([np.float32(2), float("nan"), 2.0]),
                lambda: tf.RaggedTensor.from_row_lengths([self.rng.random(), 2.0], [0, 2]),
                lambda: tf.SparseTensor([[0]], [self.rng.random()], [choice([2, 3])]),
                lambda: choice(self.settings),
                lambda: choice(self.variables).handle,
                lambda: choice([{1}, bytearray(b"a"), 2]),
            ]
        )

    def recipe(self, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.6:
            return self.other_leaf() if rng.random() < 0.1 else self.plain_leaf()
        left, right = self.recipe(depth - 1), self.recipe(depth - 1)
        mapping = rng.choice([dict, collections.OrderedDict])
        return rng.choice(
            [
                lambda: rng.choice([list, tuple])([left(), right()]),
                lambda: Pair(left(), right()),
                lambda: mapping(rng.sample([("z", left()), ("a", right())], 2)),
            ]
        )


def number_for(leaf):
    if isinstance(leaf, tf.data.Iterator):
        leaf = next(leaf)
    if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor):
        leaf = leaf.values
    if not tf.is_tensor(leaf):
        return float(sum(repr(leaf).encode()))
    if leaf.dtype == tf.resource:
        leaf = tf.raw_ops.ReadVariableOp(resource=leaf, dtype=tf.float32)
    # A static size tells a relaxed trace from an exact one.
    return tf.reduce_sum(tf.cast(leaf, tf.float32) ** 2) + (leaf.shape.num_elements() or 0)


def digest(*arguments):
    """Return a tensor that depends on each leaf and on its place."""
    leaves = tf.nest.flatten(arguments)
    return tf.add_n([tf.constant(0.0), *[i * number_for(x) for i, x in enumerate(leaves, 1)]])


class Program:
    """One function, and the calls that are made of it. Each kind is a method."""

    def __init__(self, kind, seed, followed, strategy, folder):
        self.rng = random.Random(f"{kind} {seed}")
        self.values = Values(self.rng)
        self.followed, self.strategy, self.folder = followed, strategy, folder
        self.weight = tf.Variable(2.0)
        self.traces = 0
        self.change = lambda: None  # what happens between calls
        self.functions, self.arguments = getattr(self, kind)()

    def body(self, *arguments):
        self.traces += 1
        is_cross_replica = tf.distribute.in_cross_replica_context()
        factor = self.followed.get() + 10 * is_cross_replica + 100 * tf.distribute.has_strategy()
        return {"sum": digest(*arguments) * self.weight * factor, "trace": tf.constant(self.traces)}

    def function(self, function, **options):
        return tf.function(function, autograph=False, **options)

    def spelled(self, **recipes):
        """Pass the first few by position and the others by name, and now and then one too few."""
        rng, names = self.rng, list(recipes)
        spellings = []
        for _ in range(2):
            count = rng.randrange(len(names) + 1)
            keywords = rng.sample(names[count:], len(names) - count)
            spellings.append((names[:count], keywords[rng.random() < 0.25 :]))

        def arguments():
            positional, keywords = rng.choice(spellings)
            return [recipes[n]() for n in positional], {n: recipes[n]() for n in keywords}

        return arguments

    def keywords(self):
        function = self.function(lambda z, a=None, m=(1, "b"), *, k=2.0: self.body(z, a, m, k))
        recipe = self.values.recipe
        return [function], self.spelled(z=recipe(), a=recipe(1), m=recipe(0))

    def variadic(self):
        function = self.function(lambda *args, **kwargs: self.body(args, kwargs))
        first, second, third = (self.values.recipe(depth) for depth in (1, 0, 0))

        def arguments():
            name = self.rng.choice(["a", "a", "z", "not a name"])
            return [first()], dict(self.rng.sample([("m", second()), (name, third())], 2))

        return [function], arguments

    def mutable_default(self):
        default = [1]
        self.change = lambda: default.__setitem__(0, self.rng.choice([1, 2]))
        function = self.function(lambda x, y=default: self.body(x, y))
        return [function], lambda: ([self.values.tensor([(2,)])], {})

    def aliases(self):
        def assigns(v, w, x, y):
            v.assign_add([1.0, 0.0])
            return self.body(v, w, x, y)

        def arguments():
            tensors = [self.values.tensor([(2,)]) for _ in range(2)]
            return [self.values.variable(), self.values.variable(), *tensors], {}

        return [self.function(assigns)], arguments

    def captures(self):
        by_value, by_reference = tf.range(200.0), [tf.constant(1.0)]

        def captures(x):
            graph = tf.compat.v1.get_default_graph()
            if tf.executing_eagerly():
                return self.body(x, by_value, by_reference[0])
            late = graph.capture_call_time_value(lambda: by_reference[0], tf.TensorSpec([]))
            side = graph._experimental_capture_side_input_by_ref("side", lambda: by_reference[0])
            return self.body(x, by_value, late, side)

        def change():
            by_reference[0] = tf.constant(self.rng.choice([2.0, 3.0, 4.0, 5.0, 6]))
            self.weight.assign_add(1.0)

        self.change = change
        return [self.function(captures)], self.spelled(x=self.values.recipe(1))

    def input_signature(self):
        specs = [tf.TensorSpec([None]), {"z": tf.TensorSpec(None), "a": tf.TensorSpec([2])}]
        function = self.function(lambda x, d, k=3: self.body(x, d, k), input_signature=specs)
        values = self.values

        def x():
            others = [lambda: [self.rng.random()], lambda: np.float32([1, 2]), values.variable]
            return self.rng.choice([*[values.tensor] * 9, *others])()

        return [function], self.spelled(
            x=x, d=lambda: {"z": values.tensor([(3,)]), "a": values.tensor([(2,)])}
        )

    def reduce_retracing(self):
        function = self.function(lambda x, y: self.body(x, y), reduce_retracing=True)
        return [function], self.spelled(x=self.values.tensor, y=self.values.recipe(0))

    def method(self):
        program = self

        class Model(tf.Module):
            def __init__(self, bias):
                self.bias = tf.Variable(bias)

            @self.function
            def __call__(self, x, training=False):
                return program.body(x, self.bias, training)

        self.models = Model(1.0), Model(2.0)
        arguments = self.spelled(x=self.values.recipe(1), training=lambda: self.rng.random() < 0.2)
        return [model.__call__ for model in self.models], arguments

    def creates_variables(self):
        made = []

        def counts(x):
            if not made or x.shape.rank == 2:  # which is an error after the first trace
                made.append(tf.Variable(0.0))
            return self.body(x, made[0].assign_add(1.0))

        function = self.function(counts)
        function(tf.ones(2))
        return [function], self.spelled(x=self.values.tensor)

    def jit_compile(self):
        function = self.function(lambda x, y: self.body(x, y), jit_compile=True)
        return [function], lambda: ([self.values.tensor([(2,)]), self.values.variables[1]], {})

    def restored(self):
        module = tf.Module()
        module.weight = self.weight
        module.f = self.function(lambda x, flag=False: self.body(x, flag))
        for flag in (False, True):
            module.f.get_concrete_function(tf.TensorSpec([None]), flag)
        tf.saved_model.save(module, self.folder)
        self.loaded = tf.saved_model.load(self.folder)
        arguments = self.spelled(x=self.values.tensor, flag=lambda: self.rng.random() < 0.3)
        return [self.loaded.f], arguments

    def fails(self):
        def checks(x):
            if x.shape.rank == 2:
                raise KeyError("while tracing")
            return self.body(tf.debugging.check_numerics(tf.sqrt(x - 15), "while running"))

        return [self.function(checks)], self.spelled(x=self.values.tensor)

    # Ways to make a call.

    def directly(self, call):
        return call()

    def under_a_tape(self, call):
        with tf.GradientTape() as tape:
            tape.watch([x for x in self.values.tensors if x.dtype.is_floating])
            result = call()
        sources = [*self.values.tensors, *self.values.variables, self.weight]
        return result, tape.gradient(result["sum"], sources), list(tape.watched_variables())

    def under_another_value(self, call):
        with self.followed.scope(2.0):
            return call()

    def under_a_strategy(self, call):
        with self.strategy.scope():
            return call()

    def on_replicas(self, call):
        return self.strategy.experimental_local_results(self.strategy.run(call))

    def on_another_device(self, call):
        with tf.device("CPU:1"):
            return call()

    def eagerly(self, call):
        tf.config.run_functions_eagerly(True)
        try:
            return call()
        finally:
            tf.config.run_functions_eagerly(False)

    def in_a_trace(self, call):
        return self.function(call)()

    def in_a_save(self, call):
        from tensorflow.python.saved_model import save_context

        with save_context.save_context(tf.saved_model.SaveOptions()):
            return call()

    def run(self, steps):
        """Yield what each call gave or raised, and the counts of traces after it."""
        rng = self.rng
        contexts = [self.under_another_value, self.under_a_strategy, self.in_a_save]
        others = [self.on_replicas, self.on_another_device, self.eagerly, self.in_a_trace]
        ways = [*[self.directly] * 8, *[self.under_a_tape] * 2, *[rng.choice(contexts)] * 3]
        structures = [rng.random() for _ in range(steps // 7)]
        for _ in range(steps):
            self.values.tensors.clear()
            self.change()
            way = rng.choice(others if rng.random() < 0.08 else ways)
            function, state = rng.choice(self.functions), rng.random()
            rng.seed(rng.choice(structures) if rng.random() < 0.8 else rng.random())
            args, kwargs = self.arguments()
            rng.seed(state)
            try:
                outcome = way(lambda: function(*args, **kwargs))  # noqa: B023
                outcome = repr(tf.nest.map_structure(contents, outcome))
            except Exception as error:
                outcome = described(error)
                # When arguments do not bind, TensorFlow keeps this, and other threads would hang.
                function._lock._at_fork_reinit()
            counts = [function.experimental_get_tracing_count() for function in self.functions]
            yield way.__name__, outcome, self.traces, counts


def contents(tensor):
    return None if tensor is None else (tensor.dtype.name, tensor.device, tensor.numpy().tolist())


def described(error):
    """Its type, cause, message and frames, but for addresses and the numbers in generated names."""
    frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    message = re.sub(r"0x[0-9a-f]+|(?<=[a-zA-Z>_/])_?\d+", "", str(error))
    return type(error), type(error.__context__), message, frames
