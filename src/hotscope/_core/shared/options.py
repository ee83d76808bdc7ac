"""The slow paths of a `Config`: its errors, and its pickled form."""

from __future__ import annotations

from .. import core
from . import PICKLE_FORMAT, check_format, stored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def options_of(cls: type) -> core.Options:
    try:
        options: core.Options = cls.__options__  # type: ignore[attr-defined]
    except AttributeError:
        raise TypeError(f"{cls.__qualname__} has no options; declare them in a subclass") from None
    return options


def unknown_option_error(cls: type, name: str, error: type[Exception]) -> Exception:
    message = f"{cls.__qualname__} has no option {name!r}"
    if hasattr(cls, "__options__") and not name.startswith("__"):
        import difflib

        for nearest in difflib.get_close_matches(name, options_of(cls).variables, 1, cutoff=0):
            message += f"; the nearest is {nearest!r}"
    return error(message)


def require_settable(config: core.ConfigBase, name: str) -> None:
    if not hasattr(getattr(type(config), name, None), "__set__"):
        raise unknown_option_error(type(config), name, AttributeError)


def reduce_options(options: core.Options) -> tuple[Any, ...]:
    """cloudpickle copies a `Config` class that it cannot import, with these."""
    return load_options, (PICKLE_FORMAT, options.group, tuple(options.variables.items()))


@stored
def load_options(version: int, *payload: Any) -> core.Options:
    check_format("Config", version)
    group, variables = payload
    return core.Options(group, dict(variables))
