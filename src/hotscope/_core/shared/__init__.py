"""What the two cores share. Here are a sentinel, constants and errors.

The modules beside this one have the logic that is too rarely run to exist twice. Each is imported
when a core first asks for it, as an attribute of this package, and so is `hooks`. The
helpers that `import hotscope` needs are in this file, since each further module would slow that.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from .types import Binding

    T = TypeVar("T")

# A library may copy the package under another name.
PACKAGE = __name__.removesuffix("._core.shared")

# The module that pickles name, which describes their formats.
PICKLING = f"{PACKAGE}._pickling"
PICKLE_FORMAT = 1

# A chain that has passed through this many snapshots is compacted, unless it is short.
MAX_GENERATIONS = 16
SHORT_CHAIN = 32

# The kinds of read that a recording can be told of, as bits.
CARRIED = 1  # the bindings of variables that snapshots carry
LOCAL = 2  # the bindings of those that stay on their thread
SHARED = 4  # what all threads share, such as defaults
EFFECTS = 8  # what a cache hit must do in place of the call
CONTEXT = 16  # the bindings of variables that belong to contexts
EVERYTHING = CARRIED | LOCAL | SHARED | EFFECTS | CONTEXT

# Flags of code objects, as `inspect` has them: CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR.
RUNS_IN_STEPS = 0x20 | 0x80 | 0x200

# In a binding's `origin`. csrc/store/binding.h has the same number.
SET_BIT = 1

# How an environment variable may spell a boolean, in lower case.
BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on", "t", "y"), True),
    **dict.fromkeys(("0", "false", "no", "off", "f", "n"), False),
}

_debug = os.environ.get("HOTSCOPE_DEBUG", "")
IS_DEBUGGING = BOOLEANS.get(_debug.strip().lower() or "0")
if IS_DEBUGGING is None:
    raise ImportError(f"HOTSCOPE_DEBUG must be 1, 0 or empty, not {_debug!r}")

# The label of a scope that is meant to stay open until its thread ends.
ADOPTED = "adopted snapshot"
# The label of one that binds variables with no owner on the thread, even in a request.
ON_THREAD = "thread's scope"
# The names of the Configs with an option that is kept on the thread.
kept_groups: "set[str | None]" = set()

NO_ENTRY = "no entry for these arguments"
UNHASHABLE_ARGUMENT = "the last result was not cached: an argument was unhashable"
LATE_CONTEXTS = (
    "while the call ran, this process first used a variable that belongs to a task or a "
    "contextvars context; this happens once, and later calls can be cached"
)
LATE_THREADS = (
    "the call was the first to import threading or a thread pool's module, so reads on its "
    "threads may have been missed; later calls can be cached"
)
LOST_SCOPE = "the call switched greenlets in a way that may have hidden some of its reads"
TWO_ANSWERS = "{} changed between two of the call's reads"

# One tuple of (module, probe, idle), which `_caches.tracers` replaces as frameworks load. A
# trace may be running if `module` is None or imported, and `probe()` is true and is not `idle`.
trace_probes: "list[tuple[tuple[str | None, Any, object], ...]]" = [()]
# Whether the recording of each miss `is_observing`, as it must be once JAX follows a variable.
observe_misses = [False]

# The `signatures.Rule`s, by number. It only grows, and 0 stands for a leaf.
signature_rules: "list[Any]" = [None]

# The modules that hand work to threads, until the program imports them and `workers.hear_workers`
# has wrapped them.
unwrapped_modules = ["threading", "concurrent.futures.thread", "multiprocessing.pool"]


class Unset:
    """The type of `UNSET`, which stands for the value of a variable that has none."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "UNSET"

    def __reduce__(self) -> str:
        return "UNSET"


UNSET = Unset()
Unset.__module__ = PACKAGE


def exported(thing: "T", module: str = PACKAGE) -> "T":
    """Say that `thing` lives in `module`, so that no pickle names the private module it is in."""
    if isinstance(thing, type):  # cloudpickle names a bound method by its function's module.
        for name, member in vars(thing).items():
            if type(member) is type(exported) and member.__name__ == name:
                member.__module__ = module
    thing.__module__ = module
    return thing


def stored(thing: "T") -> "T":
    """Have pickles find a private function or class in `_pickling`, which must list it."""
    __import__(PICKLING)  # cloudpickle copies the code of a module that has not been imported.
    return exported(thing, PICKLING)


def check_format(what: str, version: int, newest: int = PICKLE_FORMAT) -> None:
    if version > newest:
        import pickle

        raise pickle.UnpicklingError(
            f"this {what} was pickled in format {version}, but this hotscope reads formats up to "
            f"{newest}; upgrade hotscope"
        )


@exported
class ScopeError(RuntimeError):
    """A scope was misused, or a value meant for one task or greenlet could reach another.

    It is raised on entering a scope that is already open, on leaving one that is not open, and on
    leaving one in a different thread or task than entered it. `Var.set` raises it in a task where
    it is unclear who should see the value. In these cases nothing has changed.

    It is also raised after a task has left a scope of a variable that JAX follows, if another task
    ran on the thread while that scope was open.
    """


