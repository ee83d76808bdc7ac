"""Scoped thread-local flags, values and stacks for tracing frameworks."""

# The modules imported here decide what `import hotscope` costs. They import nothing slow at run
# time, not even `__future__`, which is why their annotations are quoted.
from ._backend import backend
from ._variables import UNSET, Flag, Scope, Stack, Var, lookup, scope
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

__version__ = "0.1.0"

__all__ = [
    "UNSET",
    "ContextKey",
    "Flag",
    "KeyBuilder",
    "SaveOptions",
    "Scope",
    "Snapshot",
    "Stack",
    "Var",
    "VariablePolicy",
    "async_metrics_context",
    "backend",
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
    "preemption_save_context",
    "propagate",
    "save_context",
    "scope",
    "snapshot",
    "specialize",
    "trace_cache",
    "untracked",
]


def get_include() -> str:
    """Return the folder that holds `hotscope.h`, for compiling against the C API."""
    import os

    return os.path.join(os.path.dirname(__file__), "include")


# What a read does not need loads on first use, from these modules.
_LAZY = {
    "ContextKey": "_keys",
    "KeyBuilder": "_keys",
    "SaveOptions": "_save_options",
    "specialize": "_specialize",
    "trace_cache": "_trace_cache",
    "Snapshot": "_snapshots",
    "isolated": "_decorators",
    "propagate": "_snapshots",
    "snapshot": "_snapshots",
    "untracked": "_tracking",
    "VariablePolicy": "_save_options",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._decorators import isolated
    from ._keys import ContextKey, KeyBuilder
    from ._save_options import SaveOptions, VariablePolicy
    from ._snapshots import Snapshot, propagate, snapshot
    from ._specialize import specialize
    from ._trace_cache import trace_cache
    from ._tracking import untracked
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(__import__(f"{__name__}.{_LAZY[name]}", fromlist=[name]), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


del TYPE_CHECKING
