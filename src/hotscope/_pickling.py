"""The private names that pickles hold. Users store those, so no name here may go.

Each is defined beside the class that it serves, and marked `@stored`. The first argument of a
`load_` function is the format, and it loads every earlier one. Pairs may also come as a dict in
`load_snapshot` and `load_overlaid`.

Format 1:
    load_variable(1, name, declaring module, kind, propagate, pickled default or None)
    load_snapshot(1, ((variable, value), ...))
    load_propagated(1, snapshot, function)
    load_overlaid(1, ((variable, value), ...), function)
    load_options(1, group, ((option's name, variable), ...))
    load_specialized(1, compiler, maxsize, depends_on, function)
    load_external(1, name, declaring module)
    load_with_externals(1, ((external, value), ...), function)

Format 2 adds the owner, which may be None from format 3 on. Format 1 stands for None:
    load_variable(3, the same five, owner)
"""

from ._core.shared import import_late

# A worker imports only what its task needs.
_NAMES = """
    _variables:load_variable  _variables:_steps_from_call
    _core.shared.scopes:rebuild_scope  _core.shared.scopes:rebuild_boundary
    _core.shared.snapshots:load_snapshot  _core.shared.options:load_options
    _core.shared.decorators:_first_step  _core.shared.decorators:_inside
    _core.shared.decorators:_layer_with
    _sources.externals:load_external  _sources.externals:_Scope
    _sources.getter_calls:Getter  _sources.tracked:is_recording
    _options.config:_ConfigType  _options.config:_Option
    _carry.propagation:load_propagated  _carry.propagation:load_overlaid
    _carry.extras:load_with_externals
    _keys.parameters:Parameters
    _caches.cache:CacheInfo  _caches.cache:Settings  _caches.trace_cache:_cached
    _compilers.specialize:load_specialized  _compilers.specialize:_specialized
"""
# cloudpickle names the class that defines a bound method of the pure core.
_CLASSES = "ConfigBase", "FlagVariable", "KeyBuilderBase", "StackVariable", "Variable"

__getattr__ = import_late(globals(), _NAMES + " ".join(f"_core:core.{name}" for name in _CLASSES))
