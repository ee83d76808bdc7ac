"""The value of `hotscope.external.JAX`, and how it is put in force on a thread."""

from __future__ import annotations

import functools
import threading
from typing import Any

from . import jax as internals

State = tuple[tuple[str, Any], ...]

_ALWAYS_LISTED = (
    "enable_x64",
    "default_matmul_precision",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "disable_jit",
    "default_device",
)
# Listed only where they differ from these values, which are fixed whatever the defaults of a
# version are. So stored digests and pickles hold, and a version may lack an option.
_BASELINE: dict[str, object] = {
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "random_seed_offset": 0,
    "enable_custom_prng": False,
    "safer_randint": True,
    "high_dynamic_range_gumbel": False,
    "random_normal_mode": "low",
    "legacy_random_uniform": True,
    "default_dtype_bits": "64",
    "explicit_x64_dtypes": "warn",
    "pmap_no_rank_reduction": True,
    "accurate_erf_inv": True,
    "accurate_logistic": False,
    "tanh_sech_jvp": False,
    "use_hlo_logistic_lowering": None,
    "cpu_flush_subnormals": True,
}
_MESHES = "mesh", "abstract_mesh", "entered_meshes"
# Only in what `propagate` carries: the options that the caller had overridden on its thread.
_OVERRIDDEN = "overridden"


class _InheritedOverrides(threading.local):
    def __init__(self) -> None:
        # The overrides that stand in for another thread's or process's `jax.config.update`.
        self.values: dict[str, object] = {}


_inherited = _InheritedOverrides()


@functools.cache
def _options() -> dict[str, Any]:
    found = {name: internals.option(name) for name in (*_ALWAYS_LISTED, *_BASELINE)}
    return {name: option for name, option in found.items() if option is not None}


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, str, int):
        return value
    if hasattr(value, "platform"):
        return value.platform, value.id
    # Some versions give an enum of a private module, and take its text.
    return value.value if isinstance(value.value, str) else value.name.lower()


def get(jax: Any) -> State:
    state = []
    for name, option in _options().items():
        value = option.value
        if name not in _BASELINE:
            state.append((name, _plain(value)))
        elif value != _BASELINE[name] and (value := _plain(value)) != _BASELINE[name]:
            state.append((name, value))
    return *state, *_meshes()


def _meshes() -> State:
    state: list[tuple[str, Any]] = []
    if internals.has_set_mesh():
        concrete, abstract = internals.mesh_parts()
        if mesh := internals.mesh_as_data(concrete.value):
            state.append(("mesh", mesh))
        if mesh := internals.mesh_as_data(abstract.value):
            state.append(("abstract_mesh", mesh))
    if entered := internals.entered_meshes():
        state.append(("entered_meshes", tuple(map(internals.mesh_as_data, entered))))
    return tuple(state)


def notes(jax: Any) -> State:
    """Return what a worker needs to know besides the value."""
    unset, inherited = internals.unset(), _inherited.values
    names = [n for n, o in _options().items() if o.get_local() is not inherited.get(n, unset)]
    return ((_OVERRIDDEN, tuple(names)),) if names else ()


@functools.cache
def _yield_to_updates(name: str) -> None:
    """Let `jax.config.update` through an inherited override, on the thread that calls it."""
    option = _options()[name]
    stock = option._update_global_hook

    def on_update(value: object) -> None:
        if stock is not None:
            stock(value)
        if name in _inherited.values and option.get_local() is _inherited.values[name]:
            _inherited.values[name] = value
            internals.override(option, value)

    option._update_global_hook = on_update


class Scope:
    """Overrides each option on this thread, and afterwards also undoes what the block left."""

    def __init__(self, jax: Any, state: dict[str, Any]) -> None:
        self._overridden = state.pop(_OVERRIDDEN, ())
        self._meshes = {name: state.pop(name) for name in _MESHES if name in state}
        if unknown := state.keys() - _options().keys():
            raise ValueError(f"JAX {internals.version()} has no option jax_{min(unknown)}")
        self._wanted = _BASELINE | state

    def __enter__(self) -> None:
        parts = *_options().values(), *(internals.mesh_parts() if internals.has_set_mesh() else ())
        self._overrides = [(part, part.get_local()) for part in parts]
        self._entered_meshes = internals.entered_meshes()
        self._inherited, _inherited.values = _inherited.values, {}
        try:
            self._set_options()
            self._set_meshes()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        _inherited.values = self._inherited
        for part, override in self._overrides:
            if part.get_local() is not override:
                internals.override(part, override)
        if internals.entered_meshes() != self._entered_meshes:
            internals.set_entered_meshes(self._entered_meshes)

    def _set_options(self) -> None:
        unset = internals.unset()
        for name, option in _options().items():
            if (value := self._wanted.get(name, unset)) is unset:
                continue
            if _plain(option.value) == value:
                value = option.value  # Another thread's update must not reach the task.
            else:
                if name == "default_device" and isinstance(value, tuple):
                    value = internals.device_from_data(value)
                value = internals.parsed(option, value)
            internals.override(option, value)
            if name not in self._overridden:
                _yield_to_updates(name)
                _inherited.values[name] = value

    def _set_meshes(self) -> None:
        wanted = self._meshes
        if wanted == dict(_meshes()):
            return
        entered = [internals.mesh_from_data(data) for data in wanted.get("entered_meshes", ())]
        internals.set_entered_meshes(entered)
        internals.set_meshes(wanted.get("mesh"), wanted.get("abstract_mesh"))
