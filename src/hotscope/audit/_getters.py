"""The state that only the audit watches: the environment, known libraries, and `--track`."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from .._sources.answers import Raised
from .._sources.arguments import IteratorError
from .._sources.getter_calls import Getter
from .._sources.tracked import wrapped
from . import _findings, _secrecy
from ._calls import current, hide_from_warnings, thread
from ._imports import exists, when_imported

# The setters of known state, each with its getter, and whether it sets just one key.
_SETTERS = [
    ("matplotlib", "RcParams.__setitem__", "RcParams.__getitem__", True),
    ("dask.config", "set.__init__", "dask.config.get", False),
    ("pandas._config.config", "set_option", "pandas.get_option", False),
    ("pandas._config.config", "option_context", "pandas.get_option", False),
    ("sklearn._config", "set_config", "sklearn.get_config", False),
]
_KNOWN = [
    ("matplotlib", "RcParams.__getitem__"),
    ("dask.config", "get"),
    ("pandas._config.config", "get_option"),
]


class Watched(Getter):
    """A getter whose reads go to the audit, and not to recordings."""

    # Its answers may hold the value of an environment variable.
    is_secret = False

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, None)
        self.name = name

    def wrapper(self) -> Any:
        wrapper = wrapped(self.function, current, self.call_and_report)
        return hide_from_warnings(wrapper, self.function)

    @hide_from_warnings
    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count = _Environment.read_count
        try:
            returned = self.function(*args, **kwargs)
        except Exception as error:
            self._report_read(args, kwargs, Raised((type(error),)))
            raise
        self.is_secret = self.is_secret or _Environment.read_count != count
        self._report_read(args, kwargs, returned)
        return returned

    def _report_read(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: object) -> None:
        call, thread.call = thread.call, None  # Hashing an argument may call a getter.
        try:
            if call is not None and (source := self.source_for(args, kwargs)) not in call.reads:
                call.add_reads({source: self.answer(result, source._latest)})
        except IteratorError:
            pass  # It cannot be asked again.
        finally:
            thread.call = call


class _Environment(Watched):
    is_secret = True
    read_count = 0

    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _Environment.read_count += 1
        caller = sys._getframe(2)
        # A copy of the environment, as for a child process, says nothing of what matters in it.
        if caller.f_code.co_name == "__iter__" or _is_copying(caller) or _is_framework(caller):
            return self.function(*args)
        return super().call_and_report(args, kwargs)


# The frame that has last listed the environment's names, and the instruction that it was at.
_listed_at: list[tuple[int, int]] = [(0, 0)]


def _is_copying(frame: Any) -> bool:
    """`dict(os.environ)` and `{**os.environ}` ask for the keys and the values in one step."""
    return _listed_at[0] == (id(frame), frame.f_lasti)


def _is_framework(frame: Any) -> bool:
    """They read their own switches in every trace, which would make each a finding."""
    while frame is not None and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    package = frame and str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("jax", "jaxlib", "tensorflow", "torch")


def _watch_environment() -> None:
    environ: Any = type(os.environ)
    stock_keys = environ.keys

    def keys(self: Any) -> Any:
        caller = sys._getframe(1)
        _listed_at[0] = id(caller), caller.f_lasti
        return stock_keys(self)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        stock_set(self, key, value)
        if key != "PYTEST_CURRENT_TEST":
            _secrecy.remember(os.fsdecode(value))

    stock_set, environ.__setitem__, environ.keys = environ.__setitem__, __setitem__, keys
    for name in ("__setitem__", "__delitem__"):
        _watch_setter(f"_Environ.{name}", _findings.ENVIRONMENT, True, os)
    environ.__getitem__ = _Environment(environ.__getitem__, _findings.ENVIRONMENT).wrapper()


def _watch_scikit_learn(module: Any) -> None:
    """`get_config()` returns all the settings, of which a call depends on those that it takes."""
    stock = module.get_config
    setting = Watched(lambda name: stock()[name], "sklearn.get_config").wrapper()

    class Settings(dict[str, Any]):
        def __getitem__(self, name: str) -> Any:
            value = super().__getitem__(name)
            if name in stock():
                setting(name)
            return value

        def get(self, name: str, default: Any = None) -> Any:
            return self[name] if name in self else default  # noqa: SIM401

        def __reduce__(self) -> tuple[Any, ...]:
            return dict, (self.copy(),)

    module.get_config = wrapped(stock, current, lambda args, kwargs: Settings(stock()))


def _owner_and_name(module: Any, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    return functools.reduce(getattr, owners, module), name


def _watch_getter(module: Any, path: str) -> None:
    owner, name = _owner_and_name(module, path)
    found = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
    found = found or getattr(owner, name)
    label = path if "." in path else f"{getattr(found, '__module__', module.__name__)}.{path}"
    if isinstance(found, property) and found.fget is not None:
        setattr(owner, name, found.getter(Watched(found.fget, label).wrapper()))
    elif isinstance(found, (staticmethod, classmethod)):
        setattr(owner, name, type(found)(Watched(found.__func__, label).wrapper()))
    elif callable(found) and not isinstance(found, type):
        setattr(owner, name, Watched(found, label).wrapper())
    else:
        raise TypeError(f"it is a {type(found).__name__}, not a function, method or property")


def _watch_setter(path: str, getter: str, has_key: bool, module: Any) -> None:
    owner, name = _owner_and_name(module, path)
    stock = getattr(owner, name)

    def report(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if thread.call is not None:
            thread.call.written.add((getter, str(args[1]) if has_key else None))
        return stock(*args, **kwargs)

    wrapper = wrapped(stock, current, hide_from_warnings(report, stock))
    setattr(owner, name, hide_from_warnings(wrapper, stock))


def _track(path: str, module: Any) -> None:
    try:
        _watch_getter(module, path)
    except (AttributeError, TypeError) as error:
        # Python's own message would blame a circular import.
        name = getattr(error, "name", None)
        problem = f"it has no attribute {name!r}" if name else error
        _findings.errors.append(f"cannot track {module.__name__}:{path}: {problem}")
        raise SystemExit(2) from None  # A long run would be wasted.


def watch(tracked: list[tuple[str, str]]) -> None:
    _watch_environment()
    when_imported("sklearn._config", _findings.noting_failure(_watch_scikit_learn))
    for module, path in _KNOWN:
        patch = functools.partial(_watch_getter, path=path)
        when_imported(module, _findings.noting_failure(patch))
    for module, path, getter, has_key in _SETTERS:
        patch = functools.partial(_watch_setter, path, getter, has_key)
        when_imported(module, _findings.noting_failure(patch))
    for module, path in dict.fromkeys(tracked):
        if (module, path) not in _KNOWN:
            when_imported(module, functools.partial(_track, path))


def note_unseen_modules(tracked: list[tuple[str, str]]) -> None:
    """Only now can we tell, since the program may add to `sys.path`."""
    for module, path in dict.fromkeys(tracked):
        if not exists(module):
            _findings.errors.append(f"cannot track {module}:{path}: no module named {module!r}")
        elif module not in sys.modules and not _findings.errors:
            _findings.notes.append(f"{module} was never imported, so {path} was not watched")
