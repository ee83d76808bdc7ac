"""The parts of `Config` that must be fast."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, final

from .. import shared
from ..shared import UNSET
from .chain import Boundary
from .scopes import Scope, computed_scope
from .variables import Variable


@final
class Options:
    """The variables of one `Config`, by the names of its options. They join `group`."""

    def __init__(self, group: str, variables: dict[str, Any]) -> None:
        self.group = group
        self.variables = dict(variables)
        self.boundary = Boundary(group, next(iter(variables.values()), None))
        for variable in variables.values():
            variable._group = group

    def __reduce__(self) -> Any:
        return shared.options.reduce_options(self)


@shared.stored
class ConfigBase:
    """The base of `Config`. The native one reads an option without calling its property."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str, /) -> Any:
            if hasattr(type(self), name):  # Let a property raise its own error.
                return object.__getattribute__(self, name)
            raise shared.options.unknown_option_error(type(self), name, AttributeError)

    def __set_attribute__(self, name: str, value: object, /) -> None:
        """`Config.__setattr__`. As a slot of a native base, it would bar `object.__setattr__`."""
        shared.options.require_settable(self, name)
        super().__setattr__(name, value)

    def as_dict(self, /) -> dict[str, Any]:
        """Return a new dict of each option's current value, in declaration order."""
        variables = shared.options.options_of(type(self)).variables
        return {name: Variable.get(variable, UNSET) for name, variable in variables.items()}

    def scope(self, /, **values: Any) -> Scope:
        """Return a context manager, also usable as a decorator, that binds the given options.

        Assignments made inside it to any option of this `Config` are undone when it ends. Passing
        `UNSET`, which `as_dict` reports for an option with no value, binds that option to no value.
        Raises `TypeError` for an unknown option, and whatever `validate` raises.
        """
        options = shared.options.options_of(type(self))
        steps: list[Any] = [options.boundary]
        for name, value in values.items():
            if name not in options.variables:
                raise shared.options.unknown_option_error(type(self), name, TypeError)
            variable = options.variables[name]
            if variable._checked and value is not UNSET:
                value = variable._check(value)
            steps.append((variable, value, False))
        return computed_scope(None, None, tuple(steps))
