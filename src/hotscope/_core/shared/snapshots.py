"""The slow methods of a snapshot, and the sources that listing or pickling one reads."""

from __future__ import annotations

import _thread
import os

from .. import core
from . import ADOPTED, CARRIED, CONTEXT, PICKLE_FORMAT, check_format, stored
from .chains import from_steps, report_to_recordings, values_of, visible_bindings, visible_values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .types import Binding

# Keeps the scopes of `Snapshot.adopt` alive, and so open, as long as their thread.
_adopted = _thread._local()
_describing = _thread._local()


def adopt(taken: core.Snapshot) -> None:
    scope = core.computed_scope(ADOPTED, None, taken)
    scope.__enter__()
    vars(_adopted).setdefault("scopes", []).append(scope)


def list_snapshot(taken: core.Snapshot) -> tuple[tuple[str, Any], ...]:
    report_to_recordings(taken, read_all_bindings)
    return tuple((variable.name, value) for variable, value in values_of(taken).items())


def describe_snapshot(taken: core.Snapshot) -> str:
    """One inside another is cut short: each may hold all the earlier ones."""
    if getattr(_describing, "is_busy", False):
        return "<Snapshot ...>"
    try:
        _describing.is_busy = True
        return f"<Snapshot {dict(taken.items())!r}>"
    finally:
        _describing.is_busy = False


def reduce_snapshot(snapshot: core.Snapshot) -> tuple[Any, ...]:
    defaults = changed_defaults()
    report_to_recordings(snapshot, lambda: core.report(CHANGED_DEFAULTS, listing(defaults)))
    report_to_recordings(snapshot, read_all_bindings)
    values = defaults | values_of(snapshot)
    # As a dict, since from Python 3.14 on a pickler's error names the key whose value failed.
    return load_snapshot, (PICKLE_FORMAT, values)


@stored
def load_snapshot(version: int, *payload: Any) -> core.Snapshot:
    check_format("snapshot", version)
    (values,) = payload
    # A forked worker has the defaults that its parent had set by then, and may since have put back.
    inherited = [v for v in changed_defaults() if v._default_set_in != os.getpid()]
    bindings = {v: v._declared_default for v in inherited} | dict(values)
    return from_steps(tuple((variable, value, False) for variable, value in bindings.items()))


def changed_defaults(*, local_too: bool = False) -> dict[Any, Any]:
    """Return the defaults that are not the declared ones, of the variables that propagate."""
    touched = [v for v in list(core.defaults_set) if local_too or v.propagate]
    return {v: default for v in touched if (default := v._get_default()) is not v._declared_default}


class SharedSource:
    """A source whose value is the same on all threads."""

    _watched = ()
    _is_polled = False
    made_at = 0

    def __init__(
        self, name: str, peek: Callable[[], Any], key: Callable[[Any], object] | None = None
    ) -> None:
        self.name = name
        self._peek = peek
        self._key = key

    def _read(self) -> Any:
        value = self._peek()
        core.report(self, value, self.made_at)
        return value


def listing(values: dict[core.Variable[Any], Any]) -> tuple[Any, ...]:
    return tuple((variable.name, value) for variable, value in values.items())


def _tokens_of(listed: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple((name, _token_of(core.registry[name]._key, value)) for name, value in listed)


def _token_of(key: Callable[[Any], object] | None, value: object) -> tuple[object, object]:
    try:
        return key, value if key is None else key(value)
    except Exception:
        return None, value  # The call need not fail over a variable that it only carried along.


class _AllBindings:
    """All that a snapshot would list, of the variables with one owner."""

    _key = staticmethod(_tokens_of)
    _watched = ()
    _is_polled = True
    _confirm = None

    def __init__(self, name: str, kind: int) -> None:
        self.name = name
        self._kind = kind

    def _head(self) -> Binding | None:
        carried, _, in_context = core.heads()
        return carried if self._kind == CARRIED else in_context

    def _peek(self) -> tuple[Any, ...]:
        return listing(visible_values(self._head()))

    def _read(self) -> tuple[Any, ...]:
        head = self._head()
        core.report_bound(self, lambda level: _listing_below(head, level), self._kind)
        # The one kind of value in a listing that a default is part of.
        oldest = {binding.variable: binding for binding in reversed(visible_bindings(head))}
        for binding in oldest.values():
            if binding.pushed:
                binding.variable._default_source._read()
        return listing(visible_values(head))


def _listing_below(head: Binding | None, level: int) -> tuple[tuple[Any, ...], int]:
    while head is not None and head.level >= level:
        head = head.parent
    return listing(visible_values(head)), 0 if head is None else head.level


# What `set_default` has done, which a pickled snapshot carries.
CHANGED_DEFAULTS = SharedSource("the defaults", lambda: listing(changed_defaults()), _tokens_of)
_ALL_BINDINGS = (
    _AllBindings("the whole context", CARRIED),
    _AllBindings("the context-owned variables", CONTEXT),
)


def read_all_bindings() -> None:
    for source in _ALL_BINDINGS:
        source._read()
