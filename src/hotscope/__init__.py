"""Scoped state, and caches that follow it.

`UNSET` stands for no value. `backend` names the core in use: "native" or "pure".
"""

# The modules imported here decide what `import hotscope` costs. They import nothing slow at run
# time, not even `__future__`, which is why their annotations are quoted.
import os as _os

from ._core import backend
from ._core.shared import import_from as _import_from
from ._variables import UNSET, Flag, Scope, ScopeError, Stack, Var, lookup, scope
from .saving import (
    async_metrics_context,
    get_load_options,
    get_save_options,
    in_async_metrics_context,
    in_load_context,
    in_preemption_save_context,
    in_save_context,
    is_saving_non_distributed,
    load_context,
    preemption_save_context,
    save_context,
)

__version__ = "0.3.0"

__all__ = [
    "UNSET",
    "Config",
    "ContextKey",
    "Flag",
    "KeyBuilder",
    "SaveOptions",
    "Scope",
    "ScopeError",
    "Snapshot",
    "Stack",
    "Var",
    "VariablePolicy",
    "async_metrics_context",
    "backend",
    "describe",
    "get_include",
    "get_load_options",
    "get_save_options",
    "in_async_metrics_context",
    "in_load_context",
    "in_preemption_save_context",
    "in_save_context",
    "is_saving_non_distributed",
    "isolated",
    "load_context",
    "lookup",
    "option",
    "preemption_save_context",
    "propagate",
    "record",
    "save_context",
    "scope",
    "snapshot",
    "specialize",
    "trace_cache",
    "tracked",
    "untracked",
    "variables",
]


def get_include() -> str:
    """Return the folder that holds `hotscope.h`, for compiling against the C API."""
    return _os.path.join(_os.path.dirname(__file__), "include")


# What a read does not need loads on first use, from these modules.
_LAZY = {
    "Config": "_options.config",
    "option": "_options.config",
    "ContextKey": "_keys.keys",
    "KeyBuilder": "_keys.builders",
    "record": "_compilers.records",
    "describe": "_options.listing",
    "variables": "_options.listing",
    "SaveOptions": "_options.save_options",
    "specialize": "_compilers.specialize",
    "trace_cache": "_caches.trace_cache",
    "Snapshot": "_carry.snapshots",
    "isolated": "_carry.decorators",
    "propagate": "_carry.snapshots",
    "snapshot": "_carry.snapshots",
    "tracked": "_sources.tracked",
    "untracked": "_sources.recordings",
    "VariablePolicy": "_options.save_options",
}

# Stored pickles and compiled extensions name modules directly in this package. They lie there.
__path__.append(_os.path.join(__path__[0], "_compat"))

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._caches.trace_cache import trace_cache
    from ._carry.decorators import isolated
    from ._carry.snapshots import Snapshot, propagate, snapshot
    from ._compilers.records import record
    from ._compilers.specialize import specialize
    from ._keys.builders import KeyBuilder
    from ._keys.keys import ContextKey
    from ._options.config import Config, option
    from ._options.listing import describe, variables
    from ._options.save_options import SaveOptions, VariablePolicy
    from ._sources.recordings import untracked
    from ._sources.tracked import tracked
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = _import_from(_LAZY[name], name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


del TYPE_CHECKING
