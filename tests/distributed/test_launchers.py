import json
import os

import pytest
from support.jobs import ranked

from hotscope.distributed import Worker, current_worker

CLUSTER = {"chief": ["c:1"], "worker": ["a:1", "b:1"], "ps": ["p:1"]}
WORKERS = {"worker": ["a:1", "b:1"]}


@pytest.fixture
def worker_under(monkeypatch):
    def find(**environment):
        monkeypatch.setattr(os, "environ", environment)
        try:
            return current_worker()
        finally:
            monkeypatch.undo()

    return find


def tf_config(cluster, role, index, **options):
    return json.dumps({"cluster": cluster, "task": {"type": role, "index": index}}, **options)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (CLUSTER, Worker("chief", 0, 0, 3, True)),
        (CLUSTER, Worker("worker", 0, 1, 3, False)),
        (CLUSTER, Worker("ps", 0, None, 3, False)),
        (CLUSTER, Worker("evaluator", 0, None, 3, False)),
        ({"master": ["m:1"], **WORKERS}, Worker("master", 0, 0, 3, True)),
        ({"chief": [], **WORKERS}, ranked(0, 2)),
        (WORKERS, ranked(1, 2)),
        ({"worker": {"1": "b:1", "0": "a:1"}}, ranked(1, 2)),
        ({}, Worker("evaluator", 0, None, 1, False)),
    ],
)
def test_tf_config_has_one_chief(worker_under, cluster, expected):
    assert worker_under(TF_CONFIG=tf_config(cluster, expected.role, expected.index)) == expected


@pytest.mark.parametrize(
    "text",
    [
        tf_config(WORKERS, "worker", 1, indent=4).replace("\n", "\r\n"),
        "\ufeff" + tf_config(WORKERS, "worker", 1),
        f"  {tf_config(WORKERS, 'worker', '1')}\n",
        tf_config(WORKERS, "worker", " 1 "),
        tf_config(WORKERS, "worker", 1)[:-1] + ', "environment": "cloud"}',
    ],
)
def test_tf_config_as_people_give_it(worker_under, text):
    assert worker_under(TF_CONFIG=text) == ranked(1, 2)


@pytest.mark.parametrize(
    "text", ["", " ", "{}", "\ufeff{}\n", '{"cluster": {}}', tf_config({}, "worker", 0)]
)
def test_an_empty_tf_config_is_not_in_use(worker_under, text):
    assert worker_under(TF_CONFIG=text) == Worker()
    assert worker_under(TF_CONFIG=text, RANK="1", WORLD_SIZE="2") == ranked(1, 2)


@pytest.mark.parametrize(
    "text",
    [
        "{'cluster': {}}",
        "[]",
        json.dumps({"cluster": WORKERS}),
        json.dumps({"cluster": WORKERS, "task": {"type": "worker"}}),
        tf_config(WORKERS, "worker", 1).replace("cluster", "Cluster").replace("task", "Task"),
        tf_config(WORKERS, "worker", 1).replace('"index": 1', '"index": 1, "index": 0'),
        tf_config({}, "worker", 1),
        tf_config({"worker": "a:1"}, "worker", 0),
        tf_config({"chief": ["a:1", "b:1"]}, "chief", 0),
        tf_config({"chief": ["a:1"], "master": ["b:1"]}, "chief", 0),
        tf_config({"Chief": ["c:1"], **WORKERS}, "Chief", 0),
        tf_config({"trainer": ["a:1"]}, "trainer", 0),
        tf_config({"../x": ["a:1"], **WORKERS}, "../x", 0),
        *[tf_config(WORKERS, role, 0) for role in ("Worker", "chief", 1)],
        *[tf_config(WORKERS, "worker", index) for index in (2, -1, 0.5, True, None, "one", "")],
    ],
)
def test_a_malformed_tf_config_is_named(worker_under, text):
    with pytest.raises(ValueError, match="TF_CONFIG"):
        worker_under(TF_CONFIG=text)


LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


@pytest.mark.parametrize(("rank", "size"), LAUNCHERS)
def test_a_launcher_wins_over_those_around_it(worker_under, rank, size):
    outer = {name: "0" for pair in LAUNCHERS[LAUNCHERS.index((rank, size)) :] for name in pair}
    assert worker_under(**outer | {rank: " 2 ", size: "4\n"}) == ranked(2, 4)
    assert worker_under(**{rank: "0", size: "4"}) == ranked(0, 4)
    assert worker_under(**{rank: "2"}) == worker_under(**{rank: "", size: "4"}) == Worker()


@pytest.mark.parametrize(("rank", "size"), LAUNCHERS)
@pytest.mark.parametrize("text", ["-1", "1.0", "one", "4", "1_0", "\u0661"])
def test_a_malformed_rank_is_named(worker_under, rank, size, text):
    with pytest.raises(ValueError, match=rank):
        worker_under(**{rank: text, size: "4"})
    with pytest.raises(ValueError, match=size):
        worker_under(**{rank: "4", size: text})


def test_torchruns_processes_do_not_all_become_the_chief_of_a_shared_tf_config(worker_under):
    environment = {"TF_CONFIG": tf_config(CLUSTER, "chief", 0), "RANK": "1", "WORLD_SIZE": "2"}
    assert worker_under(**environment).role == "chief"
    assert worker_under(**environment, TORCHELASTIC_RUN_ID="none") == ranked(1, 2)


