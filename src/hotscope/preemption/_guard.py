"""The guard that turns a notice into one save, at a step boundary."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Literal

from ..distributed._launchers import launched_worker, member_of_group
from ..distributed._rounds import Agreement, Phase, Rounds
from ..saving import preemption_save_context
from . import _aws, _gcp
from ._metadata import Watcher, stop_all
from ._signals import SignalTrap

# Workers confer about this often, which keeps the cost low for short steps.
CONFER_SECONDS = 0.5
MAX_STEPS_BETWEEN = 64
# How often `step` looks whether the signal handlers, and the lack of a process group, still hold.
INSPECT_SECONDS = 0.05

_CLOUDS = {"gcp": _gcp, "aws": _aws}
_NEEDS_AGREEMENT = (
    "this job has {} workers, which must save the same step: pass agree=torch_agreement(), "
    "jax_agreement() or tensorflow_agreement(strategy), or agree=False if they are independent"
)
_logger = logging.getLogger("hotscope")


class PreemptionGuard:
    """After a notice, `step` calls `save(step)` once, at the same step on every worker, and exits.

    A notice is one of `signals`, a call of `request()`, or word from the metadata service of
    `cloud` ("gcp", "aws" or "auto"). `agree` is `torch_agreement()`, `jax_agreement()`,
    `tensorflow_agreement(...)`, or `False` for workers that are independent. With `exit_code=None`,
    `step` returns `True` instead of raising `SystemExit`.
    """

    def __init__(
        self,
        save: Callable[[Any], object],
        *,
        agree: Agreement | Literal[False] | None = None,
        signals: Iterable[int] | int = (signal.SIGTERM,),
        cloud: Literal["gcp", "aws", "auto"] | None = None,
        exit_code: int | None = 143,
    ) -> None:
        if not callable(save):
            raise TypeError(f"save must be a function of the step, not {save!r}")
        if agree is None and (size := launched_worker().world_size) > 1:
            raise ValueError(_NEEDS_AGREEMENT.format(size))
        if not (agree is None or agree is False or callable(agree)):
            raise TypeError(f"agree must be an agreement or False, not {agree!r}")
        if cloud not in (None, "auto", *_CLOUDS):
            raise ValueError(f"cloud must be 'gcp', 'aws', 'auto' or None, not {cloud!r}")
        if exit_code is not None and type(exit_code) is not int:
            raise TypeError(f"exit_code must be an int or None, not {exit_code!r}")
        self._save, self._cloud, self._exit_code = save, cloud, exit_code
        self._agree = agree or None
        self._trap = SignalTrap(signals, self._notify)
        self._watchers: list[Watcher] = []
        self._notice: str | None = None
        self._process: int | None = None
        self._own_exit: BaseException | None = None
        self._is_open = self._has_logged_notice = self._has_begun_saving = self._has_saved = False
        # With the clock, all that `step` looks at in a lone process with no notice.
        self._needs_attention, self._next_inspection = True, 0.0
        self._steps_between = self._steps_to_go = 1
        self._last_conferred = 0.0
        self._presumes_to_be_alone = agree is None
        self._warn_of_group()

    def __enter__(self) -> PreemptionGuard:
        if self._process is not None:
            raise RuntimeError("a PreemptionGuard can be entered only once")
        self._watchers = [
            watcher
            for name, cloud in _CLOUDS.items()
            if self._cloud == name or (self._cloud == "auto" and cloud.is_evident() is not False)
            for watcher in cloud.watchers()
        ]
        self._trap.open()
        self._process, self._is_open, self._last_conferred = os.getpid(), True, monotonic()
        self._needs_attention = self._agree is not None
        if self._notice is not None:
            self._needs_attention = True
        try:
            for watcher in self._watchers:
                watcher.start(self._notify)
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        self._is_open, self._needs_attention = False, True
        if os.getpid() != self._process:
            return
        try:
            stop_all(self._watchers)
        finally:
            if (
                self._notice is not None
                and isinstance(error, Exception)
                and not self._has_begun_saving
            ):
                _log_why_unsaved(self._notice, error)
            if error is not None and error is self._own_exit:
                self._trap.pending.clear()  # The signal has had its effect.
            elif self._trap.pending and isinstance(error, Exception):
                _logger.error("a pending signal may end the process", exc_info=error)
            self._trap.close()

    def request(self) -> None:
        """Give notice. Any thread, and any signal handler, may call this."""
        self._notify("request()")

    def _notify(self, notice: str) -> None:
        if self._notice is None:
            self._notice = notice
        self._needs_attention = True

    def step(self, step: Any) -> bool:
        """Mark the end of `step`. Workers that agree must all call this equally often."""
        if monotonic() > self._next_inspection:
            self._next_inspection = monotonic() + INSPECT_SECONDS
            self._trap.reclaim()
            self._warn_of_group()
        return self._needs_attention and self._attend(step)

    def _warn_of_group(self) -> None:
        if self._presumes_to_be_alone and (member := member_of_group()):
            self._presumes_to_be_alone = False
            _logger.warning(_NEEDS_AGREEMENT.format(member.world_size))

    def _attend(self, step: Any) -> bool:
        if not self._is_open:
            raise RuntimeError("call step() inside `with PreemptionGuard(...) as guard:`")
        if os.getpid() != self._process:
            return False
        if self._has_begun_saving:
            return self._has_saved
        if self._notice is not None and not self._has_logged_notice:
            self._has_logged_notice = True
            _logger.warning("preemption notice at step %s: %s", step, self._notice)
        if self._agree is not None and not self._any_worker_has_notice(self._agree):
            return False

        try:
            self._save_together(step)
            if self._exit_code is not None:
                raise SystemExit(self._exit_code)
        except BaseException as error:
            self._own_exit = error
            raise
        return True

    def _any_worker_has_notice(self, agree: Agreement) -> bool:
        self._steps_to_go -= 1
        if self._steps_to_go > 0:
            return False
        elapsed = monotonic() - self._last_conferred
        has_notice, slowest_step_microseconds = Rounds(agree, "go on", Phase.NOTICE).confer(
            int(self._notice is not None), int(elapsed / self._steps_between * 1e6)
        )
        # All get the same numbers, and so pick the same step to confer at next.
        steps = int(CONFER_SECONDS * 1e6) // max(slowest_step_microseconds, 1)
        # One quick step says little about the next, so the gap at most doubles.
        steps = min(max(steps, 1), 2 * self._steps_between, MAX_STEPS_BETWEEN)
        self._steps_between = self._steps_to_go = steps
        self._last_conferred = monotonic()
        return bool(has_notice)

    def _save_together(self, step: Any) -> None:
        self._has_begun_saving = True
        _logger.warning("saving step %s for %s", step, self._notice or "another worker's notice")
        if self._agree is None:
            self._save_alone(step)
        else:
            rounds = Rounds(self._agree, f"save step {step}", Phase.SAVED)
            with rounds.reporting_failure():
                self._save_alone(step)
            rounds.confer()
        self._trap.pending.clear()
        self._has_saved = True

    def _save_alone(self, step: Any) -> None:
        started = monotonic()
        try:
            with preemption_save_context():
                self._save(step)
        except BaseException:
            _logger.error("saving step %s failed after %.3f s", step, monotonic() - started)
            raise
        _logger.warning("saved step %s in %.3f s", step, monotonic() - started)


def _log_why_unsaved(notice: str, error: Exception) -> None:
    advice = ""
    if "DataLoader worker" in str(error):
        advice = ". Give the DataLoader worker_init_fn=hotscope.preemption.ignore_notices"
    _logger.error("nothing was saved for %s, since the job raised %r%s", notice, error, advice)
