"""The private modules that earlier releases' pickles name, and that are gone.

Importing one gives a module with just those names. `hotscope/__init__.py` installs the finder.
"""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._core import core
from ._core.shared import PACKAGE, import_late


def _unused(names: str) -> str:
    """0.2.0 left these in the state of an `Upward`. They need only exist."""
    return " ".join(f"{name}=:UNSET" for name in names.split())


_CONFIG = ":Config _pickling:_Option"
_DECORATORS = "_pickling:_first_step _pickling:_inside _pickling:_layer_with"
_DEFAULTS = "_core.shared.snapshots:changed_defaults"

# Each old module, and where its names are now, as `import_late` takes them. Under 0.2.0 and 0.3.0
# cloudpickle often copied the code of a `load_` function, and so named all that it calls.
MODULES = {
    # From 0.1.0
    "_cache": "_pickling:CacheInfo _pickling:Settings",
    "_common": "_old_names:rebuild_scope _old_names:Upward",
    "_decorators": f":isolated {_DECORATORS}",
    "_pure": "",
    "_pure.core": "_core:core.Options",
    "_pure.keys": "_pickling:KeyBuilderBase",
    "_pure.scopes": ":Scope",
    "_pure.snapshots": ":Snapshot",
    "_pure.variables": "_pickling:Variable _pickling:FlagVariable _pickling:StackVariable",
    "_snapshots": ":propagate",
    "_specialize": ":specialize _pickling:_specialized",
    "_trace_cache": ":trace_cache _pickling:_cached",
    "_tracking": ":untracked",
    # From 0.2.0
    "_caches.builders": ":KeyBuilder",
    "_caches.digests": _unused("digest_of"),
    "_caches.explanations": _unused("describe_change log_miss unhashable_argument_error"),
    "_caches.flights": _unused("wait_for"),
    "_caches.inner_caches": _unused("announce_trace_state"),
    "_caches.keys": _unused("token_for_unhashable"),
    "_caches.specialize": ":specialize _pickling:_specialized",
    "_carry.decorators": f"{_DECORATORS} {_unused('decorate')}",
    "_carry.pickles": """
        _check_format=_core.shared:check_format
        _declared=_variables:find_declared _variables:_is_outdated_stand_in
    """
    + _unused(
        "reduce_external reduce_options reduce_snapshot reduce_variable reduce_with_externals"
    ),
    "_carry.snapshots": "_carry.propagation:bind_to_overlay _carry.propagation:bind_to_snapshot "
    + _unused("compact_snapshot list_snapshot"),
    "_config": f"{_CONFIG} {_unused('options_of unknown_option_error')}",
    "_context_edits": _unused(
        "assign_in_context compact_context is_open_here leave_in_context lift_in_context "
        "prepare_contexts sweep_context"
    ),
    "_equality": _unused("are_matching_nans kind_of"),
    "_native_core": "_core:core.Options",
    "_places": _unused("place_of_caller"),
    "_pure.options": "_pickling:ConfigBase",
    "_reads": "",
    "_reads.chains": f"_core.shared.chains:from_steps {_DEFAULTS}",
    "_reads.externals": "external:External _sources.externals:T _pickling:_Scope "
    + _unused("confirm_externals"),
    # From 0.3.0
    "_reads.getter_calls": "_pickling:Getter",
    "_state": ":Var :Flag :Stack _pickling:_steps_from_call _variables:plan_declaration "
    + _DEFAULTS,
    "_state.config": _CONFIG,
}


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        paths = MODULES[module.__name__.removeprefix(f"{PACKAGE}.")]
        vars(module)["__getattr__"] = import_late(vars(module), paths)


def spec_of(name: str) -> ModuleSpec | None:
    if name.removeprefix(f"{PACKAGE}.") not in MODULES:
        return None
    loader: Any = _Loader()
    return ModuleSpec(name, loader, is_package=True)


def rebuild_scope(label: str | None, compute: Any, argument: Any) -> core.Scope:
    """0.2.0 wrote a boundary as (group, variable, None)."""
    if compute is None and isinstance(argument, tuple):
        argument = tuple(core.Boundary(*s[:2]) if isinstance(s[0], str) else s for s in argument)
    return core.computed_scope(label, compute, argument)


class Upward:
    """What the loaders of 0.2.0 found three functions on."""

    def __setstate__(self, state: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        paths = f"{MODULES['_carry.snapshots']} :specialize"
        return import_late({"__name__": __name__}, paths)(name)