@pytest.mark.parametrize(
    "outer", [{}, {"RANK": "0"}, {"TF_CONFIG": tf_config(CLUSTER, "chief", 0)}]
)
def test_lightnings_ranks_have_one_chief_and_scratch_names_of_their_own(worker_under, outer):
    nodes = "0" if outer else "012"
    workers = [
        worker_under(**outer, WORLD_SIZE="6", NODE_RANK=node, LOCAL_RANK=local)
        for node in nodes
        for local in "01"
    ]
    assert workers[:2] == [ranked(0, 6), ranked(1, 6)]
    assert len({worker.index for worker in workers}) == len(workers)
    assert sum(worker.is_chief for worker in workers) == 1


@pytest.mark.parametrize(("rank", "size"), LAUNCHERS[1:3])
@pytest.mark.parametrize(("cluster", "role"), [(CLUSTER, "chief"), (WORKERS, "worker")])
def test_mpis_ranks_do_not_all_become_the_chief_of_a_shared_tf_config(
    worker_under, rank, size, cluster, role
):
    shared = {"TF_CONFIG": tf_config(cluster, role, 0), size: "2"}
    assert [worker_under(**shared, **{rank: r}) for r in "01"] == [ranked(0, 2), ranked(1, 2)]


def test_a_tf_config_that_was_made_for_each_of_mpis_ranks_counts(worker_under):
    tasks = [("ps", 0), ("chief", 0), ("worker", 0), ("worker", 1)]
    workers = [
        worker_under(TF_CONFIG=tf_config(CLUSTER, *task), PMI_RANK=str(rank), PMI_SIZE="4")
        for rank, task in enumerate(tasks)
    ]
    assert [(worker.role, worker.index) for worker in workers] == tasks


def test_lightnings_variables_yield_to_a_launcher_that_started_every_process(worker_under):
    inherited = {"WORLD_SIZE": "4", "NODE_RANK": "0", "LOCAL_RANK": "0"}
    assert worker_under(**inherited, SLURM_PROCID="2", SLURM_STEP_NUM_TASKS="4") == ranked(2, 4)


def test_an_evaluator_is_no_chief_under_mpi(worker_under):
    shared = {"TF_CONFIG": tf_config(WORKERS, "evaluator", 0), "PMI_SIZE": "3"}
    assert worker_under(**shared, PMI_RANK="2").role == "evaluator"
    with pytest.raises(ValueError, match="rank 0 an evaluator"):
        worker_under(**shared, PMI_RANK="0")


def test_kubeflows_sparse_cluster_has_one_chief(worker_under):
    def under(role, index, **jobs):
        text = tf_config({"worker": {}, "ps": None} | jobs, role, index)
        return worker_under(TF_CONFIG=text.replace('"cluster"', '"sparseCluster"'))

    assert under("worker", 0, worker={"0": "a:1"}, ps=["p:1"]) == ranked(0, 1)
    assert under("worker", 2, worker={"2": "c:1"}) == ranked(2, 3)
    assert under("ps", 1, ps=["q:1"]) == Worker("ps", 1, None, 1, False)
    # Worker 0 would not know of it, and would be a second chief.
    with pytest.raises(ValueError, match=r"TF_CONFIG.*no 'chief' 0"):
        under("chief", 0)


def test_a_slurm_batch_script_is_a_lone_process(worker_under):
    assert worker_under(SLURM_PROCID="0", SLURM_NTASKS="8") == Worker()
    assert worker_under(SLURM_PROCID="0", SLURM_NTASKS="8", SLURM_STEP_ID="0") == ranked(0, 8)
    assert worker_under(SLURM_PROCID="0", SLURM_NTASKS="8", SLURM_STEP_ID="4294967290") == Worker()
    assert worker_under(SLURM_PROCID="3", SLURM_NTASKS="8") == ranked(3, 8)


@pytest.mark.parametrize("fields", [{"role": "a/b"}, {"role": ""}, {"index": -1}, {"index": 1}])
def test_a_worker_refuses_fields_that_could_cost_data(fields):
    with pytest.raises(ValueError, match=r"role|index|chief"):
        Worker(**fields)


def test_pals_has_one_chief_with_no_size_and_inside_a_slurm_job(worker_under):
    batch = {"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}
    assert [worker_under(**batch, PALS_RANKID=r) for r in "01"] == [ranked(0, 1), ranked(1, 2)]
    assert worker_under(PALS_RANKID=" 0\r\n", PALS_LOCAL_SIZE="4") == ranked(0, 4)
    assert worker_under(PALS_RANKID="1", PMI_RANK="1", PMI_SIZE="8") == ranked(1, 8)
    assert worker_under(PALS_RANKID="1", SLURM_PROCID="1", SLURM_STEP_NUM_TASKS="8") == ranked(1, 8)
    with pytest.raises(ValueError, match="PALS_RANKID"):
        worker_under(PALS_RANKID="first")


@pytest.mark.parametrize("outer", [{}, {"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}])
@pytest.mark.parametrize(
    ("rank", "others"), [("PMIX_RANK", {}), ("PMI_ID", {"PMI_PORT": "127.0.0.1:1"})]
)
def test_a_launcher_that_gives_only_a_rank_has_one_chief(worker_under, outer, rank, others):
    for shared in ({}, {"TF_CONFIG": tf_config(WORKERS, "worker", 0)}):
        workers = [worker_under(**outer, **others, **shared, **{rank: r}) for r in "012"]
        assert [(w.rank, w.is_chief) for w in workers] == [(0, True), (1, False), (2, False)]
    with pytest.raises(ValueError, match=rank):
        worker_under(**others, **{rank: "first"})


def test_other_variables_give_such_a_launchers_size(worker_under):
    assert worker_under(PMI_PORT="host:1", PMI_ID="0", MPI_LOCALNRANKS="4") == ranked(0, 4)
    assert worker_under(PMIX_RANK="1", SLURM_PROCID="1", SLURM_STEP_NUM_TASKS="8") == ranked(1, 8)
    assert worker_under(PMI_ID="1") == Worker()
