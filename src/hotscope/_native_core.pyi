# The pure core is the specification. These are aliases because stubtest skips re-exports.
from hotscope._pure import core as _pure

Cache = _pure.Cache
CacheEntry = _pure.CacheEntry
ConfigBase = _pure.ConfigBase
DefaultOf = _pure.DefaultOf
Derived = _pure.Derived
EMPTY_SNAPSHOT = _pure.EMPTY_SNAPSHOT
FlagVariable = _pure.FlagVariable
Flight = _pure.Flight
Follower = _pure.Follower
Gate = _pure.Gate
GatedCall = _pure.GatedCall
Key = _pure.Key
KeyBuilderBase = _pure.KeyBuilderBase
Layer = _pure.Layer
Options = _pure.Options
Recording = _pure.Recording
Scope = _pure.Scope
ScopeError = _pure.ScopeError
Selection = _pure.Selection
Snapshot = _pure.Snapshot
StackVariable = _pure.StackVariable
Stepper = _pure.Stepper
UNSET = _pure.UNSET
Variable = _pure.Variable
announce_next_change = _pure.announce_next_change
assign_all = _pure.assign_all
audience = _pure.audience
cached_function = _pure.cached_function
computed_scope = _pure.computed_scope
hash_value = _pure.hash_value
heads = _pure.heads
is_bound_elsewhere = _pure.is_bound_elsewhere
is_observed = _pure.is_observed
is_recording = _pure.is_recording
new_entry = _pure.new_entry
note_fork = _pure.note_fork
note_shared_change = _pure.note_shared_change
own_methods = _pure.own_methods
reader = _pure.reader
registry = _pure.registry
replay_on_hits = _pure.replay_on_hits
report = _pure.report
report_bound = _pure.report_bound
require_key = _pure.require_key
same = _pure.same
selection_of = _pure.selection_of
snapshot = _pure.snapshot
tick = _pure.tick
upward = _pure.upward

capsule: object
