"""A process's place in its job."""

from __future__ import annotations

import dataclasses
import re
import sys
from typing import Any


@dataclasses.dataclass(frozen=True)
class Worker:
    """A task of a job. With no arguments, a lone process.

    `index` counts within `role`. `rank` counts among the `world_size` tasks that train, and is
    `None` for others, such as parameter servers.

    Raises `ValueError` unless `role` is a plain name and `index` an int from 0 up, or if a chief's
    `index` is not 0.
    """

    role: str = "worker"
    index: int = 0
    rank: int | None = 0
    world_size: int = 1
    is_chief: bool = True

    def __post_init__(self) -> None:
        # Both become part of the name of a directory that gets deleted.
        if not isinstance(self.role, str) or not re.fullmatch(r"\w[\w-]*", self.role):
            raise ValueError(f"a worker's role must be a plain name, not {self.role!r}")
        if type(self.index) is not int or self.index < 0:
            raise ValueError(f"a worker's index must be an int from 0 up, not {self.index!r}")
        if self.is_chief and self.index != 0:
            raise ValueError(f"{self.role} {self.index} cannot be the chief; pass is_chief=False")


def scratch_name(worker: Worker) -> str:
    role = "" if worker.role == "worker" else f"{worker.role}_"
    return f"workertemp_{role}{worker.index}"


def worker_of(strategy: Any) -> Worker:
    """Return who is writing. Of a strategy's worker, only role, index and `is_chief` are known."""
    if strategy is None and "tensorflow" in sys.modules:
        strategy = sys.modules["tensorflow"].distribute.get_strategy()
    if strategy is None:
        return Worker()
    if isinstance(strategy, Worker):
        return strategy
    extended = getattr(strategy, "extended", None)
    if extended is None or not hasattr(extended, "_in_multi_worker_mode"):
        raise TypeError(f"expected a tf.distribute strategy, a Worker or None, not {strategy!r}")

    role = getattr(extended, "_task_type", None) or "worker"
    # TensorFlow calls the evaluator a chief too, which would give two writers.
    if role != "evaluator" and (not extended._in_multi_worker_mode() or extended.should_checkpoint):
        return Worker()
    return Worker(role, int(extended._task_id), rank=None, is_chief=False)
