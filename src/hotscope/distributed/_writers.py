"""Who is writing, from the argument that says so."""

from __future__ import annotations

import sys
from typing import Any

from ._launchers import current_worker
from ._worker import Worker


def worker_of(strategy: Any) -> Worker:
    """Return the `Worker` for `strategy`. TensorFlow's gives only role, index and `is_chief`."""
    if isinstance(strategy, Worker):
        return strategy
    if strategy is not None:
        return _worker_in_cluster(strategy) or Worker()
    tf = sys.modules.get("tensorflow")
    if tf is not None and (worker := _worker_in_cluster(tf.distribute.get_strategy())):
        return worker
    # The tasks of one launcher may be independent, so neither answer is safe to assume.
    if (worker := current_worker())._may_have_peers:
        raise ValueError(
            f"this process is {worker.role} {worker.index} in a job of several workers, so the "
            "strategy argument is required. Pass current_worker() if every worker runs this save "
            "(atomic_write then also needs agree=), or Worker() if no other process writes this "
            "path"
        )
    return Worker()


def _worker_in_cluster(strategy: Any) -> Worker | None:
    extended = getattr(strategy, "extended", None)
    if extended is None or not hasattr(extended, "_in_multi_worker_mode"):
        raise TypeError(f"expected a tf.distribute strategy, a Worker or None, not {strategy!r}")
    role = getattr(extended, "_task_type", None) or "worker"
    # TensorFlow calls the evaluator a chief too, which would give two writers.
    if role != "evaluator":
        if not extended._in_multi_worker_mode():
            return None
        if extended.should_checkpoint:
            return Worker()
    return Worker(role, int(extended._task_id), rank=None, is_chief=False)
