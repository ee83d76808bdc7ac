"""Save options, and the variable policy that any options object implies."""

from __future__ import annotations

import dataclasses
import enum

from .._core.shared import PACKAGE


class VariablePolicy(enum.Enum):
    """How a save treats a model's variables. It mirrors TensorFlow's enum of the same name.

    `SAVE_VARIABLE_DEVICES` asks that each variable's device be saved.
    `EXPAND_DISTRIBUTED_VARIABLES` asks that each component of a distributed variable be saved
    separately. `NONE` asks for neither. Acting on the policy is up to the framework.
    """

    __module__ = PACKAGE
    # Members are singletons, and the default hash is a Python call on every cache key.
    __hash__ = object.__hash__

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"


_BY_NAME = dict(VariablePolicy.__members__)


def _as_policy(policy: object) -> VariablePolicy:
    name = policy.name if isinstance(policy, enum.Enum) else "NONE" if policy is None else policy
    if isinstance(name, str) and (member := _BY_NAME.get(name.upper())) is not None:
        return member
    raise ValueError(
        f"experimental_variable_policy must be None or one of {', '.join(_BY_NAME)}, not {policy!r}"
    )


@dataclasses.dataclass(frozen=True, init=False)
class SaveOptions:
    """Immutable options to pass to `save_context`.

    Args:
        save_debug_info: Whether the framework should save debugging information too.
        experimental_variable_policy: A `VariablePolicy`, or its name in upper or lower case. `None`
            means `VariablePolicy.NONE`.

    Raises:
        ValueError: The policy is unknown.
        TypeError: `save_debug_info` is not a bool.
    """

    save_debug_info: bool
    experimental_variable_policy: VariablePolicy

    def __init__(
        self,
        *,
        save_debug_info: bool = False,
        experimental_variable_policy: VariablePolicy | str | None = None,
    ) -> None:
        if not isinstance(save_debug_info, bool):
            raise TypeError(f"save_debug_info must be True or False, not {save_debug_info!r}")
        policy = _as_policy(experimental_variable_policy)
        object.__setattr__(self, "save_debug_info", save_debug_info)
        object.__setattr__(self, "experimental_variable_policy", policy)


SaveOptions.__module__ = PACKAGE


def _own_policy(policy: object) -> VariablePolicy:
    """Return the member for the policy of any options object. Other enums match by name."""
    return _BY_NAME.get(getattr(policy, "_name_", "")) or _as_policy(policy)
