"""A context core for tracing frameworks: scoped state, and caches that are keyed on it.

Declare state as a `Var`, `Flag`, `Stack` or `Config`, and give it a value for one `with` block by
opening a *scope*. The scope is said to *bind* the variable. `trace_cache` and `specialize` record
which variables a function reads, and reuse a result only while those variables have the same
values. `tracked` extends that to state that is stored elsewhere, and `propagate` carries the
current values to other threads and processes.

A binding belongs to the *request* that made it: an async task, a greenlet other than the main one,
or a call of `contextvars.Context.run`. Outside any request it belongs to the thread.

`UNSET` stands for "no value", as distinct from `None`. `backend` is "native" if the C extension is
in use, and "pure" if the pure-Python implementation is.
"""

# The modules imported here decide what `import hotscope` costs. They import nothing slow at run
# time, not even `__future__`, which is why their annotations are quoted.
import os as _os
import sys as _sys

from ._core import backend
from ._core.shared import import_late as _import_late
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

__version__ = "0.4.0"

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
    "signature_of",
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


class _OldModuleFinder:
    """Lets stored pickles import the private modules of earlier releases. It is asked last."""

    @staticmethod
    def find_spec(name: str, *_: object) -> object:
        # Looking for a native core that is not there must load nothing more.
        if not name.startswith(f"{__name__}._") or name.endswith(("._native", "._old_names")):
            return None
        from ._old_names import spec_of

        return spec_of(name)


_sys.meta_path.append(_OldModuleFinder)  # type: ignore[arg-type]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._caches.trace_cache import trace_cache
    from ._carry.isolated import isolated
    from ._carry.propagation import Snapshot, propagate, snapshot
    from ._compilers.records import record
    from ._compilers.specialize import specialize
    from ._keys.builders import KeyBuilder
    from ._keys.keys import ContextKey
    from ._keys.signatures import signature_of
    from ._options.config import Config, option
    from ._options.listing import describe, variables
    from ._options.save_options import SaveOptions, VariablePolicy
    from ._sources.recordings import untracked
    from ._sources.tracked import tracked
else:
    # What a read does not need loads on first use.
    __getattr__ = _import_late(
        globals(),
        """
        _sources.recordings:untracked  _sources.tracked:tracked
        _keys.builders:KeyBuilder  _keys.keys:ContextKey  _keys.signatures:signature_of
        _options.config:Config  _options.config:option
        _options.listing:describe  _options.listing:variables
        _options.save_options:SaveOptions  _options.save_options:VariablePolicy
        _carry.isolated:isolated
        _carry.propagation:Snapshot  _carry.propagation:propagate  _carry.propagation:snapshot
        _caches.trace_cache:trace_cache
        _compilers.records:record  _compilers.specialize:specialize
        """,
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
