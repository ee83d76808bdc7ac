"""The pickled forms of variables and snapshots.

Users store these. The `load_` functions keep their names and their first argument, the format,
and load every earlier format, for good.

Format 1:
    load_variable(1, name, declaring module, kind, propagate, pickled default or None)
    load_snapshot(1, ((variable, value), ...))
    load_propagated(1, snapshot, function)
"""

from __future__ import annotations

import contextlib
import importlib
import pickle
import sys
import threading
from typing import TYPE_CHECKING, Any

from hotscope._backend import core
from hotscope._common import upward
from hotscope._reads.chains import changed_defaults, from_steps, visible_values
from hotscope._reads.sources import ALL_BINDINGS, CHANGED_DEFAULTS
from hotscope._variables import UNSET, Flag, Stack, Var, declare

if TYPE_CHECKING:
    from types import FrameType

FORMAT = 1
# The default travels with every task that names its variable, and is seldom needed.
_MAX_DEFAULT_BYTES = 4096
_KINDS: dict[str, type[Var[Any]]] = {kind._kind: kind for kind in (Var, Flag, Stack)}
_MAIN = ("__main__", "__mp_main__")


class _Nesting(threading.local):
    """A value may refer to the variable or the snapshot that holds it."""

    in_trial = False
    in_default = False


_nesting = _Nesting()


def _check_format(what: str, version: int) -> None:
    if version > FORMAT:
        raise pickle.UnpicklingError(
            f"this {what} was pickled in format {version}, but this hotscope reads formats up to "
            f"{FORMAT}; upgrade hotscope"
        )


def reduce_variable(variable: Var[Any]) -> tuple[Any, ...]:
    identity = variable.name, variable._module, variable._kind, variable.propagate
    return load_variable, (FORMAT, *identity, _pickled_default(variable))


def _pickled_default(variable: Var[Any]) -> bytes | None:
    if _nesting.in_default:
        return None
    _nesting.in_default = True
    try:
        data = pickle.dumps(variable._declared_default, protocol=4)
    except Exception:
        return None
    finally:
        _nesting.in_default = False
    return data if len(data) <= _MAX_DEFAULT_BYTES or variable._module in _MAIN else None


def load_variable(version: int, *payload: Any) -> Var[Any]:
    _check_format("variable", version)
    name, module, kind, propagate, pickled_default = payload
    if name not in core.registry and module not in _MAIN:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise

    variable: Var[Any] | None = core.registry.get(name)
    # A stand-in follows its original, which a notebook may have declared again.
    if variable is None or (variable._is_stand_in and not variable._default_was_set):
        default = UNSET
        with contextlib.suppress(Exception):
            default = pickle.loads(pickled_default)
        if default is UNSET and kind == "Stack":
            raise pickle.UnpicklingError(
                f"declare the stack {name!r} first: its default is unknown"
            )
        return declare(_KINDS[kind], module, name, default, None, None, propagate, stand_in=True)
    if (variable._kind, variable.propagate) != (kind, propagate):
        raise pickle.UnpicklingError(
            f"{name!r} was pickled as a {kind} with propagate={propagate}, but here "
            f"{variable._module} declares it as a {variable._kind} with "
            f"propagate={variable.propagate}"
        )
    return variable


def reduce_snapshot(snapshot: core.Snapshot) -> tuple[Any, ...]:
    defaults = changed_defaults()
    CHANGED_DEFAULTS.note(defaults)
    ALL_BINDINGS.note(snapshot._head)
    values = defaults | visible_values(snapshot._head)
    if not _nesting.in_trial:
        pickler = _calling_pickler()
        for variable, value in values.items():
            _check_picklable(variable, value, pickler)
    return load_snapshot, (FORMAT, tuple(values.items()))


def load_snapshot(version: int, *payload: Any) -> core.Snapshot:
    _check_format("snapshot", version)
    (values,) = payload
    return from_steps(tuple((variable, value, False) for variable, value in values))


def load_propagated(version: int, *payload: Any) -> Any:
    _check_format("function", version)
    return upward.bind_to_snapshot(*payload)


for _loader in (load_variable, load_snapshot, load_propagated):
    _loader.__module__ = "hotscope._pickling"


def _calling_pickler() -> Any:
    """Return the class of the pickler at work. cloudpickle's can do more than the standard one."""
    frame: FrameType | None = sys._getframe(2)
    if frame is not None and frame.f_code.co_name == "__reduce__":
        frame = frame.f_back
    names = {} if frame is None else frame.f_locals
    for candidate in (type(names.get("self")), names.get("cls")):
        if isinstance(candidate, type) and issubclass(candidate, (pickle.Pickler, pickle._Pickler)):
            return candidate
    return pickle.Pickler


class _Discard:
    def write(self, data: object) -> None:
        pass


def _check_picklable(variable: core.Variable[Any], value: object, pickler_class: Any) -> None:
    """The pickler's own error would not say whose value it was."""
    error = _trial(pickle.Pickler(_Discard(), pickle.HIGHEST_PROTOCOL), value)
    if error is not None and pickler_class is not pickle.Pickler:
        try:
            error = _trial(pickler_class(_Discard()), value)
        except TypeError:
            return  # We cannot make one of these, so the real attempt must tell.
    if error is not None:
        raise pickle.PicklingError(
            f"the value of {variable.name!r} cannot be pickled ({error}); "
            "declare it with propagate=False to leave it behind"
        ) from error


def _trial(pickler: pickle.Pickler, value: object) -> Exception | None:
    _nesting.in_trial = True
    try:
        pickler.dump(value)
    except Exception as error:
        return error
    finally:
        _nesting.in_trial = False
    return None
