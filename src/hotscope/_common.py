"""What the two cores share: a sentinel, their errors, and their calls to higher layers."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from ._types import Binding

    T = TypeVar("T")


# A chain that has passed through this many snapshots is compacted, unless it is short.
MAX_GENERATIONS = 16
SHORT_CHAIN = 32

# What a recording can hear of from a thread, as bits.
CARRIED = 1  # the bindings of variables that snapshots carry
LOCAL = 2  # the bindings of those that stay on their thread
SHARED = 4  # what all threads share, such as defaults
EFFECTS = 8  # what a cache hit must do in place of the call
CONTEXT = 16  # the bindings of variables that belong to contexts
EVERYTHING = CARRIED | LOCAL | SHARED | EFFECTS | CONTEXT

# In a binding's `origin`. csrc/binding.h has the same number.
SET_BIT = 1

_debug = os.environ.get("HOTSCOPE_DEBUG", "")
IS_DEBUGGING = _debug.strip().lower() in ("1", "true", "yes", "on")
if not IS_DEBUGGING and _debug.strip().lower() not in ("", "0", "false", "no", "off"):
    raise ImportError(f"HOTSCOPE_DEBUG must be 1, 0 or empty, not {_debug!r}")

# The label of a scope that is meant to stay open until its thread ends.
ADOPTED = "adopted snapshot"

NO_ENTRY = "no entry for these arguments"

# One tuple of (module, probe, idle), which `_caches.tracers` replaces as it meets frameworks. A
# trace may be running if `module` is None or imported, and `probe()` is true and is not `idle`.
trace_probes: "list[tuple[tuple[str | None, Any, object], ...]]" = [()]


class Unset:
    """The type of `UNSET`, which stands for the value of a variable that has none."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "UNSET"

    def __reduce__(self) -> str:
        return "UNSET"


UNSET = Unset()
Unset.__module__ = "hotscope"


def exported(thing: "T") -> "T":
    """Say that `thing` lives in `hotscope`, so that no pickle names the private module it is in."""
    thing.__module__ = "hotscope"
    return thing


@exported
class ScopeError(RuntimeError):
    """A scope was entered while open, left while not open, or left away from its owner.

    Nothing was changed.
    """


# Every call from a lower layer to a higher one, and those that `import hotscope` must not pay for:
# the function's name, and the module that has it.
_UPWARD = {
    "ContextKey": "_caches.keys",
    "External": "_reads.externals",
    "KeyBuilder": "_caches.builders",
    "adopt": "_carry.snapshots",
    "announce_trace_state": "_caches.inner_caches",
    "are_matching_nans": "_equality",
    "assign_in_context": "_context_edits",
    "bind_to_overlay": "_carry.snapshots",
    "bind_to_snapshot": "_carry.snapshots",
    "compact_context": "_context_edits",
    "compact_snapshot": "_carry.snapshots",
    "confirm_externals": "_reads.externals",
    "core": "_backend",
    "decorate": "_carry.decorators",
    "describe_change": "_caches.explanations",
    "digest_of": "_caches.digests",
    "is_open_here": "_context_edits",
    "kind_of": "_equality",
    "leave_in_context": "_context_edits",
    "lift_in_context": "_context_edits",
    "list_snapshot": "_carry.snapshots",
    "log_miss": "_caches.explanations",
    "options_of": "_config",
    "place_of_caller": "_places",
    "prepare_contexts": "_context_edits",
    "reason_not_to_cache": "_caches.tracers",
    "reduce_external": "_carry.pickles",
    "reduce_options": "_carry.pickles",
    "reduce_snapshot": "_carry.pickles",
    "reduce_variable": "_carry.pickles",
    "reduce_with_externals": "_carry.pickles",
    "specialize": "_caches.specialize",
    "sweep_context": "_context_edits",
    "token_for_unhashable": "_caches.keys",
    "unhashable_argument_error": "_caches.explanations",
    "unknown_option_error": "_config",
    "wait_for": "_caches.flights",
}


class Upward:
    """Slow paths that are written once, above the cores. Each is imported on first use."""

    def __getattr__(self, name: str) -> "Any":
        if name not in _UPWARD:
            raise AttributeError(name)
        found = self.__dict__[name] = import_from(_UPWARD[name], name)
        return found


