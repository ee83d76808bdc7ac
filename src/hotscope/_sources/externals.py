"""State that another library owns, as a polled source."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, TypeVar

from .._core import core
from .._core.shared import PACKAGE, PICKLE_FORMAT, SHARED, check_format, exported, stored
from .._core.shared.polling import read_ahead
from .._core.shared.recordings import listening
from .._variables import check_capacity, check_name, find_declared, notify_inner_caches

T = TypeVar("T")


class External(Generic[T]):
    """State that another library owns, wrapped so that hotscope can key on it and carry it.

    Pass it to `trace_cache(depends_on=...)`, `KeyBuilder` or `propagate(also=...)`.

    Args:
        name: Identifies the state in the whole process. Variables and externals share one
            namespace.
        get: A function that returns the current state, as an immutable value that can be pickled.
        scope: A function that takes such a value, and returns a context manager that applies it.
        key: A function of the value. Caches compare its result instead of the value itself.

    Raises:
        ValueError: A variable has this name, or another module has declared it.
        TypeError: An argument has the wrong type.
    """

    __slots__ = ("_for_worker", "_get", "_key", "_module", "_name", "_scope")

    # Adds to a value what a worker needs to know of its origin, which is no part of a key.
    _for_worker: Callable[[T], T]
    _get: Callable[[], T]
    _key: Callable[[Any], object] | None
    _module: str
    _name: str
    _scope: Callable[[T], AbstractContextManager[object]]
    _watched = ()
    _is_polled = True
    # It shares the variables' registry, whose users ask for this.
    _kind = "External"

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
        check_capacity(name, name not in core.registry)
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
        core.externals[declared] = None
        return declared

    @property
    def name(self) -> str:
        return self._name

    def get(self) -> T:
        """Return the current state. A cached function that calls this depends on that state.

        An error from the `get` function propagates. If a cached function catches that error, its
        result is not cached.
        """
        try:
            value = self._peek()
        except Exception:
            for recording in listening(SHARED):
                recording.mark_uncacheable(f"reading {self._name} raised an error")
            raise
        core.report(self, value)
        notify_inner_caches()
        return value

    _read = _depend = get

    def _confirm(self, value: object) -> bool:
        """Return whether `value` is in force."""
        try:
            now, key = self._peek(), self._key
            return core.same(now, value) if key is None else core.same(key(now), key(value))
        except Exception:
            return False

    def _peek(self) -> T:
        try:
            return self._get()
        except Exception as error:
            add_note(error, f"while reading the external state {self._name!r}")
            raise

    def scope(self, value: T) -> AbstractContextManager[None]:
        """Return a context manager that applies `value`, a result of `get()`, for one block."""
        return _Scope(self, value)

    def __repr__(self) -> str:
        return f"<External {self._name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_external, (PICKLE_FORMAT, self._name, self._module)


exported(External, f"{PACKAGE}.external")


@stored
def load_external(version: int, *payload: Any) -> External[Any]:
    check_format("External", version)
    name, module = payload
    if not isinstance(external := find_declared(name, module), External):
        import pickle

        raise pickle.UnpicklingError(
            f"this process has no External {name!r}, which {module} declared; declare it at the "
            "top of a module that workers can import"
        )
    return external


@stored
class _Scope:
    __slots__ = ("_entered", "_external", "_value")

    def __init__(self, external: External[Any], value: object) -> None:
        self._external = external
        self._value = value
        self._entered: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        if core.is_recording():
            read_ahead(self._external)
        try:
            manager = self._external._scope(self._value)
            manager.__enter__()
        except Exception as error:
            add_note(error, f"while entering the external state {self._external.name!r}")
            raise
        self._entered.append(manager)
        notify_inner_caches()

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any, /) -> None:
        try:
            self._entered.pop().__exit__(exc_type, exc_value, traceback)
        except Exception as error:
            if error is not exc_value:
                add_note(error, f"while leaving the external state {self._external.name!r}")
            raise
        finally:
            notify_inner_caches()


def external_values() -> dict[External[Any], Any]:
    """Return the value of each external that has one here, and tell nobody."""
    values = {}
    for external in list(core.externals):
        with suppress(Exception):
            values[external] = external._peek()
    return values


def add_note(error: Exception, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} ({note})",)
