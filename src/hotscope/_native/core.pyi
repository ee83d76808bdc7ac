# The pure core is the specification. These are aliases because stubtest skips re-exports.
from hotscope._pure import core as _pure

FlagVariable = _pure.FlagVariable
LOCAL_RECORDING = _pure.LOCAL_RECORDING
RECORDING = _pure.RECORDING
Scope = _pure.Scope
StackVariable = _pure.StackVariable
UNSET = _pure.UNSET
Variable = _pure.Variable
computed_scope = _pure.computed_scope
hooks = _pure.hooks
own_methods = _pure.own_methods
reader = _pure.reader
registry = _pure.registry
