"""What the two cores share: a sentinel, their errors, and the hooks into Python policy."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ._pure.store import Binding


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


def describe_scope(label: str | None, names: "Iterable[str]") -> str:
    listed = ", ".join(map(repr, names))
    return f"<{label or 'scope'}{' of ' if listed else ''}{listed}>"
