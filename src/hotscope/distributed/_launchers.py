"""Finds a process's place in the environment that its launcher left."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any

from .._frameworks import jax
from ._worker import Worker

_TF_CONFIG_WORDS = {"cluster", "task", "chief", "master", "worker", "ps", "evaluator"}


def current_worker() -> Worker:
    """Return the `Worker` that describes this process's place in its job.

    It uses the process group of `torch.distributed`, or else of `jax.distributed`, if that group
    has more than one rank, and at least as many as the launcher started. Otherwise it reads the
    environment variables of torchrun, Lightning, TensorFlow (`TF_CONFIG`), MPI, PALS, PMIx or
    SLURM. If one launcher ran another, as when SLURM runs torchrun, the inner one counts. With none
    of these, it returns `Worker()`, a single process that is the chief.

    Raises `ValueError`, naming the environment variable, if one of them is malformed.
    """
    worker, member = launched_worker(), member_of_group()
    return member if member and member.world_size >= worker.world_size else worker


def member_of_group() -> Worker | None:
    """Return this process's place in a framework's group of several."""
    for ask in (_place_in_torch, jax.place_in_job):
        rank, size = ask()
        if size > 1:
            return Worker("worker", rank, rank, size, rank == 0)
    return None


def launched_worker() -> Worker:
    # A platform may give a whole machine one TF_CONFIG, which a launcher's processes would share.
    is_torchrun = bool(_text("TORCHELASTIC_RUN_ID"))
    return (
        (_from_rank("RANK", "WORLD_SIZE") if is_torchrun else None)
        or _from_lightning()
        or _from_tf_config()
        or _from_rank("RANK", "WORLD_SIZE")
        or _from_mpi()
        or _from_rank_alone()
        or _from_slurm()
        or Worker()
    )


def _text(variable: str) -> str:
    return os.environ.get(variable, "").lstrip("\ufeff").strip()


def _whole_number(value: object, what: str) -> int:
    if type(value) is int and value >= 0:
        return value
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value.strip()):
        return int(value)
    raise ValueError(f"{what} must be a non-negative integer, not {value!r}")


def _number(variable: str) -> int:
    return _whole_number(_text(variable), variable)


def _from_rank(rank_variable: str, size_variable: str) -> Worker | None:
    if not (_text(rank_variable) and _text(size_variable)):
        return None
    rank, size = _number(rank_variable), _number(size_variable)
    if rank >= size:
        raise ValueError(f"{rank_variable} is {rank}, but {size_variable} is only {size}")
    return Worker("worker", rank, rank, size, rank == 0)


def _from_mpi() -> Worker | None:
    open_mpi = _from_rank("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    return open_mpi or _from_rank("PMI_RANK", "PMI_SIZE")


def _from_rank_alone() -> Worker | None:
    """These launchers give no size, so `world_size` is the least that the job can have."""
    if _text("PMI_PORT") and _text("PMI_ID"):  # Hydra's `mpiexec -pmi-port`
        rank, local_size = _number("PMI_ID"), "MPI_LOCALNRANKS"
    elif _text("PALS_RANKID"):
        rank, local_size = _number("PALS_RANKID"), "PALS_LOCAL_SIZE"
    elif _text("PMIX_RANK"):
        rank, local_size = _number("PMIX_RANK"), None
    else:
        return None
    size = max(rank + 1, _number(local_size) if local_size and _text(local_size) else 1)
    if (slurm := _from_slurm()) and slurm.rank == rank and slurm.world_size >= size:
        return slurm  # srun sets these variables too.
    worker = Worker("worker", rank, rank, size, rank == 0)
    object.__setattr__(worker, "_is_size_known", False)
    return worker


def _place_in_torch() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def _from_lightning() -> Worker | None:
    if not (_text("NODE_RANK") and _text("LOCAL_RANK") and _text("WORLD_SIZE")):
        return None
    # It sets no RANK. One that is too low to be this process's was left by an outer launcher.
    least_rank = _number("LOCAL_RANK") and _number("NODE_RANK") + _number("LOCAL_RANK")
    if _text("RANK") and _number("RANK") >= least_rank:
        return None
    if (outer := _from_mpi() or _from_slurm()) and outer.world_size == _number("WORLD_SIZE"):
        return None  # That one has started every process.
    node, local = (_from_rank(name, "WORLD_SIZE") for name in ("NODE_RANK", "LOCAL_RANK"))
    assert node is not None and local is not None
    if node.index == 0:
        return local
    # The environment does not say how many ranks a node has, but the index must be unique.
    index = node.index * local.world_size + local.index
    return Worker("worker", index, None, local.world_size, False)


def _from_slurm() -> Worker | None:
    if worker := _from_rank("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"):
        return worker
    worker = _from_rank("SLURM_PROCID", "SLURM_NTASKS")
    # A batch script is one process, though it has rank 0 and the whole job's task count.
    # It has no step, or one with a reserved number near 2**32.
    is_in_sync = re.fullmatch(r"[0-9]{1,9}", _text("SLURM_STEP_ID"))
    return None if worker and worker.is_chief and not is_in_sync else worker


def _from_tf_config() -> Worker | None:
    if not (text := _text("TF_CONFIG")):
        return None
    try:
        config = _object(json.loads(text, object_pairs_hook=_unique_keys), "it")
        cluster = _cluster_of(config)
        worker = _task_of(config, cluster)
    except json.JSONDecodeError as error:
        raise ValueError(f"TF_CONFIG is not valid JSON: {error}") from None
    except ValueError as error:
        raise ValueError(f"TF_CONFIG is malformed: {error}") from None
    return worker and _unless_shared_by_ranks(worker, cluster)


def _unless_shared_by_ranks(worker: Worker, cluster: dict[str, list[int]]) -> Worker:
    """Under MPI, TF_CONFIG counts only if it was evidently made for each rank."""
    mpi, tasks = _from_mpi() or _from_rank_alone(), sum(map(len, cluster.values()))
    if mpi is None or mpi.world_size == 1:
        return worker
    size = mpi.world_size if mpi._is_size_known else max(mpi.world_size, tasks)
    if tasks != size:
        if worker.role == "evaluator" and mpi.is_chief:
            raise ValueError(
                "TF_CONFIG makes MPI's rank 0 an evaluator, but its cluster does not have one "
                "task for each MPI rank, so the job may have no chief"
            )
        return worker if worker.role == "evaluator" else mpi
    # MPI's rank 0 may be a task that never saves, such as a parameter server.
    has_other_tasks = worker.world_size < size
    return worker if has_other_tasks or worker.rank == mpi.rank else mpi


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"it has the key {max(keys, key=keys.count)!r} twice")
    return dict(pairs)


def _object(value: object, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object, not {value!r}")
    return value or {}


def _indices(job: str, tasks: object) -> list[int]:
    if isinstance(tasks, dict):
        return sorted(_whole_number(index, f"an index of {job!r}") for index in tasks)
    if not isinstance(tasks, list):
        raise ValueError(f"the job {job!r} must be a list of addresses, not {tasks!r}")
    return list(range(len(tasks)))


def _is_sparse(config: dict[str, Any]) -> bool:
    """Kubeflow's dynamic workers are each told of only a part of their cluster."""
    return "sparseCluster" in config and not config.get("cluster")


