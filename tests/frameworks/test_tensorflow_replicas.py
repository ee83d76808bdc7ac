"""What replica threads see, and what that does to exports."""

import threading
from typing import NamedTuple

import pytest
from support import run_example
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import hotscope

KINDS = {
    "mirrored, no aggregation": ("ON_WRITE", "NONE"),
    "mirrored, mean": ("ON_WRITE", "MEAN"),
    "mirrored, sum": ("ON_WRITE", "SUM"),
    "mirrored, first replica": ("ON_WRITE", "ONLY_FIRST_REPLICA"),
    "sync-on-read, mean": ("ON_READ", "MEAN"),
    "sync-on-read, sum": ("ON_READ", "SUM"),
    "sharded": None,
}
OPERATIONS = {
    "read": lambda tf, v, replica: tf.reduce_sum(v),
    "lookup": lambda tf, v, replica: tf.nn.embedding_lookup(v, [1])[0],
    "assign": lambda tf, v, replica: tf.convert_to_tensor(v.assign(tf.ones(2) * (replica + 1)))[1],
    "assign_add": lambda tf, v, replica: tf.convert_to_tensor(v.assign_add(tf.ones(2) * 3))[1],
}


@pytest.fixture(scope="module")
def strategy(tf):
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def build_model(tf, strategy, kind, operation):
    model = tf.Module()
    if KINDS[kind] is None:
        model.v = ShardedVariable([tf.Variable([1.0]), tf.Variable([2.0])])
    else:
        synchronization, aggregation = KINDS[kind]
        with strategy.scope():
            model.v = tf.Variable(
                [1.0, 2.0],
                synchronization=tf.VariableSynchronization[synchronization],
                aggregation=tf.VariableAggregation[aggregation],
            )

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return OPERATIONS[operation](tf, model.v, tf.cast(replica, tf.float32))

    model.f = tf.function(
        lambda: strategy.experimental_local_results(strategy.run(step)), input_signature=[]
    )
    return model


def results(model):
    return ", ".join(f"{value.numpy():g}" for value in model.f())


class Export(NamedTuple):
    results: str
    operations: list[str]
    # Item 1 of the loaded variable, before and after the call. Empty for a sharded one.
    states: list[float]


def export(tf, model, folder):
    def state():
        return [] if isinstance(model.v, ShardedVariable) else [float(loaded.v[1])]

    try:
        tf.saved_model.save(model, str(folder))
        loaded = tf.saved_model.load(str(folder))
        operations = loaded.f.concrete_functions[0].graph.get_operations()
        before, answers, after = state(), results(loaded), state()
        return Export(answers, sorted(operation.type for operation in operations), before + after)
    except ValueError:
        return Export("error", [], [])


def is_a_race(kind, operation):
    """The replicas' writes all go to the one exported variable, in no fixed order."""
    is_aggregated = kind.startswith("mirrored") and "no aggregation" not in kind
    return kind != "sharded" and (
        operation == "assign_add" or (operation == "assign" and not is_aggregated)
    )


def check_race(operation, ours, stock):
    """Each replica sees its own write or the other's, whichever order they come in."""
    seen = {float(text) for text in ours.results.split(", ")}
    before, after = ours.states
    if operation == "assign":
        assert before == stock.states[0] and after in seen and seen <= {1, 2}
    else:  # Sums do not depend on the order.
        assert ours.states == stock.states
        assert after in seen and seen <= {(before + after) / 2, after}


# Each replica's result: live, in stock's export, and in ours. docs/tensorflow.md sums these up.
WRONG_IN_STOCK = {
    ("sharded", "read"): ("3, 3", "6, 6", "3, 3"),
    ("sharded", "lookup"): ("2, 2", "1, 1", "2, 2"),
    ("sharded", "assign"): ("1, 2", "error", "error"),
    ("sharded", "assign_add"): ("5, 8", "error", "error"),
    ("sync-on-read, sum", "read"): ("3, 3", "6, 6", "6, 6"),
    ("sync-on-read, sum", "lookup"): ("2, 2", "4, 4", "4, 4"),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_no_export_that_stock_gets_right_goes_wrong(
    tf, integration, strategy, tmp_path, kind, operation
):
    def model():
        return build_model(tf, strategy, kind, operation)

    live = results(model())
    stock = export(tf, model(), tmp_path / "stock")
    integration.install()
    assert results(model()) == live
    ours = export(tf, model(), tmp_path / "ours")
    if kind != "sharded":
        assert ours.operations == stock.operations != []

    if is_a_race(kind, operation):
        check_race(operation, ours, stock)
    else:
        expected = WRONG_IN_STOCK.get((kind, operation), (live, live, live))
        assert (live, stock.results, ours.results) == expected


@pytest.mark.thorough
def test_the_example():
    lines = run_example("tensorflow_replicas.py").splitlines()
    assert lines == ["live:     9.0", "stock:    18.0", "hotscope: 9.0"]


def test_replicas_see_the_callers_scopes_unless_that_is_switched_off(integration, strategy, var):
    def seen():
        found = []
        with var.scope("caller's"), hotscope.save_context(hotscope.SaveOptions()):
            strategy.run(lambda: found.append((var.get(), hotscope.is_saving_non_distributed())))
        return found

    for replicas in (True, False, True):
        integration.install(replicas=replicas)
        assert seen() == [("caller's", True) if replicas else ("default", False)] * 2
    integration.uninstall()
    assert seen() == [("default", False)] * 2


def test_replicas_leave_nothing_behind(installed, strategy, var):
    after = []

    def step():
        thread = threading.current_thread()
        finish = thread.has_paused.set
        thread.has_paused.set = lambda: (after.append(var.get()), finish())
        left_open.append(var.scope("replica's"))
        left_open[-1].__enter__()
        if thread.replica_id == 1:
            raise KeyError

    left_open = []
    with var.scope("caller's"):
        with pytest.raises(KeyError):
            strategy.run(step)
        assert var.get() == "caller's"
    assert after == ["default"] * 2
