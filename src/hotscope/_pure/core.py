"""Everything that a core provides."""

from typing import Any

from hotscope._common import UNSET, upward

from .caches import CachedFunction, CacheEntry, CacheTable, Variants
from .gates import Gate, GatedCall
from .keys import Derived, Key, KeyBuilderBase, Selection
from .layers import Layer, Stepper
from .scopes import Scope, computed_scope
from .snapshots import EMPTY_SNAPSHOT, Snapshot, heads, snapshot
from .store import count_recordings, is_recording
from .values import hash_value, same
from .variables import (
    LOCAL_RECORDING,
    RECORDING,
    FlagVariable,
    StackVariable,
    Variable,
    binding_of,
    own_methods,
    reader,
)

__all__ = [
    "EMPTY_SNAPSHOT",
    "LOCAL_RECORDING",
    "RECORDING",
    "UNSET",
    "CacheEntry",
    "CacheTable",
    "CachedFunction",
    "Derived",
    "FlagVariable",
    "Gate",
    "GatedCall",
    "Key",
    "KeyBuilderBase",
    "Layer",
    "Scope",
    "Selection",
    "Snapshot",
    "StackVariable",
    "Stepper",
    "Variable",
    "Variants",
    "binding_of",
    "computed_scope",
    "count_recordings",
    "hash_value",
    "heads",
    "is_recording",
    "own_methods",
    "reader",
    "registry",
    "same",
    "snapshot",
    "upward",
]

# The declared variables, by name. They belong to the core, which may outlive a re-import.
registry: dict[str, Any] = {}
