"""Rounds of an agreement, which the preemption guard and a shared save may take turns to use.

An agreement is one blocking collective: each worker passes a list of ints, and all get the
largest that any passed in each position. A worker can fail at any point, and its next round then
meets whichever the others have reached. So every round has the same length:

    phase, -phase, whether this worker has failed, and two numbers that depend on the phase
"""

from __future__ import annotations

import contextlib
import enum
import os
import threading
from collections.abc import Callable, Iterator

Agreement = Callable[[list[int]], list[int]]

# After its own failure, a worker waits this long for the others. They may be stuck in a collective
# of the save, which only its exit will end.
FAILURE_WAIT_SECONDS = 10.0

# The agreements whose workers are out of step for good: a later round would hang, or would pair
# one save with another.
_broken: list[Agreement] = []


class Phase(enum.IntEnum):
    NOTICE = 1
    SAVED = 2
    STAGED = 3
    FOUND = 4
    WRITTEN = 5
    SYNCED = 6
    COMMITTED = 7
    GUARD_ENDS = 8


class Rounds:
    """The rounds of one operation, in the order of `phases`. `task` names it in errors."""

    def __init__(self, agree: Agreement, task: str, *phases: Phase) -> None:
        self._agree, self._task, self._phases = agree, task, list(phases)
        self._process = os.getpid()

    def synchronize(self, first: int = 0, second: int = 0) -> tuple[int, int]:
        """Take the next round. Raises `RuntimeError` on all workers if one has failed."""
        # After an error here, there is nobody left to tell.
        (phase, *later), self._phases = self._phases, []
        if self._agree in _broken:
            raise RuntimeError(
                f"cannot {self._task}: an earlier failure left the workers out of step, so this "
                "agreement can no longer be used"
            )
        is_in_sync, has_failed, first, second = _take_round(self._agree, phase, 0, first, second)
        if has_failed:
            raise RuntimeError(f"another worker failed to {self._task}")
        if not is_in_sync:
            raise RuntimeError(
                f"cannot {self._task}: the workers are out of step. All workers that share an "
                "agreement must make the same atomic_write and PreemptionGuard calls, in the same "
                "order"
            )
        self._phases = later
        return first, second

    def end(self) -> None:
        """Say that every worker is about to raise, so that none needs to be told."""
        self._phases = []

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """If the block raises, tell the others in their next round."""
        try:
            yield
        except BaseException:
            self.report_failure()
            raise

    def report_failure(self) -> None:
        """Tell the others, in their next round, that this worker has failed."""
        phases, self._phases = self._phases, []
        if phases and os.getpid() == self._process and self._agree not in _broken:
            _report(self._agree, phases[0])


def _take_round(agree: Agreement, phase: Phase, *numbers: int) -> tuple[bool, int, int, int]:
    highest, lowest, has_failed, first, second = agree([int(phase), -phase, *numbers])
    if highest != -lowest:
        _broken.append(agree)
    return highest == -lowest, has_failed, first, second


def _report(agree: Agreement, phase: Phase) -> None:
    def report() -> None:
        with contextlib.suppress(Exception):
            _take_round(agree, phase, 1, 0, 0)

    thread = threading.Thread(target=report, name="hotscope: a failed save", daemon=True)
    try:
        thread.start()
        thread.join(FAILURE_WAIT_SECONDS)
    finally:
        if thread.is_alive():
            _broken.append(agree)
