"""The same nestings go through `execution_context()` and TensorFlow's `make_function_context()`."""

import contextlib
import re

import pytest
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager.polymorphic_function.function_context import make_function_context
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import control_flow_ops
from tensorflow.python.saved_model import save_context

import hotscope
from hotscope import tracing

DEVICES = {"cpu0": "/device:CPU:0", "cpu1": "/device:CPU:1", "callable": lambda op: ""}
STEPS = [*DEVICES, "colocate", "mirrored", "one_device", "replica", "graph", "trace", "init"]
STEPS += ["save", "save_expanded", "xla", "unique_xla"]


class UniqueXlaContext(control_flow_ops.XLAControlFlowContext):
    def RequiresUniqueFunctionRetracing(self):
        return True


class Nester:
    """Opens each step in both libraries."""

    def __init__(self, tf):
        self.tf = tf
        self.graph = tf.Graph()
        with self.graph.as_default():
            self.op = tf.no_op()
        self.strategies = {
            "mirrored": tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]),
            "one_device": tf.distribute.OneDeviceStrategy("CPU:0"),
        }
        with self.graph.as_default():
            self.xla = {
                "xla": control_flow_ops.XLAControlFlowContext(),
                "unique_xla": UniqueXlaContext(),
            }

    def allows(self, step):
        """Whether TensorFlow has this step in the state that it is in."""
        if step in ("callable", "colocate", *self.xla):
            return not self.tf.executing_eagerly()
        if step in self.strategies:
            return not self.tf.distribute.has_strategy()
        if step == "replica":
            return self.tf.distribute.in_cross_replica_context()
        if step == "graph":
            return self.graph not in func_graph.ops._default_graph_stack.stack
        return not (step.startswith("save") and hotscope.in_save_context())

    def scopes(self, step):
        tf = self.tf
        if step in DEVICES:
            return tf.compat.v1.device(DEVICES[step]), tracing.device(DEVICES[step])
        if step in self.strategies:
            strategy = self.strategies[step]
            per_device = strategy.extended._retrace_functions_for_each_device
            return strategy.scope(), tracing.strategy_scope(strategy, per_device)
        if step in self.xla:
            context = self.xla[step]
            return self.inside(context), tracing.xla_scope(context, unique=step == "unique_xla")
        if step.startswith("save"):
            policy = "expand_distributed_variables" if step == "save_expanded" else None
            options = tf.saved_model.SaveOptions(experimental_variable_policy=policy)
            return save_context.save_context(options), hotscope.save_context(options)
        if step == "colocate":
            graph = tf.compat.v1.get_default_graph()
            return graph.colocate_with(self.op), tracing.colocate_with(self.op)
        if step == "replica":
            replica = distribute_lib.ReplicaContext(tf.distribute.get_strategy(), 0)
            return replica, tracing.replica_scope(0)
        if step == "graph":
            return self.graph.as_default(), tracing.graph_scope(self.graph)
        if step == "trace":
            graph = func_graph.FuncGraph("f")
            return graph.as_default(), tracing.trace_scope(graph)
        return tf.init_scope(), tracing.init_scope()

    @contextlib.contextmanager
    def inside(self, xla_context):
        graph = self.tf.compat.v1.get_default_graph()
        outer = graph._get_control_flow_context()
        graph._set_control_flow_context(xla_context)
        yield
        graph._set_control_flow_context(outer)

    @contextlib.contextmanager
    def open(self, step):
        theirs, ours = self.scopes(step)
        with theirs, ours:
            yield

    def walk(self, depth, path=()):
        """Yield every nesting, while it is open."""
        yield path
        for step in STEPS if len(path) < depth else ():
            if self.allows(step):
                with self.open(step):
                    yield from self.walk(depth, (*path, step))

    def keys(self, path):
        with contextlib.ExitStack() as stack:
            for step in path:
                stack.enter_context(self.open(step))
            return make_function_context().context, tracing.execution_context()


@pytest.fixture(scope="module")
def nester(tf):
    return Nester(tf)


def devices_differ_by_intent(path, ours):
    """Whether `path` may meet one of the differences that the tests below pin down."""
    devices = [step for step in path if step in DEVICES]
    if "mirrored" in path and ours.parent_graph is None:
        inside_trace = "trace" in path[: path.index("mirrored")]
        return devices not in (["cpu0"], ["cpu1"]) or inside_trace or "colocate" in path
    return re.search("(cpu|callable).*colocate.*init", " ".join(path)) is not None


@pytest.mark.thorough
def test_states_get_equal_keys_in_one_exactly_when_they_do_in_the_other(nester):
    ours_for, theirs_for, count = {}, {}, 0
    for path in nester.walk(depth=5):
        keys = make_function_context().context, tracing.execution_context()
        if devices_differ_by_intent(path, keys[1]):
            keys = [key._replace(device_functions=None) for key in keys]
        theirs, ours = keys
        assert ours_for.setdefault(theirs, (ours, path))[0] == ours, (path, ours_for[theirs])
        assert theirs_for.setdefault(ours, (theirs, path))[0] == theirs, (path, theirs_for[ours])
        count += 1
    assert count > 80_000
    assert len(ours_for) > 300


@pytest.mark.parametrize(
    ("first", "second", "equal_in"),
    [
        ("cpu1 cpu0 mirrored", "cpu0 mirrored", "theirs"),
        ("mirrored trace callable", "mirrored trace", "theirs"),
        ("mirrored", "one_device", "ours"),
        ("cpu0 trace mirrored", "cpu1 trace mirrored", "ours"),
        ("graph cpu0 colocate mirrored init", "graph colocate mirrored", "theirs"),
    ],
)
def test_the_intended_differences_between_keys(nester, first, second, equal_in):
    a, b = nester.keys(first.split()), nester.keys(second.split())
    assert (a[0] == b[0], a[1] == b[1]) == (equal_in == "theirs", equal_in == "ours")


def test_under_a_strategy_in_eager_mode_only_our_trace_keeps_the_device(tf, nester):
    with nester.open("mirrored"), nester.open("cpu1"), nester.open("trace"):
        assert tf.no_op().device == ""
        assert tracing.device_stack() == (DEVICES["cpu1"],)
