import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import free_ports, run, run_python, tree

from hotscope.distributed import Worker, write_dirpath


def run_workers(job, folder, exit_code=0):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}

    def run_worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        env = {"TF_CONFIG": config, "TF_USE_LEGACY_KERAS": "1"}
        script = Path(__file__).with_name("multi_worker_job.py")
        result = run(sys.executable, script, job, folder, env=env, check=False, timeout=180)
        assert result.returncode == exit_code, result.stderr
        return result

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run_worker, range(2)))


@pytest.mark.thorough
def test_sigterm_to_one_worker_saves_one_step_and_the_job_resumes_exactly(tmp_path):
    folder = tmp_path / "preempted"
    preempted = run_workers("preempted", folder, exit_code=143)
    (step,) = {int(re.search(r"saved step (\d+)", worker.stderr)[1]) for worker in preempted}
    assert os.listdir(folder) == ["checkpoint"]

    resumed, whole = run_workers("whole", folder), run_workers("whole", tmp_path / "whole")
    weights = whole[0].stdout.splitlines()[1]
    assert [worker.stdout.splitlines() for worker in resumed] == [[f"from {step + 1}", weights]] * 2


@pytest.mark.thorough
def test_model_checkpoint_and_backup_and_restore_work_on_two_workers(tmp_path):
    workers = run_workers("keras", tmp_path)
    assert [worker.stdout.strip() for worker in workers] == ["epochs 0 1 2 2 3 hotscope"] * 2
    assert sorted(os.listdir(tmp_path / "saved")) == ["1.h5", "2.h5", "3.h5", "4.h5"]
    assert os.listdir(tmp_path / "backup") == []


@pytest.fixture
def file_utils(integration):
    from tf_keras.src.distribute import distributed_file_utils

    integration.install()
    return distributed_file_utils


def test_tf_keras_asks_the_metadata_service_only_under_a_multi_worker_strategy(
    tf, file_utils, google
):
    from tf_keras.src.distribute import worker_training_state

    supported = worker_training_state.support_on_demand_checkpoint_callback
    assert (supported(tf.distribute.MirroredStrategy(["CPU:0"])), google.requests) == (False, [])
    multi_worker = object.__new__(tf.distribute.MultiWorkerMirroredStrategy)
    google.faults = [404, 500]
    assert [supported(multi_worker) for _ in range(3)] == [False, False, True]


def test_tf_keras_gets_the_safe_path_functions_and_keeps_tensorflows_urls(tf, file_utils, tmp_path):
    one = Worker("worker", 1, 1, 2, False)
    (tmp_path / "my_workertemp_1").mkdir()
    (tmp_path / "my_workertemp_1" / "data").write_text("user's")
    file_utils.remove_temp_dirpath(tmp_path / "my_workertemp_1", one)
    assert list(tree(tmp_path).values()) == ["user's"]

    file = file_utils.write_filepath("ram://run/weights", one)
    tf.io.write_file(file, "x")
    assert (file, tf.io.gfile.exists(file)) == ("ram://run/workertemp_1/weights", True)
    file_utils.remove_temp_dir_with_filepath(file, one)
    assert not tf.io.gfile.exists(file)


@pytest.mark.thorough
def test_a_later_import_of_tf_keras_needs_another_install():
    code = """
        import hotscope.integrations.tensorflow as integration
        integration.install()
        from tf_keras.src.distribute import distributed_file_utils as utils
        for _ in range(2):
            print(utils.write_dirpath.__code__.co_filename == utils.__file__)
            integration.install()
    """
    assert run_python(code, env={"TF_USE_LEGACY_KERAS": "0"}).stdout.split() == ["True", "False"]


def test_real_strategies_of_one_worker_are_the_chief(tf, tmp_path):
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        assert write_dirpath(tmp_path) == tmp_path
    assert write_dirpath(tmp_path) == write_dirpath(
        tmp_path, tf.distribute.OneDeviceStrategy("CPU:0")
    )


def strategy_of(role, index, is_multi_worker, should_checkpoint):
    extended = SimpleNamespace(_task_type=role, _task_id=index, should_checkpoint=should_checkpoint)
    extended._in_multi_worker_mode = lambda: is_multi_worker
    return SimpleNamespace(extended=extended)


@pytest.mark.parametrize("path", ["./", "out/ck/", "out/ck.h5", "ck", "out/workertemp_1/ck"])
@pytest.mark.parametrize(
    "task", [("worker", 0, True, True), ("worker", 1, True, False), ("evaluator", 0, False, True)]
)
def test_tf_keras_writes_where_it_does_on_stock(integration, tmp_path, monkeypatch, path, task):
    from tf_keras.src.distribute import distributed_file_utils as utils

    def places():
        strategy = strategy_of(*task)
        found = utils.write_filepath(path, strategy), utils.write_dirpath(path, strategy)
        utils.remove_temp_dir_with_filepath(found[0], strategy)
        utils.remove_temp_dirpath(path, strategy)
        return found, sorted(map(str, Path().rglob("workertemp*")))

    monkeypatch.chdir(tmp_path)
    stock = places()
    integration.install()
    ours = places()
    assert ours[0] == stock[0] and (ours[1] == stock[1] or "workertemp" in path)


def test_model_checkpoint_takes_a_folder(file_utils, tmp_path, monkeypatch):
    import tf_keras

    monkeypatch.chdir(tmp_path)
    model = tf_keras.Sequential([tf_keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = tf_keras.callbacks.ModelCheckpoint("./", save_weights_only=True)
    model.fit([[1.0]], [[1.0]], callbacks=[callback], verbose=0)
    assert ".index" in os.listdir()