def _cluster_of(config: dict[str, Any]) -> dict[str, list[int]]:
    jobs = _object(config.get("sparseCluster" if _is_sparse(config) else "cluster"), "its cluster")
    for key in (*config, *jobs):
        if key != (usual := key.strip().lower()) and usual in _TF_CONFIG_WORDS:
            raise ValueError(f"its key {key!r} must be spelled {usual!r}")
    if _is_sparse(config):
        jobs = {job: tasks for job, tasks in jobs.items() if tasks is not None}
    return {job: indices for job in jobs if (indices := _indices(job, jobs[job]))}


def _task_of(config: dict[str, Any], cluster: dict[str, list[int]]) -> Worker | None:
    task = _object(config.get("task"), "its task")
    role = task.get("type")
    if role is None:
        if sum(map(len, cluster.values())) > 1 or "index" in task:
            raise ValueError("it does not give its task's type")
        return None
    if not isinstance(role, str):
        raise ValueError(f"its task's type must be a string, not {role!r}")

    if _is_sparse(config):
        return _sparse_task(role, _whole_number(task.get("index"), "its task's index"), cluster)
    own_job = cluster.get(role, [0] if role == "evaluator" or not cluster else [])
    index = _whole_number(task.get("index", 0 if own_job == [0] else None), "its task's index")
    if index not in own_job:
        raise ValueError(f"its cluster has no {role!r} {index}")
    chiefs = [(job, i) for job in ("chief", "master") for i in cluster.get(job, ())]
    if len(chiefs) > 1:
        raise ValueError("its cluster has more than one chief or master")
    trainers = chiefs + [("worker", i) for i in cluster.get("worker", ())]
    if not cluster and role in ("chief", "master", "worker"):
        return None
    if not trainers and role != "evaluator":
        raise ValueError("its cluster has no 'chief', 'master' or 'worker'")
    rank = trainers.index((role, index)) if (role, index) in trainers else None
    return Worker(role, index, rank, max(len(trainers), 1), rank == 0 and index == 0)


def _sparse_task(role: str, index: int, cluster: dict[str, list[int]]) -> Worker:
    """Its `world_size` is the least that the job can have."""
    chiefs = len(cluster.get("chief", []) + cluster.get("master", []))
    size = chiefs + max(cluster.get("worker", [-1])) + 1
    if role in ("ps", "evaluator"):
        return Worker(role, index, None, max(size, 1), False)
    if (
        index not in cluster.get(role, ())
        or role not in ("chief", "master", "worker")
        or chiefs > 1
    ):
        raise ValueError(f"its sparseCluster has no {role!r} {index}, or has several chiefs")
    rank = chiefs + index if role == "worker" else 0
    return Worker(role, index, rank, size, rank == 0)
