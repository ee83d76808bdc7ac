# The pure core is the specification. These are aliases because stubtest skips re-exports.
from hotscope._pure import core as _pure

CacheEntry = _pure.CacheEntry
CacheTable = _pure.CacheTable
CachedFunction = _pure.CachedFunction
Derived = _pure.Derived
EMPTY_SNAPSHOT = _pure.EMPTY_SNAPSHOT
FlagVariable = _pure.FlagVariable
Gate = _pure.Gate
GatedCall = _pure.GatedCall
Key = _pure.Key
KeyBuilderBase = _pure.KeyBuilderBase
LOCAL_RECORDING = _pure.LOCAL_RECORDING
Layer = _pure.Layer
RECORDING = _pure.RECORDING
Scope = _pure.Scope
Selection = _pure.Selection
Snapshot = _pure.Snapshot
StackVariable = _pure.StackVariable
Stepper = _pure.Stepper
UNSET = _pure.UNSET
Variable = _pure.Variable
Variants = _pure.Variants
binding_of = _pure.binding_of
computed_scope = _pure.computed_scope
count_recordings = _pure.count_recordings
hash_value = _pure.hash_value
heads = _pure.heads
is_recording = _pure.is_recording
own_methods = _pure.own_methods
reader = _pure.reader
registry = _pure.registry
same = _pure.same
snapshot = _pure.snapshot
upward = _pure.upward

capsule: object
