"""State that any code may read unseen, and how to put an old value of it back."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import locale
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import external
from .._core.shared import UNSET
from .._frameworks.torch_state import FROM_ANOTHER_PROCESS
from ._findings import ENVIRONMENT, TEST_VARIABLE, shown_pair
from ._isolation import opening_files

# The program may replace the public names with mocks.
_getcwd, _chdir, _setlocale = os.getcwd, os.chdir, locale.setlocale
_environment: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]
_encode, _decode = os.environ.encodekey, os.environ.decodekey


class State(NamedTuple):
    """It keeps no object of the program's alive."""

    folder: str | None
    zone: tuple[Any, ...]
    locale: str
    externals: tuple[Any, ...]
    environment: dict[Any, Any]
    context: dict[contextvars.ContextVar[Any], Any]


class Change(NamedTuple):
    name: str
    # What a trace_cache needs, to be keyed on it.
    remedy: str
    then: object
    now: object
    # Returns a context manager that puts the old value in force.
    put_back: Callable[[], contextlib.AbstractContextManager[object]]

    def describe(self) -> tuple[str, str, tuple[str, str]]:
        hidden = "set" if self.name.startswith(ENVIRONMENT) else None
        return self.name, self.remedy, shown_pair(self.then, self.now, hidden)


class _Weak(weakref.ref[Any]):
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) is _Weak and self() is other()


def _held(value: Any, depth: int = 3, is_setting: bool = False) -> object:
    """Return the value if it is plain data, or a weak reference, or else only its address."""
    cls = type(value)
    if value is None or any(cls is plain for plain in (str, int, bool, float, bytes)):
        return value
    if depth and (cls is tuple or cls is list or cls is dict) and len(value) <= 64:
        items = list(value.items()) if cls is dict else value
        return cls, *[_held(item, depth - 1, is_setting) for item in items]
    if cls.__weakrefoffset__:
        return _Weak(value)
    return value if is_setting else (id, id(value))  # A library's setting may be a dtype, say.


def _given(held: Any) -> Any:
    """Raises `LookupError` if the value is gone."""
    if type(held) is tuple and held[0] is not id:
        return held[0](map(_given, held[1:]))
    if type(held) is tuple or (type(held) is _Weak and held() is None):
        raise LookupError
    return held() if type(held) is _Weak else held


def _value_of(state: external.External[Any]) -> Any:
    pairs = state._peek()
    return pairs and tuple([(name, _held(value, is_setting=True)) for name, value in pairs])


_last = [State(None, (), "", (), {}, {})]


def current() -> State:
    try:
        folder = _getcwd()
    except OSError:
        folder = None
    environment = _environment.copy()
    environment.pop(_encode(TEST_VARIABLE), None)
    last = _last[0]
    state = State(
        folder,
        (time.tzname, time.timezone, time.altzone, environment.get(_encode("TZ"))),
        _setlocale(locale.LC_ALL),
        # Asking decimal for its context makes one, which the program's tasks would then share.
        contextvars.copy_context().run(tuple, map(_value_of, external.ALL)),
        last.environment if environment == last.environment else environment,
        {variable: _held(value) for variable, value in contextvars.copy_context().items()},
    )
    _last[0] = last if state == last else state
    return _last[0]


def changes(then: State, now: State) -> Iterator[Change]:
    if then.folder != now.folder:
        yield _change("the working directory", "(os.getcwd)()", _chdir, then.folder, now.folder)
    if then.zone[:-1] != now.zone[:-1]:
        call = "(lambda: (time.tzname, time.timezone))()"
        zones = (UNSET if s.zone[-1] is None else _decode(s.zone[-1]) for s in (then, now))
        yield _change("the time zone", call, _set_zone, *zones)
    if then.locale != now.locale:
        call, setter = (
            "(locale.setlocale)(locale.LC_ALL)",
            functools.partial(_setlocale, locale.LC_ALL),
        )
        yield _change("the locale", call, setter, then.locale, now.locale)
    for state, old, new in zip(external.ALL, then.externals, now.externals, strict=True):
        if old and new and old != new:
            yield from _changes_of_external(state, dict(old), dict(new))
    before, after = (
        {_decode(k): _decode(v) for k, v in s.environment.items()} for s in (then, now)
    )
    for name in sorted({name for name, _ in before.items() ^ after.items()}):
        values = before.get(name, UNSET), after.get(name, UNSET)
        set_it = functools.partial(_set_variable, name)
        yield _change(f"{ENVIRONMENT}[{name!r}]", f"(os.getenv)({name!r})", set_it, *values)
    for variable in then.context | now.context:
        old, new = (state.context.get(variable, UNSET) for state in (then, now))
        if old != new:
            with contextlib.suppress(LookupError):
                yield Change(
                    f"the ContextVar {variable.name!r}",
                    f"call hotscope.tracked(variable.get)(None) in it, for {variable.name!r}",
                    _given(old),
                    variable.get() if variable in now.context else UNSET,
                    functools.partial(_context_with, variable, _given(old)),
                )


def _changes_of_external(
    state: external.External[Any], old: dict[str, Any], new: dict[str, Any]
) -> Iterator[Change]:
    package = state.name.rpartition(".")[2]

    def put_back(name: str, value: object) -> contextlib.AbstractContextManager[object]:
        settings = dict(state._peek()) | {name: value}
        settings |= FROM_ANOTHER_PROCESS if state is external.TORCH else {}
        return state.scope(tuple(pair for pair in settings.items() if pair[1] is not UNSET))

    # A value may leave out the settings that are as usual.
    for name in old | new:
        if (before := old.get(name, UNSET)) != (after := new.get(name, UNSET)):
            with contextlib.suppress(LookupError):
                yield Change(
                    f"{package}'s setting {name!r}",
                    f"give it depends_on=[hotscope.external.{package.upper()}]",
                    _given(before),
                    _given(after),
                    functools.partial(put_back, name, _given(before)),
                )


def _change(name: str, call: str, setter: Callable[[Any], object], old: Any, new: Any) -> Change:
    """`call` is the code that follows `tracked` in the remedy."""

    @contextlib.contextmanager
    def put_back() -> Iterator[None]:
        try:
            with opening_files():
                setter(old)
            yield
        finally:
            with opening_files():
                setter(new)

    return Change(name, f"call hotscope.tracked{call} in it", old, new, put_back)


def _set_zone(zone: Any) -> None:
    _set_variable("TZ", zone)
    time.tzset()


def _set_variable(name: str, value: Any) -> None:
    if value is UNSET:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


# The `ContextVar`s that `run` is to leave unset, since nothing can unset one.
_left_out: list[contextvars.ContextVar[Any]] = []


@contextlib.contextmanager
def _context_with(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if value is UNSET:
            _left_out.append(variable)
            stack.callback(_left_out.pop)
        else:
            stack.callback(variable.reset, variable.set(value))
        yield


def run(function: Callable[[], object]) -> object:
    """Call `function`, under the values that have been put back."""
    if not _left_out:
        return function()
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable not in _left_out:
            context.run(variable.set, value)
    return context.run(function)