upward = Upward()


def import_from(module: str, name: str) -> "Any":
    return getattr(__import__(f"hotscope.{module}", fromlist=[name]), name)


def keep_importable(**new_homes: str) -> None:
    """Stand in for each old module with one that finds its names in the new."""
    for old, new in new_homes.items():

        def find(name: str, new: str = new) -> "Any":
            if name.startswith("__"):
                raise AttributeError(name)
            return import_from(new, name)

        stand_in = sys.modules[f"hotscope.{old}"] = type(sys)(f"hotscope.{old}")
        stand_in.__dict__["__getattr__"] = find


def resolve(binding: "Binding | None", default: "Any") -> "Any":
    """Return the value of a variable whose newest binding is `binding`."""
    pushes = []
    while binding and binding.pushed:
        pushes.append(binding.value)
        binding = binding.shadowed
    base = binding.value if binding else default
    return (*base, *reversed(pushes)) if pushes else base


def origin_of_set() -> int:
    return SET_BIT | (upward.place_of_caller() if IS_DEBUGGING else 0)


def add_note(error: Exception, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} ({note})",)


def unset_error(name: str) -> LookupError:
    return LookupError(f"{name!r} has no default, and no scope binds it here")


def empty_stack_error(name: str) -> LookupError:
    return LookupError(f"the stack {name!r} is empty here")


def not_a_variable_error(thing: object) -> TypeError:
    return TypeError(f"scope() binds variables, not {thing!r}; lookup() finds one by name")


def not_settable_error(name: str) -> TypeError:
    return TypeError(f"{name!r} is hotscope's own, and cannot be set; use the scope that binds it")


def already_open_error(scope: object) -> ScopeError:
    return ScopeError(f"{scope!r} is already open; make a new scope to nest it or to share it")


def not_open_error(scope: object) -> ScopeError:
    return ScopeError(f"cannot leave {scope!r}: it is not open")


_FOR_A_DEPENDENCY = (
    'as a `def` dependency of FastAPI is, make it an `async def` and declare owner="context"'
)


def open_elsewhere_error(scope: object) -> ScopeError:
    return ScopeError(
        f"cannot leave {scope!r}: this is not the thread that entered it; if a generator holds it "
        f"that is resumed on a pool, {_FOR_A_DEPENDENCY}"
    )


def other_context_error(scope: object) -> ScopeError:
    return ScopeError(
        f"cannot leave {scope!r}: this is not the context that entered it; leave it in the same "
        "task, or decorate the generator that holds it with hotscope.isolated; "
        f"if that is resumed on a pool, {_FOR_A_DEPENDENCY}"
    )


def needs_its_context(steps: "Any") -> bool:
    """Return whether only the context that entered a scope's half there may leave it."""
    return isinstance(steps, tuple) and any(
        pushed is not None or isinstance(subject, str) for subject, _, pushed in steps
    )


def binding_scopes(entries: "Any") -> "list[tuple[Any, int]]":
    """Return the steps and origin of each open scope among a context's entries, but for those that
    are listed on the thread too."""
    scopes = [e for e in entries if not (e.is_set or e.closed) and isinstance(e.steps, tuple)]
    return [(entry.steps, entry.origin) for entry in scopes]


def too_many_scopes_error(where: str) -> RecursionError:
    return RecursionError(
        f"cannot open more than 100,000 scopes {where}; are scopes being entered and never left?"
    )


def already_running_error() -> RuntimeError:
    return RuntimeError("this generator or coroutine is already running")


def rebuild_scope(label: "str | None", compute: "Any", argument: "Any") -> object:
    """Unpickle a scope, on whichever core this process has."""
    if compute is None and isinstance(argument, tuple):
        # The native core compares the names of groups by identity.
        argument = tuple((sys.intern(s) if type(s) is str else s, *rest) for s, *rest in argument)
    return upward.core.computed_scope(label, compute, argument)


def describe_scope(label: "str | None", steps: object) -> str:
    bound = [step[0] for step in steps if step[2] is not None] if isinstance(steps, tuple) else []
    names = ", ".join(repr(variable.name) for variable in bound)
    return f"<{label or 'scope'}{' of ' if names else ''}{names}>"
