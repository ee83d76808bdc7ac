"""At which steps workers synchronize.

They must all pick the same step, so none can go by its own clock, and a number of steps that is
fixed in advance takes too long once steps become slower. Synchronizing at every step is right,
but costs milliseconds. So, a while after each synchronization, a thread on each worker proposes
the step that is under way, and the latest proposal wins. No step ends while that is being decided.
"""

from __future__ import annotations

import math
import threading

from ..distributed import _rounds
from ..distributed._rounds import Agreement
from ._agreements import EngineAgreement

# With the step under way, this is less than two steps or a second, whichever is longer.
PAUSE_SECONDS = 0.4


class Schedule:
    """Counts a guard's steps. Each is due if the agreement has no `background` one."""

    def __init__(self, agree: Agreement) -> None:
        self._engine = agree if isinstance(agree, EngineAgreement) else None
        self._background: Agreement | None = None
        if self._engine is not None:  # A guard inside another finds it taken.
            self._background, self._engine.background = self._engine.background, None
        self.steps = 0
        self._due: float = 1
        self._error: Exception | None = None
        self._lock, self._wakeup = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def count_step(self) -> bool:
        """Return whether the workers synchronize at this one."""
        with self._lock:
            if self._error is not None:
                raise self._error
            self.steps += 1
            return self._background is None or self.steps >= self._due

    def plan_next(self) -> None:
        if self._background is not None:
            self._due = math.inf
            self._thread = threading.Thread(
                target=self._decide,
                args=(self._background,),
                name="hotscope: schedule",
                daemon=True,
            )
            self._thread.start()

    def _decide(self, background: Agreement) -> None:
        self._wakeup.wait(PAUSE_SECONDS)
        with self._lock:
            try:
                if self.can_synchronize():
                    (self._due,) = background([self.steps + 1])
            except Exception as error:
                self._error = error

    def can_synchronize(self) -> bool:
        """The job may shut its engine down before it leaves the guard."""
        return self._engine is None or self._engine.is_running()

    def close(self) -> None:
        """Take the round that the other workers' threads expect, and release `background`."""
        self._wakeup.set()
        if self._thread is not None:
            self._thread.join(_rounds.FAILURE_WAIT_SECONDS)
            if self._thread.is_alive():
                return
        if self._engine is not None and self._background is not None:
            self._engine.background = self._background