def import_late(namespace: "dict[str, Any]", paths: str) -> "Callable[[str], Any]":
    """Return a `__getattr__` for the module of `namespace`, which imports names at first use.

    `paths` has a `module`, `module:name` or `alias=module:name` for each, relative to the package.
    """

    def __getattr__(name: str) -> "Any":
        for path in paths.split():
            alias, _, target = path.rpartition("=")
            module, _, member = target.partition(":")
            if name == (alias or (member or module).rpartition(".")[2]):
                found = __import__(f"{PACKAGE}.{module}".rstrip("."), fromlist=["__name__"])
                for part in filter(None, member.split(".")):
                    found = getattr(found, part)
                return namespace.setdefault(name, found)
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    return __getattr__


__getattr__ = import_late(
    globals(),
    """
    _core.hooks  _core.shared.chains  _core.shared.contents  _core.shared.context_edits
    _core.shared.contexts  _core.shared.decorators  _core.shared.equality  _core.shared.waiting
    _core.shared.keys  _core.shared.options  _core.shared.places  _core.shared.polling
    _core.shared.reasons  _core.shared.recordings  _core.shared.requests  _core.shared.sets
    _core.shared.snapshots  _core.shared.weak  _core.shared.workers
    _core.shared.scopes:rebuild_boundary  _core.shared.scopes:rebuild_scope
    """,
)
_this: "Any" = sys.modules[__name__]


def resolve(binding: "Binding | None", default: "Any") -> "Any":
    """Return the value of a variable whose newest binding is `binding`."""
    pushes = []
    while binding and binding.pushed:
        pushes.append(binding.value)
        binding = binding.shadowed
    base = binding.value if binding else default
    return (*base, *reversed(pushes)) if pushes else base


def origin_of_set() -> int:
    return SET_BIT | (_this.places.place_of_caller() if IS_DEBUGGING else 0)


def is_plain_function(thing: "Any") -> bool:
    """Return True if it is evidently no generator or coroutine function, without `inspect`."""
    is_function = type(thing) is type(is_plain_function)
    return is_function and not (vars(thing) or thing.__code__.co_flags & RUNS_IN_STEPS)


def unset_error(name: str) -> LookupError:
    return LookupError(
        f"the variable {name!r} has no value: it has no default, and no scope binds it here. Open "
        "a scope of it, or read it with get(fallback)"
    )


def empty_stack_error(name: str) -> LookupError:
    return LookupError(f"the stack {name!r} is empty; push an item, or read it with top(fallback)")


def not_a_variable_error(thing: object) -> TypeError:
    return TypeError(
        f"the keys given to scope() must be variables, not {thing!r}; to find a variable by name, "
        "use hotscope.lookup(name)"
    )


def not_settable_error(name: str) -> TypeError:
    return TypeError(
        f"{name!r} is one of hotscope's built-in variables, and cannot be set or reset; use the "
        "hotscope context manager that controls it"
    )


def already_open_error(scope: object) -> ScopeError:
    return ScopeError(
        f"{scope!r} is already open. A scope object can be open only once at a time, so create a "
        "new one for each `with` block"
    )


def not_open_error(scope: object) -> ScopeError:
    return ScopeError(f"cannot leave {scope!r}: it is not open")


def remedy_for_property(descriptor: object, decorator: str) -> str:
    """`descriptor` is a `property` or a `functools.cached_property`."""
    name = type(descriptor).__name__
    if isinstance(descriptor, property):
        return f"put @{name} above @{decorator}"
    return f"put @property above @{decorator}, and remove @{name}, which would keep the first value"


def _generator_hint() -> str:
    hint = "If a generator yields inside the scope, decorate it with @hotscope.isolated"
    if "fastapi" in sys.modules:  # It runs each step of a `def` dependency on a thread pool.
        hint += "; but if that generator is a FastAPI dependency, make it an `async def`"
    return hint


def open_elsewhere_error(scope: object) -> ScopeError:
    return ScopeError(
        f"cannot leave {scope!r}: this is not the thread that entered it. Enter and leave a scope "
        f"on the same thread. {_generator_hint()}"
    )


def other_context_error(scope: object) -> ScopeError:
    return ScopeError(
        f"cannot leave {scope!r}: this is not the context that entered it. Enter and leave a "
        f"scope in the same task, greenlet or call of Context.run. {_generator_hint()}"
    )


def hidden_binding_error(name: str) -> ScopeError:
    return ScopeError(
        f"cannot resume this generator here: it bound {name!r} on the thread, and the current "
        "request (a task, a greenlet or a call of Context.run) has its own value, which would "
        "hide the generator's. Start the generator inside the request, or declare the variable "
        'with owner="context"'
    )


def needs_its_context(steps: "Any") -> bool:
    """Return whether only the context that entered a scope's part there may leave it."""
    return isinstance(steps, tuple) and any(
        type(step) is tuple or hasattr(step, "group") for step in steps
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


def describe_scope(label: "str | None", steps: object) -> str:
    bound = [step[0] for step in steps if type(step) is tuple] if isinstance(steps, tuple) else []
    names = ", ".join(repr(variable.name) for variable in bound)
    return f"<{label or 'scope'}{' of ' if names else ''}{names}>"
