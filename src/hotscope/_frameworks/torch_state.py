"""The value of `hotscope.external.TORCH`, and how it is put in force on a worker."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

from .torch import process_settings

State = tuple[tuple[str, Any], ...]

# Only in what `propagate` carries: the process that it comes from.
_PROCESS = "process"
# With this in it, a value also sets what the whole process shares.
FROM_ANOTHER_PROCESS = {_PROCESS: b""}


@functools.cache
def _autocast_devices(torch: Any) -> tuple[str, ...]:
    accelerator = torch.accelerator.current_accelerator() if hasattr(torch, "accelerator") else None
    kinds = {"cpu", "cuda", accelerator.type if accelerator else "cpu"}
    return tuple(sorted(filter(torch.amp.is_autocast_available, kinds)))


def _autocast_of(torch: Any) -> tuple[tuple[str, bool, Any], ...]:
    is_on, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    return tuple([(kind, is_on(kind), dtype(kind)) for kind in _autocast_devices(torch)])


def _default_device(torch: Any) -> str:
    # A default device is a function mode. Asking for one takes longer than all the other settings.
    has_modes = torch.overrides.has_torch_function_unary(None)
    return str(torch.get_default_device()) if has_modes else "cpu"


def _of_thread(torch: Any) -> State:
    return (
        ("grad", torch.is_grad_enabled()),
        ("inference", torch.is_inference_mode_enabled()),
        ("autocast", _autocast_of(torch)),
        ("autocast_cache", torch.is_autocast_cache_enabled()),
        ("device", _default_device(torch)),
    )


def get(torch: Any) -> State:
    unusual = [
        (name, value)
        for name, baseline, get, _ in process_settings()
        if (value := get()) != baseline
    ]
    return *_of_thread(torch), *unusual


def notes(torch: Any) -> State:
    """Return what a worker needs to know besides the value."""
    # What a task from another process has set here must be held for the work that it hands on.
    return ((_PROCESS, b"" if _remote_tasks.threads else _remote_tasks.process),)


class _RemoteTasks:
    """The tasks from other processes that are running here, and share the process's settings."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        # A process id is not unique among machines and containers.
        self.process = os.urandom(16)
        self.lock = threading.RLock()
        self.threads: list[int] = []
        self.own_settings: dict[str, Any] = {}

    def enter(self, wanted: dict[str, Any]) -> dict[str, Any]:
        """Put `wanted` in force, and return what to give `exit`."""
        with self.lock:
            before = {name: get() for name, _, get, _ in process_settings()}
            thread, differing = threading.get_ident(), _differing(wanted)
            if differing and any(other != thread for other in self.threads):
                raise RuntimeError(
                    f"this task needs a different {differing[0]} than a task that is already "
                    "running in this process, and PyTorch shares that setting among all threads. "
                    "Run such tasks in worker processes of one thread each, or let the earlier "
                    "tasks finish before you change the setting"
                )
            if not self.threads:
                self.own_settings = before
            self.threads.append(thread)
            try:
                _set_for_process(wanted)
            except BaseException:
                self.exit(before)
                raise
            return before

    def exit(self, before: dict[str, Any]) -> None:
        with self.lock:
            thread = threading.get_ident()
            if thread in self.threads:  # or else the task has forked
                self.threads.remove(thread)
            if set(self.threads) <= {thread}:
                _set_for_process(before if self.threads else self.own_settings)


_remote_tasks = _RemoteTasks()


def _differing(wanted: dict[str, Any]) -> list[str]:
    return [
        name for name, baseline, get, _ in process_settings() if get() != wanted.get(name, baseline)
    ]


def _set_for_process(wanted: dict[str, Any]) -> None:
    for name, baseline, get, set_to in process_settings():
        if get() != (value := wanted.get(name, baseline)):
            set_to(value)


def _require_in_force(wanted: dict[str, Any]) -> None:
    if differing := _differing(wanted):
        raise RuntimeError(
            "cannot apply the captured PyTorch state (hotscope.external.TORCH): this process now "
            f"has a different {', '.join(differing)}, and changing that would affect all of its "
            "threads. Either set it yourself beforehand, or run the work in another process with "
            "propagate(function, also=[TORCH])"
        )


class Scope:
    """It uses the setters, since a task may too, and `with torch.device` does not survive that."""

    def __init__(self, torch: Any, state: dict[str, Any]) -> None:
        self._torch = torch
        self._state = state
        self._inference: Any = None
        self._process_before: dict[str, Any] | None = None

    def __enter__(self) -> None:
        torch, state = self._torch, self._state
        self._before = dict(_of_thread(torch))
        # Entering or leaving inference mode sets grad mode, which so comes second both ways.
        if state["inference"] != self._before["inference"]:
            self._inference = torch.inference_mode(state["inference"])
            self._inference.__enter__()
        try:
            self._set_modes(state)
            if state["device"] != self._before["device"]:
                torch.set_default_device(state["device"])
            if state.get(_PROCESS, _remote_tasks.process) == _remote_tasks.process:
                _require_in_force(state)
            else:
                self._process_before = _remote_tasks.enter(state)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        torch, device = self._torch, self._before["device"]
        if self._process_before is not None:
            _remote_tasks.exit(self._process_before)
        # Autocast drops its cast weights as its outermost block ends. The call must not count as
        # one while it runs, or a training loop in it would go on with the first step's weights.
        torch.autocast_increment_nesting()
        if torch.autocast_decrement_nesting() == 0:
            torch.clear_autocast_cache()
        if self._inference is not None:
            self._inference.__exit__(None, None, None)
        self._set_modes(self._before)
        if _default_device(torch) != device:
            torch.set_default_device(None)
            if _default_device(torch) != device:
                torch.set_default_device(device)

    def _set_modes(self, state: dict[str, Any]) -> None:
        torch = self._torch
        torch.set_grad_enabled(state["grad"])
        torch.set_autocast_cache_enabled(state["autocast_cache"])
        for kind, is_enabled, dtype in state["autocast"]:
            torch.set_autocast_enabled(kind, is_enabled)
            torch.set_autocast_dtype(kind, dtype)
