"""Everything that a core provides."""

from typing import Any

from hotscope._common import UNSET, hooks

from .scopes import Scope, computed_scope
from .variables import (
    LOCAL_RECORDING,
    RECORDING,
    FlagVariable,
    StackVariable,
    Variable,
    own_methods,
    reader,
)

__all__ = [
    "LOCAL_RECORDING",
    "RECORDING",
    "UNSET",
    "FlagVariable",
    "Scope",
    "StackVariable",
    "Variable",
    "computed_scope",
    "hooks",
    "own_methods",
    "reader",
    "registry",
]

# The declared variables, by name. They belong to the core, which may outlive a re-import.
registry: dict[str, Any] = {}
