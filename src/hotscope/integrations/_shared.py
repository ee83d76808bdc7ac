"""What the integrations share."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from .._core import core
from .._state import Var, with_options


def import_framework(package: str, title: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"this integration needs {title}, from the extra hotscope[{package}]: {error}"
        ) from error


def trial_variable() -> Var[int]:
    """Return the variable with which a framework is tried, on a version that was not tested."""
    variable = Var("hotscope.integrations.trial", 0)
    variable._is_ours = False  # or Dynamo would not trace its scopes
    return variable


def followable(things: Iterable[Any]) -> tuple[Var[Any], ...]:
    """Return the variables among `things`, or raise if one could not be part of a key now."""
    variables = with_options(things)
    for variable in variables:
        if not isinstance(variable, core.Variable):
            raise TypeError(f"follow takes variables and Configs, not {variable!r}")
        for value in (variable._peek(), variable._get_default()):
            core.require_key(variable, value, False)
    return tuple(dict.fromkeys(variables))
