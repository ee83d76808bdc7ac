"""What the two cores share: a sentinel, their errors, and the hooks into Python policy."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._pure.store import Binding


# A chain that has passed through this many snapshots is compacted, unless it is short.
MAX_GENERATIONS = 16
SHORT_CHAIN = 32


class Unset:
    """The type of `UNSET`, which stands for the value of a variable that has none."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "UNSET"

    def __reduce__(self) -> str:
        return "UNSET"


UNSET = Unset()
Unset.__module__ = "hotscope"


class Hooks:
    """Slow paths that are written once. The module that owns each one fills it in."""

    decorate: "Callable[[Any, Any], Any]"
    report_read: "Callable[[Any, Any, Any], None]"
    list_snapshot: "Callable[[Any], tuple[tuple[str, Any], ...]]"
    amend_snapshot: "Callable[[Any], Any]"
    reduce_snapshot: "Callable[[Any], tuple[Any, ...]]"


hooks = Hooks()


def resolve(binding: "Binding | None", default: "Any") -> "Any":
    """Return the value of a variable whose newest binding is `binding`."""
    pushes = []
    while binding and binding.pushed:
        pushes.append(binding.value)
        binding = binding.shadowed
    base = binding.value if binding else default
    return (*base, *reversed(pushes)) if pushes else base


def unset_error(name: str) -> LookupError:
    return LookupError(f"{name!r} has no default, and no scope binds it on this thread")


def empty_stack_error(name: str) -> LookupError:
    return LookupError(f"the stack {name!r} is empty on this thread")


def already_open_error(scope: object) -> RuntimeError:
    return RuntimeError(f"{scope!r} is already open; make a new scope to nest it or to share it")


def not_open_error(scope: object) -> RuntimeError:
    return RuntimeError(f"cannot leave {scope!r}: it is not open")


def open_elsewhere_error(scope: object) -> RuntimeError:
    return RuntimeError(f"cannot leave {scope!r}: this is not the thread that entered it")


def already_running_error() -> RuntimeError:
    return RuntimeError("this generator or coroutine is already running")


def rebuild_scope(label: "str | None", compute: "Any", argument: object) -> object:
    """Unpickle a scope, on whichever core this process has."""
    from ._backend import core

    return core.computed_scope(label, compute, argument)


def describe_scope(label: "str | None", steps: object) -> str:
    names = ", ".join(repr(step[0].name) for step in steps) if isinstance(steps, tuple) else ""
    return f"<{label or 'scope'}{' of ' if names else ''}{names}>"
