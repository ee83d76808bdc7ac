"""Other libraries' state, wrapped for use in cache keys and for carrying to workers.

`TORCH`, `JAX`, `NUMPY`, `SKLEARN` and `DECIMAL` are ready-made `External`s for settings such as
PyTorch's grad mode and NumPy's `errstate`. `ALL` is a tuple of all five. The value of each is a
tuple of (setting, value) pairs, or `None` until the program has imported that library. Programs
store these values in pickles and digests, so later releases keep each setting's name and format.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ._frameworks import jax_state, torch_state
from ._frameworks.versions import imported
from ._sources.externals import External

__all__ = ["ALL", "DECIMAL", "JAX", "NUMPY", "SKLEARN", "TORCH", "External"]

_State = tuple[tuple[str, Any], ...]


def _of_library(
    package: str,
    get: Callable[[Any], _State],
    scope: Callable[[Any, dict[str, Any]], AbstractContextManager[object]],
    notes: Callable[[Any], _State] | None = None,
) -> External[_State | None]:
    def get_if_imported() -> _State | None:
        return None if (library := imported(package)) is None else get(library)

    def scope_of(state: _State | None) -> AbstractContextManager[object]:
        # With nothing to apply, the worker's own state is still put back afterwards.
        if state is None and (state := with_notes(get_if_imported())) is None:
            return contextlib.nullcontext()
        return scope(imported(package) or importlib.import_module(package), dict(state))

    def with_notes(state: _State | None) -> _State | None:
        return state if state is None or notes is None else (*state, *notes(imported(package)))

    external = External(f"hotscope.external.{package}", get_if_imported, scope_of)
    external._for_worker = with_notes
    return external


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


TORCH = _of_library("torch", torch_state.get, torch_state.Scope, torch_state.notes)
JAX = _of_library("jax", jax_state.get, jax_state.Scope, jax_state.notes)
NUMPY = _of_library("numpy", _get_numpy, lambda numpy, state: numpy.errstate(**state))
SKLEARN = _of_library(
    "sklearn",
    lambda sklearn: tuple(sorted(sklearn.get_config().items())),
    lambda sklearn, state: sklearn.config_context(**state),
)
DECIMAL = _of_library("decimal", _get_decimal, _decimal_scope)
ALL = TORCH, JAX, NUMPY, SKLEARN, DECIMAL
