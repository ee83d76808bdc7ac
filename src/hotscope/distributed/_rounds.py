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

# The agreements in which a report of a failure is still waiting for the others.
_occupied: list[Agreement] = []


class Phase(enum.IntEnum):
    NOTICE = 1
    SAVED = 2
    STAGED = 3
    FOUND = 4
    WRITTEN = 5
    COMMITTED = 6


class _OutOfStepError(RuntimeError):
    """All workers know of the failure, and some have no round left in which to hear of it again."""


class Rounds:
    """The rounds of one undertaking, in the order of `phases`. `task` names it in errors."""

    def __init__(self, agree: Agreement, task: str, *phases: Phase) -> None:
        self._agree, self._task, self._phases = agree, task, list(phases)
        self._process = os.getpid()

    def confer(self, first: int = 0, second: int = 0) -> tuple[int, int]:
        """Take the next round. Raises `RuntimeError` on all workers if one has failed."""
        # After an error here, there is nobody left to tell.
        (phase, *later), self._phases = self._phases, []
        if self._agree in _occupied:
            raise _OutOfStepError(f"cannot {self._task}: the others have yet to hear of a failure")
        highest, lowest, has_failed, first, second = self._agree(
            [int(phase), -phase, 0, first, second]
        )
        if has_failed:
            error = RuntimeError if highest == -lowest else _OutOfStepError
            raise error(f"another worker failed to {self._task}")
        if highest != -lowest:
            raise _OutOfStepError(
                f"cannot {self._task}: the workers are out of step; all must make the same calls "
                "with their agreement, in the same order"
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
        except BaseException as error:
            phases, self._phases = self._phases, []
            if phases and os.getpid() == self._process and not _is_known_to_all(error):
                _report(self._agree, phases[0])
            raise


def _is_known_to_all(error: BaseException) -> bool:
    causes = [error]
    for cause in causes:
        causes += [c for c in (cause.__cause__, cause.__context__) if c and c not in causes]
    return any(isinstance(cause, _OutOfStepError) for cause in causes)


def _report(agree: Agreement, phase: Phase) -> None:
    def report() -> None:
        with contextlib.suppress(Exception):
            agree([int(phase), -phase, 1, 0, 0])
        _occupied.remove(agree)

    if agree not in _occupied:
        _occupied.append(agree)
        thread = threading.Thread(target=report, name="hotscope: a failed save", daemon=True)
        thread.start()
        thread.join(FAILURE_WAIT_SECONDS)
