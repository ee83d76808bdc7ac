"""Everything that a core provides, as `interface.pyi` lists it."""

# ruff: noqa: F401
# mypy: implicit-reexport

from typing import Any

from .. import shared
from ..shared import UNSET, ScopeError
from .audiences import audience, is_observed, is_recording, replay_on_hits, report, report_bound
from .caches import Cache, note_fork
from .chain import Boundary
from .copies import CopyBase, Link, plain_parts
from .counted_calls import CallCounter, CountedCall
from .derived import Derived
from .entries import CacheEntry, new_entry
from .followers import announce_next_change, binding_of, is_bound_elsewhere, on_change
from .frames import (
    ContextEntry,
    Frame,
    collection_callback,
    commit_frame,
    current_context,
    frame_over,
    frame_to_build_on,
    top_frame,
)
from .functions import cached_function
from .keys import Key, KeyBuilderBase, Selection, note_new_key_function, selection_of
from .layers import Layer, Stepper
from .options import ConfigBase, Options
from .recordings import Recording, tick
from .scopes import Scope, computed_scope
from .sets import assign_all, has_boundary_on_thread, markers_on_thread
from .signals import obey_sigterm_only_from
from .signatures import Signature, note_new_rule, signature, signature_and_arrays
from .snapshots import EMPTY_SNAPSHOT, Snapshot, getter_calls, heads, snapshot
from .store import note_shared_change
from .syscalls import number_of_renameat2
from .values import hash_value, require_key, same
from .variables import (
    DefaultOf,
    FlagVariable,
    StackVariable,
    Variable,
    own_methods,
    reader,
    scope_of_dict,
)

# The declared variables, by name. They belong to the core, which may outlive a re-import.
registry: dict[str, Any] = {}
# Those of them whose default was ever set, and those that are externals, as sets in order.
defaults_set: dict[Any, None] = {}
externals: dict[Any, None] = {}
