"""Save options, and the variable policy that any options object implies."""

from __future__ import annotations

import dataclasses
import enum

from .._core.shared import PACKAGE


class VariablePolicy(enum.Enum):
    """How a save treats variables. The values are those of TensorFlow's enum."""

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
    """Immutable options for `save_context`.

    The policy is a `VariablePolicy`, the name of one in any case, or `None` for `NONE`.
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
