"""A process's place in its job."""

from __future__ import annotations

import dataclasses
import re
from typing import ClassVar


@dataclasses.dataclass(frozen=True)
class Worker:
    """One process's place in a distributed job. `Worker()` describes a job of a single process.

    Args:
        role: The kind of process, such as "worker", "chief", "ps" or "evaluator".
        index: The process's number among those with the same role, from 0.
        rank: Its number among the processes that train. It is `None` for one that does not train,
            such as a parameter server, and where the rank is not known.
        world_size: How many processes train.
        is_chief: Whether this is the process whose copy of a checkpoint is kept.

    Raises:
        ValueError: `role` is not a name made of letters, digits, `_` and `-`; `index` is not a
            non-negative int; or `is_chief` is true and `index` is not 0.
    """

    role: str = "worker"
    index: int = 0
    rank: int | None = 0
    world_size: int = 1
    is_chief: bool = True
    # Some launchers do not say how large the job is. `world_size` is then the least it can be.
    _is_size_known: ClassVar[bool] = True

    def __post_init__(self) -> None:
        # Both become part of the name of a directory that gets deleted.
        if not isinstance(self.role, str) or not re.fullmatch(r"\w[\w-]*", self.role):
            raise ValueError(
                "a worker's role must be made of letters, digits, '_' and '-', and not start with "
                f"'-', but is {self.role!r}"
            )
        if type(self.index) is not int or self.index < 0:
            raise ValueError(f"a worker's index must be a non-negative int, not {self.index!r}")
        if self.is_chief and self.index != 0:
            raise ValueError(
                f"{self.role} {self.index} cannot be the chief, whose index must be 0; pass "
                "is_chief=False"
            )

    @property
    def _may_have_peers(self) -> bool:
        return self.world_size > 1 or not self.is_chief or not self._is_size_known


def scratch_name(worker: Worker) -> str:
    role = "" if worker.role == "worker" else f"{worker.role}_"
    return f"workertemp_{role}{worker.index}"
