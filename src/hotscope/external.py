"""Other libraries' state, for cache keys and for carrying to workers.

Each value is a tuple of (setting, value) pairs, or `None` until the program has imported the
library. Values are pickled and digested, so a setting keeps its name and its form for good.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ._reads.externals import External

__all__ = ["ALL", "DECIMAL", "JAX", "NUMPY", "SKLEARN", "TORCH", "External"]

_State = tuple[tuple[str, Any], ...]


def _of_library(
    package: str,
    get: Callable[[Any], _State],
    scope: Callable[[Any, dict[str, Any]], AbstractContextManager[object]],
) -> External[_State | None]:
    def imported() -> Any:
        library = sys.modules.get(package)
        return None if library and getattr(library.__spec__, "_initializing", False) else library

    def get_if_imported() -> _State | None:
        return None if (library := imported()) is None else get(library)

    def scope_of(state: _State | None) -> AbstractContextManager[object]:
        # With nothing to apply, the worker's own state is still put back afterwards.
        if state is None and (state := get_if_imported()) is None:
            return contextlib.nullcontext()
        return scope(imported() or importlib.import_module(package), dict(state))

    return External(f"hotscope.external.{package}", get_if_imported, scope_of)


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


def _get_torch(torch: Any) -> _State:
    return (
        ("grad", torch.is_grad_enabled()),
        ("inference", torch.is_inference_mode_enabled()),
        ("autocast", _autocast_of(torch)),
        ("autocast_cache", torch.is_autocast_cache_enabled()),
        ("device", _default_device(torch)),
    )


class _TorchScope:
    """It uses the setters, since a task may too, and `with torch.device` does not survive that."""

    def __init__(self, torch: Any, state: dict[str, Any]) -> None:
        self._torch = torch
        self._state = state
        self._inference: Any = None

    def __enter__(self) -> None:
        torch, state = self._torch, self._state
        self._before = dict(_get_torch(torch))
        # Entering or leaving inference mode sets grad mode, which so comes second both ways.
        if state["inference"] != self._before["inference"]:
            self._inference = torch.inference_mode(state["inference"])
            self._inference.__enter__()
        try:
            self._set_modes(state)
            if state["device"] != self._before["device"]:
                torch.set_default_device(state["device"])
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        torch, device = self._torch, self._before["device"]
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


# Each is a context manager of `jax`, and with `jax_` before it an attribute of `jax.config`.
_JAX_SETTINGS = (
    "enable_x64",
    "default_matmul_precision",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "disable_jit",
)


def _get_jax(jax: Any) -> _State:
    config = jax.config
    values = [getattr(config, f"jax_{name}") for name in _JAX_SETTINGS]
    device = config.jax_default_device
    if not (device is None or isinstance(device, str)):
        device = device.platform, device.id
    # Some versions give an enum of a private module, and take its value.
    plain = [getattr(value, "value", value) for value in values]
    return *zip(_JAX_SETTINGS, plain, strict=True), ("default_device", device)


def _jax_scope(jax: Any, state: dict[str, Any]) -> AbstractContextManager[object]:
    if isinstance(state["default_device"], tuple):
        platform, number = state["default_device"]
        found = [device for device in jax.devices(platform) if device.id == number]
        if not found:
            raise ValueError(f"this process has no JAX device {platform}:{number}")
        state["default_device"] = found[0]
    return _Nested([getattr(jax, name)(value) for name, value in state.items()])


class _Nested:
    """An `ExitStack` would take longer than JAX's context managers, whose exits do not raise."""

    def __init__(self, managers: list[Any]) -> None:
        self._managers = managers

    def __enter__(self) -> None:
        for count, manager in enumerate(self._managers):
            try:
                manager.__enter__()
            except BaseException:
                del self._managers[count:]
                self.__exit__()
                raise

    def __exit__(self, *exc_info: object) -> None:
        for manager in reversed(self._managers):
            manager.__exit__(None, None, None)


def _get_numpy(numpy: Any) -> _State:
    modes = numpy.geterr()
    if "call" in modes.values() or "log" in modes.values():
        modes["call"] = numpy.geterrcall()
    return tuple(sorted(modes.items()))


_DECIMAL_SETTINGS = "prec", "rounding", "Emin", "Emax", "capitals", "clamp"


def _get_decimal(decimal: Any) -> _State:
    context = decimal.getcontext()
    traps = tuple(sorted([signal.__name__ for signal, is_on in context.traps.items() if is_on]))
    return *[(name, getattr(context, name)) for name in _DECIMAL_SETTINGS], ("traps", traps)


@functools.lru_cache(maxsize=16)
def _decimal_context(decimal: Any, traps: tuple[str, ...], **settings: Any) -> Any:
    return decimal.Context(flags=[], traps=[getattr(decimal, name) for name in traps], **settings)


def _decimal_scope(decimal: Any, state: dict[str, Any]) -> Any:
    return decimal.localcontext(_decimal_context(decimal, **state))  # which enters a copy


TORCH = _of_library("torch", _get_torch, _TorchScope)
JAX = _of_library("jax", _get_jax, _jax_scope)
NUMPY = _of_library("numpy", _get_numpy, lambda numpy, state: numpy.errstate(**state))
SKLEARN = _of_library(
    "sklearn",
    lambda sklearn: tuple(sorted(sklearn.get_config().items())),
    lambda sklearn, state: sklearn.config_context(**state),
)
DECIMAL = _of_library("decimal", _get_decimal, _decimal_scope)
ALL = TORCH, JAX, NUMPY, SKLEARN, DECIMAL
