"""What replica threads see, and what that does to exports."""

import threading

import pytest
from support import ROOT, run_example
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


def export(tf, model, folder):
    """Return the loaded model's results, and the kinds of operation that were exported."""
    try:
        tf.saved_model.save(model, str(folder))
        loaded = tf.saved_model.load(str(folder))
        operations = loaded.f.concrete_functions[0].graph.get_operations()
        return results(loaded), sorted(operation.type for operation in operations)
    except ValueError:
        return "error", []


def is_a_race(kind, operation):
    """The replicas' writes all go to the one exported variable, in no fixed order."""
    is_aggregated = kind.startswith("mirrored") and "no aggregation" not in kind
    return kind != "sharded" and (
        operation == "assign_add" or (operation == "assign" and not is_aggregated)
    )


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_no_export_that_stock_gets_right_goes_wrong(
    tf, integration, strategy, tmp_path, kind, operation
):
    def model():
        return build_model(tf, strategy, kind, operation)

    live = results(model())
    stock, stock_operations = export(tf, model(), tmp_path / "stock")
    integration.install()
    assert results(model()) == live
    ours, our_operations = export(tf, model(), tmp_path / "ours")
    if kind != "sharded":
        assert our_operations == stock_operations != []
    if is_a_race(kind, operation):
        stock = ours = "a race"
    assert ours in (live, stock)

    # The manual has exactly the cells that stock may get wrong.
    manual = (ROOT / "docs" / "tensorflow.md").read_text("utf-8").replace("**", "")
    rows = [row for row in manual.splitlines() if row.startswith(f"| {kind} | {operation} |")]
    if stock == "a race":
        (row,) = [r for r in manual.splitlines() if f"| {operation} |" in r and "a race" in r]
        assert kind.partition(",")[0] in row and live in row
    else:
        expected = f"| {kind} | {operation} | {live} | {stock} | {ours} |"
        assert rows == ([] if stock == live else [expected])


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
