"""The pickled forms of variables and snapshots.

Users store these. The `load_` functions keep their names and their first argument, the format,
and load every earlier format, for good.

Format 1:
    load_variable(1, name, declaring module, kind, propagate, pickled default or None)
    load_snapshot(1, ((variable, value), ...))
    load_propagated(1, snapshot, function)
    load_overlaid(1, ((variable, value), ...), function)
    load_options(1, group, ((option's name, variable), ...))
    load_specialized(1, compiler, maxsize, depends_on, function)
    load_external(1, name, declaring module)
    load_with_externals(1, ((external, value), ...), function)

Format 2 adds the owner, which may be None from format 3 on. Format 1 stands for None:
    load_variable(3, the same five, owner)
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import threading
from typing import Any

from .._core import core
from .._core.shared import PACKAGE
from .._core.shared.chains import from_steps, tell_of, values_of
from .._sources.externals import External
from .._sources.sources import CHANGED_DEFAULTS, listing, read_all_bindings
from .._variables import UNSET, Flag, Stack, Var, changed_defaults, plan_declaration
from .extras import States, with_externals
from .snapshots import bind_to_overlay, bind_to_snapshot
from .trials import check_picklable

FORMAT = 1
_VARIABLE_FORMAT = 3
# The default travels with every task that names its variable, and is seldom needed.
_MAX_DEFAULT_BYTES = 4096
_KINDS: dict[str, type[Var[Any]]] = {kind._kind: kind for kind in (Var, Flag, Stack)}
_MAIN = ("__main__", "__mp_main__")


class _Nesting(threading.local):
    """A default may refer to its own variable."""

    in_default = False


_nesting = _Nesting()


def _check_format(what: str, version: int, newest: int = FORMAT) -> None:
    if version > newest:
        raise pickle.UnpicklingError(
            f"this {what} was pickled in format {version}, but this hotscope reads formats up to "
            f"{newest}; upgrade hotscope"
        )


def reduce_variable(variable: Var[Any]) -> tuple[Any, ...]:
    identity = variable.name, variable._module, variable._kind, variable.propagate
    return load_variable, (_VARIABLE_FORMAT, *identity, _pickled_default(variable), variable.owner)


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
    _check_format("variable", version, _VARIABLE_FORMAT)
    name, module, kind, propagate, pickled_default = payload[:5]
    owner = None if version == 1 else payload[5]
    variable: Var[Any] | None = _declared(name, module)
    if isinstance(variable, External):
        raise pickle.UnpicklingError(f"{name!r} was pickled as a {kind}, but is an External here")
    if variable is None or _is_outdated_stand_in(variable, pickled_default):
        default = UNSET
        with contextlib.suppress(Exception):
            default = pickle.loads(pickled_default)
        if default is UNSET and kind == "Stack":
            raise pickle.UnpicklingError(
                f"declare the stack {name!r} first: its default is unknown"
            )
        variable = plan_declaration(
            _KINDS[kind], module, name, default, None, None, propagate, owner, stand_in=True
        )()
        variable._pickled_default = pickled_default
    if (variable._kind, variable.propagate) != (kind, propagate):
        raise pickle.UnpicklingError(
            f"{name!r} was pickled as a {kind} with propagate={propagate}, but here "
            f"{variable._module} declares it as a {variable._kind} with "
            f"propagate={variable.propagate}"
        )
    return variable


def _declared(name: str, module: str) -> Any:
    """Return what has that name once `module` is imported, where it can be; or None."""
    if name not in core.registry and module not in _MAIN:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    return core.registry.get(name)


def _is_outdated_stand_in(variable: Var[Any], pickled_default: bytes | None) -> bool:
    """A stand-in follows its original, which a notebook may have declared again."""
    is_untouched = variable._is_stand_in and variable._default_set_in is None
    return is_untouched and variable._pickled_default != pickled_default


def reduce_snapshot(snapshot: core.Snapshot) -> tuple[Any, ...]:
    defaults = changed_defaults()
    tell_of(snapshot, lambda: core.report(CHANGED_DEFAULTS, listing(defaults)))
    tell_of(snapshot, read_all_bindings)
    values = defaults | values_of(snapshot)
    check_picklable(values)
    return load_snapshot, (FORMAT, tuple(values.items()))


def load_snapshot(version: int, *payload: Any) -> core.Snapshot:
    _check_format("snapshot", version)
    (values,) = payload
    # A forked worker has the defaults that its parent had set by then, and may since have put back.
    inherited = [v for v in changed_defaults() if v._default_set_in != os.getpid()]
    bindings = {v: v._declared_default for v in inherited} | dict(values)
    return from_steps(tuple((variable, value, False) for variable, value in bindings.items()))


def load_propagated(version: int, *payload: Any) -> Any:
    _check_format("function", version)
    return bind_to_snapshot(*payload)


def reduce_overlaid(values: dict[Var[Any], Any], function: object) -> tuple[Any, ...]:
    check_picklable(values)
    return load_overlaid, (FORMAT, tuple(values.items()), function)


def load_overlaid(version: int, *payload: Any) -> Any:
    _check_format("function", version)
    values, function = payload
    return bind_to_overlay(dict(values), function)


def reduce_external(external: External[Any]) -> tuple[Any, ...]:
    return load_external, (FORMAT, external.name, external._module)


def load_external(version: int, *payload: Any) -> External[Any]:
    _check_format("External", version)
    name, module = payload
    if not isinstance(external := _declared(name, module), External):
        raise pickle.UnpicklingError(
            f"this process has no External {name!r}, which {module} declared; declare it at the "
            "top of a module that workers can import"
        )
    return external


def reduce_with_externals(states: States, function: object) -> tuple[Any, ...]:
    check_picklable(dict(states))
    return load_with_externals, (FORMAT, states, function)


def load_with_externals(version: int, *payload: Any) -> Any:
    _check_format("function", version)
    return with_externals(*payload)


def reduce_options(options: core.Options) -> tuple[Any, ...]:
    """cloudpickle copies a `Config` class that it cannot import, with these."""
    return load_options, (FORMAT, options.group, tuple(options.variables.items()))


def load_options(version: int, *payload: Any) -> core.Options:
    _check_format("Config", version)
    group, variables = payload
    return core.Options(group, dict(variables))


def reduce_specialized(*payload: Any) -> tuple[Any, ...]:
    return load_specialized, (FORMAT, *payload)


def load_specialized(version: int, *payload: Any) -> Any:
    _check_format("function", version)
    from .._compilers.specialize import specialize

    compiler, maxsize, depends_on, function = payload
    return specialize(compiler, maxsize=maxsize, depends_on=depends_on)(function)


for _name, _loader in list(globals().items()):
    if _name.startswith("load_"):
        _loader.__module__ = f"{PACKAGE}._pickling"
