"""State that another library owns, as a source.

Nothing tells us when it changes, so it is polled, and we cannot tell whether a cached call has
changed it for itself. A recording therefore keeps the first value that it hears of, and
`confirm_externals` checks afterwards that this was the value outside the call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from hotscope._backend import core
from hotscope._common import SHARED, add_note, upward
from hotscope._variables import check_name, check_room, tell_inner_caches

from .recordings import listening

T = TypeVar("T")


class External(Generic[T]):
    """State that hotscope does not own, for `depends_on`, `KeyBuilder` and `also`.

    Args:
        name: Identifies it in the whole process, as a variable's name does.
        get: Returns the state in force, as an immutable value that pickles.
        scope: Takes such a value, and returns a context manager that puts it in force.
        key: Maps a value to what cache keys compare in its place.

    Raises:
        ValueError: `name` is a variable's, or another module has declared it.
        TypeError: An argument has the wrong type.
    """

    __slots__ = ("_for_worker", "_get", "_key", "_module", "_name", "_scope")
    __module__ = "hotscope.external"

    # Adds to a value what a worker needs to know of its origin, which is no part of a key.
    _for_worker: Callable[[T], T]
    _get: Callable[[], T]
    _key: Callable[[Any], object] | None
    _module: str
    _name: str
    _scope: Callable[[T], AbstractContextManager[object]]
    _watched = None
    # It shares the variables' registry, whose users ask for these.
    _kind = "External"
    _default_set_in = None

    def __new__(
        cls,
        name: str,
        get: Callable[[], T],
        scope: Callable[[T], AbstractContextManager[object]],
        *,
        key: Callable[[T], object] | None = None,
    ) -> External[T]:
        check_name(name)
        for role, function in (("get", get), ("scope", scope), ("key", key or get)):
            if not callable(function):
                raise TypeError(f"{role} of {name!r} must be callable, not {function!r}")
        check_room(name, name not in core.registry)
        frame = sys._getframe(1)
        if frame.f_globals.get("__name__") == "typing":  # as in `External[int](...)`
            frame = frame.f_back or frame
        fresh = super().__new__(cls)
        fresh._name, fresh._module = name, frame.f_globals.get("__name__", "__main__")
        fresh._get, fresh._scope, fresh._key = get, scope, key
        fresh._for_worker = lambda value: value
        declared: External[T] = core.registry.setdefault(name, fresh)
        if declared._kind != cls._kind or declared._module != fresh._module:
            raise ValueError(
                f"cannot declare {name!r} as an External in {fresh._module}: "
                f"{declared._module} declared it first, as a {declared._kind}"
            )
        if declared is not fresh:
            declared._get, declared._scope, declared._key = get, scope, key
            core.note_new_key_function()
        return declared

    @property
    def name(self) -> str:
        return self._name

    def get(self) -> T:
        """Return the state in force. A cached call that does so depends on it.

        An error from the library's `get` passes on, and a cached call that catches it is not kept.
        """
        try:
            value = self._peek()
        except Exception:
            for recording in listening(SHARED):
                recording.spoil()
            raise
        core.report(self, value)
        return value

    _read = get

    def _peek(self) -> T:
        try:
            return self._get()
        except Exception as error:
            add_note(error, f"while reading the external state {self._name!r}")
            raise

    def scope(self, value: T) -> AbstractContextManager[None]:
        """Return a context manager that puts `value` in force."""
        return _Scope(self, value)

    def __repr__(self) -> str:
        return f"<External {self._name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        reduced: tuple[Any, ...] = upward.reduce_external(self)
        return reduced


class _ReadAhead(NamedTuple):
    """Reads an external before a call changes it, so that the outer value is heard of first."""

    external: External[Any]

    def _read(self) -> None:
        with suppress(Exception):  # The call itself may never ask for that value.
            core.report(self.external, self.external._peek())


class _Scope:
    __slots__ = ("_entered", "_external", "_value")

    def __init__(self, external: External[Any], value: object) -> None:
        self._external = external
        self._value = value
        self._entered: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        if core.is_recording():
            _ReadAhead(self._external)._read()
        try:
            manager = self._external._scope(self._value)
            manager.__enter__()
        except Exception as error:
            add_note(error, f"while entering the external state {self._external.name!r}")
            raise
        self._entered.append(manager)
        tell_inner_caches()

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any, /) -> None:
        try:
            self._entered.pop().__exit__(exc_type, exc_value, traceback)
        except Exception as error:
            if error is not exc_value:
                add_note(error, f"while leaving the external state {self._external.name!r}")
            raise
        finally:
            tell_inner_caches()


def external_values() -> dict[External[Any], Any]:
    """Return the value of each external that has one here, and tell nobody."""
    values = {}
    for source in list(core.registry.values()):
        if isinstance(source, External):
            with suppress(Exception):
                values[source] = source._peek()
    return values


def is_in_force(external: External[Any], value: object) -> bool:
    try:
        now, key = external._peek(), external._key
        return core.same(now, value) if key is None else core.same(key(now), key(value))
    except Exception:
        return False


def confirm_externals(
    cache: core.Cache,
    key: core.Key,
    was_outer_value: Callable[[External[Any], Any], bool] = is_in_force,
) -> bool:
    """Return whether a call that has just ended saw the externals of `key` as they are outside it.

    If not, the cache reads them before each later call.
    """
    doubtful = [
        _ReadAhead(source)
        for source, value in zip(key._sources, key._values, strict=True)
        if isinstance(source, External) and not was_outer_value(source, value)
    ]
    if doubtful:
        cache.dependencies = tuple(dict.fromkeys((*cache.dependencies, *doubtful)))
    return not doubtful
