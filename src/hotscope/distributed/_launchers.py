"""Finds a process's place in the environment that its launcher left."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ._worker import Worker

_TF_CONFIG_WORDS = {"cluster", "task", "chief", "master", "worker", "ps", "evaluator"}


def current_worker() -> Worker:
    """Return this process's `Worker`, from `TF_CONFIG`, torchrun, Open MPI, Hydra or SLURM.

    The innermost launcher wins. With none, a lone process is the chief. A malformed value is a
    `ValueError` that names its variable.
    """
    # A platform may give a whole machine one TF_CONFIG, which torchrun's processes would share.
    is_torchrun = bool(_text("TORCHELASTIC_RUN_ID"))
    return (
        (_from_rank("RANK", "WORLD_SIZE") if is_torchrun else None)
        or _from_tf_config()
        or _from_rank("RANK", "WORLD_SIZE")
        or _from_rank("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        or _from_rank("PMI_RANK", "PMI_SIZE")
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
    raise ValueError(f"{what} must be a whole number from 0 up, not {value!r}")


def _from_rank(rank_variable: str, size_variable: str) -> Worker | None:
    if not (_text(rank_variable) and _text(size_variable)):
        return None
    rank, size = (_whole_number(_text(name), name) for name in (rank_variable, size_variable))
    if rank >= size:
        raise ValueError(f"{rank_variable} is {rank}, but {size_variable} is only {size}")
    return Worker("worker", rank, rank, size, rank == 0)


def _from_slurm() -> Worker | None:
    if worker := _from_rank("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"):
        return worker
    worker = _from_rank("SLURM_PROCID", "SLURM_NTASKS")
    # A batch script is one process, though it has rank 0 and the whole job's task count.
    # It has no step, or one with a reserved number near 2**32.
    is_in_step = re.fullmatch(r"[0-9]{1,9}", _text("SLURM_STEP_ID"))
    return None if worker and worker.is_chief and not is_in_step else worker


def _from_tf_config() -> Worker | None:
    if not (text := _text("TF_CONFIG")):
        return None
    try:
        return _parse_tf_config(_object(json.loads(text, object_pairs_hook=_unique_keys), "it"))
    except json.JSONDecodeError as error:
        raise ValueError(f"TF_CONFIG is not valid JSON: {error}") from None
    except ValueError as error:
        raise ValueError(f"TF_CONFIG is malformed: {error}") from None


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


def _parse_tf_config(config: dict[str, Any]) -> Worker | None:
    jobs = _object(config.get("cluster"), "its cluster")
    for key in (*config, *jobs):
        if key != (usual := key.strip().lower()) and usual in _TF_CONFIG_WORDS:
            raise ValueError(f"its key {key!r} must be spelled {usual!r}")
    cluster = {job: indices for job in jobs if (indices := _indices(job, jobs[job]))}
    task = _object(config.get("task"), "its task")
    role = task.get("type")
    if role is None:
        if sum(map(len, cluster.values())) > 1 or "index" in task:
            raise ValueError("it does not give its task's type")
        return None
    if not isinstance(role, str):
        raise ValueError(f"its task's type must be a string, not {role!r}")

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
