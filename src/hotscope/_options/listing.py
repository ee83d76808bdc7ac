"""Seeing which variables there are, and who bound them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core import core
from .._core.shared import SET_BIT, exported
from .._core.shared.places import text_of_place
from .._core.shared.reasons import safe_repr
from .._variables import Var

if TYPE_CHECKING:
    from .._core.shared.types import Binding


@exported
def variables(prefix: str = "") -> tuple[Var[Any], ...]:
    """Return the declared variables whose names start with `prefix`, sorted by name.

    hotscope's built-in variables are left out unless `prefix` starts with `"hotscope"`. Raises
    `TypeError` if `prefix` is not a string.
    """
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a str, not {prefix!r}")
    return tuple(
        variable
        for name, variable in sorted(core.registry.copy().items())
        if isinstance(variable, Var) and name.startswith(prefix)
        if prefix.startswith("hotscope") or not variable._is_ours
    )


@exported
def describe(prefix: str = "") -> str:
    """Return a text table of the variables whose names start with `prefix`, for debugging.

    Each row has a variable's name, its current value, where that value came from (such as a scope
    or the default) and its help text. If the process was started with `HOTSCOPE_DEBUG=1`, it also
    has the file and line that gave the value. Calling this inside a cached function does not make
    the cache depend on the variables.
    """
    newest: dict[object, Binding] = {}
    for binding in reversed(core.heads()):
        while binding is not None:
            newest.setdefault(binding.variable, binding)
            binding = binding.parent
    rows = [("name", "value", "from", "help")]
    for variable in variables(prefix):
        origin = _origin_of(variable, newest.get(variable))
        rows.append((variable.name, safe_repr(variable._peek(), 40), origin, variable._help))
    cells = [[" ".join(cell.split("\n")) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _origin_of(variable: Var[Any], binding: Binding | None) -> str:
    if binding is not None:
        way, place = "set" if binding.origin & SET_BIT else "scope", binding.origin
    elif variable._get_default() is not variable._declared_default:
        way, place = "set_default", variable._default_place
    else:
        return "default" if variable._env is None else f"environment ({variable._env})"
    return f"{way} at {text}" if (text := text_of_place(place)) else way
