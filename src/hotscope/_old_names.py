"""The private modules that earlier releases' pickles name, and that are gone.

Importing one gives a module with just those names. `hotscope/__init__.py` installs the finder.
"""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._core import core
from ._core.shared import PACKAGE, import_late

_DECORATORS = "_pickling:_first_step _pickling:_inside _pickling:_layer_with"
_CONFIG = ":Config _pickling:_Option"

# The old module, and where its names are now, as `import_late` takes them.
MODULES = {
    # 0.1.0 and later
    "_cache": "_pickling:CacheInfo _pickling:Settings",
    "_common": "_old_names:rebuild_scope",
    "_decorators": f":isolated {_DECORATORS}",
    "_pure": "",
    "_pure.keys": "_pickling:KeyBuilderBase",
    "_pure.scopes": ":Scope",
    "_pure.snapshots": ":Snapshot",
    "_pure.variables": "_pickling:Variable _pickling:FlagVariable _pickling:StackVariable",
    "_snapshots": ":propagate",
    "_specialize": ":specialize _pickling:_specialized",
    "_trace_cache": ":trace_cache _pickling:_cached",
    "_tracking": ":untracked",
    # 0.2.0 and later
    "_caches.specialize": "_pickling:_specialized",
    "_caches.builders": ":KeyBuilder",
    "_carry.decorators": _DECORATORS,
    "_config": _CONFIG,
    "_pure.options": "_pickling:ConfigBase",
    "_reads": "",
    "_reads.externals": "external:External _pickling:_Scope",
    # 0.3.0
    "_reads.getter_calls": "_pickling:Getter",
    "_state": ":Var :Flag :Stack _pickling:_steps_from_call",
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
