"""How much CPU time --recompute may take, and how the caches share it."""

from __future__ import annotations

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ._calls import thread
from ._child import is_child
from ._findings import Site

_process = os.getpid()
_getpid, _process_time, _thread_time = os.getpid, time.process_time, time.thread_time


class Budget:
    """It has `free_seconds` at the start, and gains `share` of the time that the program uses."""

    _spent_in_this_process = 0.0  # by all budgets

    def __init__(self, free_seconds: float, share: float) -> None:
        self._free_seconds, self._share, self._spent = free_seconds, share, 0.0
        self._spent_by: defaultdict[Site, float] = defaultdict(float)
        self._requests: defaultdict[Site, int] = defaultdict(int)
        # The number of the next request that is worth a look at the clock.
        self._next_request: defaultdict[Site, int] = defaultdict(int)

    def allows(self, site: Site, seconds: float = 0) -> bool:
        # The busier a cache is, the sooner it stops, so there is always time for one that is not.
        weight = 2 * math.log10(2 + self._requests[site])
        return self._spent + weight * self._spent_by[site] + seconds < self._total()

    def is_ample(self) -> bool:
        return 2 * self._spent < self._total()

    def _total(self) -> float:
        return self._free_seconds + self._share * (_process_time() - Budget._spent_in_this_process)

    def charge_for_child(self, site: Site, user_seconds: float, system_seconds: float) -> None:
        # Forking and copying pages cost the parent about as much as they cost the child.
        self.charge(site, user_seconds + 2 * system_seconds)
        Budget._spent_in_this_process += system_seconds

    def charge(self, site: Site, seconds: float) -> None:
        self._spent += seconds
        self._spent_by[site] += seconds

    def limits(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Skip `step` unless there is time for it. What it reads is not the program's read."""

        def run(site: Site, *args: Any) -> Any:
            if thread.is_checking or site.is_given_up or site.is_ignored:
                return None
            if not is_child():
                count = self._requests[site] = self._requests[site] + 1
                if count < self._next_request[site]:
                    return None
                # The program's own children are not audited.
                if not self.allows(site) or _getpid() != _process:
                    self._next_request[site] = count + count // 100
                    return None
            start, call, thread.call, thread.is_checking = _thread_time(), thread.call, None, True
            try:
                return step(site, *args)
            finally:
                thread.call, thread.is_checking = call, False
                self.charge(site, seconds := _thread_time() - start)
                Budget._spent_in_this_process += seconds

        return run


# They are apart, so that a cache with many misses and few hits still has each hit checked.
SAMPLES = Budget(1, 0.2)
CONTROLS = Budget(0.5, 0.1)
CHECKS = Budget(2, 0.5)
