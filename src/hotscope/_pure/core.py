"""Everything that a core provides."""

from typing import Any

from hotscope._common import UNSET, ScopeError, upward

from .audiences import audience, is_observed, is_recording, replay_on_hits, report, report_bound
from .caches import Cache
from .derived import Derived
from .entries import CacheEntry, new_entry
from .flights import Flight, note_fork
from .followers import Follower, announce_next_change, is_bound_elsewhere, require_key
from .frames import (
    ContextEntry,
    Frame,
    collection_callback,
    commit_frame,
    context_owner,
    frame_over,
    frame_to_build_on,
    top_frame,
)
from .functions import cached_function
from .gates import Gate, GatedCall
from .keys import Key, KeyBuilderBase, Selection, note_new_key_function, selection_of
from .layers import Layer, Stepper
from .options import ConfigBase, Options
from .recordings import Recording, tick
from .scopes import Scope, computed_scope
from .sets import assign_all
from .signals import obey_sigterm_only_from
from .snapshots import EMPTY_SNAPSHOT, Snapshot, heads, snapshot
from .store import note_shared_change
from .values import hash_value, same
from .variables import (
    DefaultOf,
    FlagVariable,
    StackVariable,
    Variable,
    own_methods,
    reader,
    scope_of_dict,
)

__all__ = [
    "EMPTY_SNAPSHOT",
    "UNSET",
    "Cache",
    "CacheEntry",
    "ConfigBase",
    "ContextEntry",
    "DefaultOf",
    "Derived",
    "FlagVariable",
    "Flight",
    "Follower",
    "Frame",
    "Gate",
    "GatedCall",
    "Key",
    "KeyBuilderBase",
    "Layer",
    "Options",
    "Recording",
    "Scope",
    "ScopeError",
    "Selection",
    "Snapshot",
    "StackVariable",
    "Stepper",
    "Variable",
    "announce_next_change",
    "assign_all",
    "audience",
    "cached_function",
    "collection_callback",
    "commit_frame",
    "computed_scope",
    "context_owner",
    "frame_over",
    "frame_to_build_on",
    "hash_value",
    "heads",
    "is_bound_elsewhere",
    "is_observed",
    "is_recording",
    "new_entry",
    "note_fork",
    "note_new_key_function",
    "note_shared_change",
    "obey_sigterm_only_from",
    "own_methods",
    "reader",
    "registry",
    "replay_on_hits",
    "report",
    "report_bound",
    "require_key",
    "same",
    "scope_of_dict",
    "selection_of",
    "snapshot",
    "tick",
    "top_frame",
    "upward",
]

# The declared variables, by name. They belong to the core, which may outlive a re-import.
registry: dict[str, Any] = {}
