"""The guard that turns a notice into one save, at a step boundary."""

from __future__ import annotations

import contextlib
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
from ._helpers import protecting_helpers
from ._metadata import stop_all
from ._schedule import Schedule
from ._signals import SignalTrap

# How often `step` looks for a handler that C code has installed, and for a new process group.
HANDLER_CHECK_SECONDS = 0.05

_NO_STEP = object()
_CLOUDS = {"gcp": _gcp, "aws": _aws}
_NEEDS_AGREEMENT = (
    "this job has {} workers, which must save the same step: pass agree=torch_agreement(), "
    "jax_agreement() or tensorflow_agreement(strategy), or agree=False if they are independent"
)
_logger = logging.getLogger("hotscope")


class PreemptionGuard:
    """A context manager for a training loop, which saves a checkpoint and exits on preemption.

        with PreemptionGuard(save) as guard:
            for step in range(steps):
                train()
                guard.step(step)

    A preemption notice is one of `signals`, a call of `request()`, or a warning from the cloud's
    metadata service. After a notice, `guard.step` calls `save` once, at the same step on every
    worker, and raises `SystemExit`. If the notice comes after the last call of `guard.step`, that
    step is saved when the block ends, unless the block raised.

    Args:
        save: A function that writes the checkpoint. It is passed the value given to `guard.step`.
        agree: Required in a job of several workers. Pass `torch_agreement()`, `jax_agreement()` or
            `tensorflow_agreement(strategy)`, or `False` if each worker saves independently.
        signals: The signals that count as a notice. On a thread other than the main one, pass `()`.
        cloud: Whose metadata service to watch: "gcp", "aws", "auto" to detect it, or `None`.
        exit_code: The code to exit with after the save. With `None`, `guard.step` returns `True`
            instead of raising `SystemExit`.

    Raises:
        ValueError: The job has several workers and `agree` is missing, or `cloud` is unknown.
        TypeError: An argument has the wrong type.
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
            raise TypeError(f"save must be a function that takes the step, not {save!r}")
        if agree is None and (worker := launched_worker())._may_have_peers:
            size = worker.world_size
            raise ValueError(_NEEDS_AGREEMENT.format(size if size > 1 else "other"))
        if not (agree is None or agree is False or callable(agree)):
            raise TypeError(
                f"agree must be False or an agreement, such as torch_agreement(), not {agree!r}"
            )
        if cloud not in (None, "auto", *_CLOUDS):
            raise ValueError(f"cloud must be 'gcp', 'aws', 'auto' or None, not {cloud!r}")
        if exit_code is not None and type(exit_code) is not int:
            raise TypeError(f"exit_code must be an int or None, not {exit_code!r}")
        self._save, self._cloud, self._exit_code = save, cloud, exit_code
        self._agree = agree or None
        self._trap = SignalTrap(signals, self._notify)
        self._cleanup = contextlib.ExitStack()
        self._schedule: Schedule | None = None
        self._notice: str | None = None
        self._process: int | None = None
        self._last_step: Any = _NO_STEP
        self._own_exit: BaseException | None = None
        self._is_open = self._has_logged_notice = self._has_begun_saving = self._has_saved = False
        # With the clock, all that `step` looks at in a lone process with no notice.
        self._needs_check, self._next_handler_check = True, 0.0
        self._assumes_single_worker = agree is None
        self._refuse_group()

    def __enter__(self) -> PreemptionGuard:
        if self._process is not None:
            raise RuntimeError("a PreemptionGuard can be entered only once")
        self._refuse_group()
        watchers = [
            watcher
            for name, cloud in _CLOUDS.items()
            if self._cloud == name
            or (self._cloud == "auto" and cloud.detect_locally() is not False)
            for watcher in cloud.watchers()
        ]
        with contextlib.ExitStack() as cleanup:
            self._trap.open()
            cleanup.callback(self._trap.close)
            cleanup.enter_context(protecting_helpers(self._trap.signals))
            cleanup.callback(stop_all, watchers)
            for watcher in watchers:
                watcher.start(self._notify)
            self._cleanup = cleanup.pop_all()
        if self._agree is not None:
            self._schedule = Schedule(self._agree)
        self._process, self._is_open = os.getpid(), True
        self._needs_check = self._agree is not None
        if self._notice is not None:
            self._needs_check = True
        return self

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        self._is_open, self._needs_check = False, True
        if os.getpid() != self._process:
            return
        try:
            if self._schedule is not None:
                self._schedule.close()
            if not self._has_begun_saving:
                self._end(error)
        except BaseException as raised:
            error = raised
            raise
        finally:
            if error is not None and error is self._own_exit:
                self._trap.pending.clear()  # The signal has had its effect.
            elif self._trap.pending and isinstance(error, Exception):
                _logger.error(
                    "the PreemptionGuard's block raised this error; it is logged here because a "
                    "pending signal may end the process before the traceback is printed",
                    exc_info=error,
                )
            self._cleanup.close()

    def request(self) -> None:
        """Ask for a save and exit, as a signal would. Safe in any thread or signal handler."""
        self._notify("request()")

    def _notify(self, notice: str) -> None:
        if self._notice is None:
            self._notice = notice
        self._needs_check = True

    def step(self, step: Any) -> bool:
        """Report that `step` has finished. After a preemption notice, save and exit.

        Returns `False` until a checkpoint has been saved. With `exit_code=None`, it returns `True`
        from then on. Workers that share an agreement must all call this the same number of times.
        """
        self._last_step = step
        if monotonic() > self._next_handler_check:
            self._trap.reclaim()
            self._refuse_group()
            self._next_handler_check = monotonic() + HANDLER_CHECK_SECONDS
        return self._needs_check and self._check_notice()

    def _refuse_group(self) -> None:
        if self._assumes_single_worker and (member := member_of_group()):
            raise ValueError(_NEEDS_AGREEMENT.format(member.world_size))

    def _check_notice(self) -> bool:
        if not self._is_open:
            self._last_step = _NO_STEP
            raise RuntimeError("call step() inside `with PreemptionGuard(...) as guard:`")
        if os.getpid() != self._process:
            return False
        if self._has_begun_saving:
            return self._has_saved
        self._log_notice()
        if self._schedule is None:
            self._save_on_notice(Phase.NOTICE)
        elif self._schedule.count_step():
            self._save_on_notice(Phase.NOTICE)
            if not self._has_begun_saving:
                self._schedule.plan_next()
        return self._has_saved

    def _end(self, error: BaseException | None) -> None:
        can_synchronize = self._schedule is None or self._schedule.can_synchronize()
        if error is None and can_synchronize:
            self._log_notice()
            self._save_on_notice(Phase.GUARD_ENDS)
            return
        # A step that raised is half done, so its state is not worth saving.
        if self._notice is not None and (error is None or isinstance(error, Exception)):
            reason = f"raised {error!r}" if error else "shut its process group down"
            _logger.error("nothing was saved for %s, since the job %s", self._notice, reason)
        if self._agree is not None and can_synchronize:
            Rounds(self._agree, "continue the job", Phase.GUARD_ENDS).report_failure()

    def _log_notice(self) -> None:
        if self._notice and self._last_step is not _NO_STEP and not self._has_logged_notice:
            self._has_logged_notice = True
            _logger.warning("preemption notice at step %s: %s", self._last_step, self._notice)

    def _save_on_notice(self, phase: Phase) -> None:
        has_notice = int(self._notice is not None)
        steps = most_steps = 0 if self._schedule is None else self._schedule.steps
        if self._agree is not None:
            has_notice, most_steps = Rounds(self._agree, "continue the job", phase).synchronize(
                has_notice, steps
            )
        if not has_notice or (self._last_step is _NO_STEP and not most_steps):
            return
        self._refuse_group()
        try:
            self._save_together(self._last_step, is_behind=steps < most_steps)
            if self._exit_code is not None:
                raise SystemExit(self._exit_code)
        except BaseException as error:
            self._own_exit = error
            raise

    def _save_together(self, step: Any, *, is_behind: bool) -> None:
        self._has_begun_saving = True
        if self._agree is None:
            self._save_alone(step)
        else:
            rounds = Rounds(self._agree, f"save step {step}", Phase.SAVED)
            with rounds.reporting_failure():
                if is_behind:
                    raise RuntimeError(
                        "cannot save: this worker has called step() fewer times than another. All "
                        "workers must call step() equally often"
                    )
                self._save_alone(step)
            rounds.synchronize()
        self._has_saved = True
        self._trap.finish_pending()

    def _save_alone(self, step: Any) -> None:
        _logger.warning("saving step %s for %s", step, self._notice or "another worker's notice")
        started = monotonic()
        try:
            with preemption_save_context():
                self._save(step)
        except BaseException:
            _logger.error("saving step %s failed after %.3f s", step, monotonic() - started)
            raise
        _logger.warning("saved step %s in %.3f s", step, monotonic() - started)
