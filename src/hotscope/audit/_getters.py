"""The state that only the audit watches: the environment, known libraries, and `--track`."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from .._sources import getter_calls
from .._sources.answers import Incomparable, Raised
from .._sources.arguments import IteratorError
from .._sources.getter_calls import Getter
from .._sources.tracked import wrapped
from . import _findings
from ._calls import current, hide_from_warnings, thread
from ._findings import ENVIRONMENT, TEST_VARIABLE, running_test
from ._imports import exists, when_imported

_IS_HEAP_TYPE = 1 << 9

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

    is_the_audits = True

    def __init__(self, function: Callable[..., Any], name: str, code: str | None = None) -> None:
        """`code` is what a remedy gives to `tracked`, unless that is the name."""
        super().__init__(function, None)
        self.name, self.code, self.was_called = name, code, False

    def wrapper(self) -> Any:
        wrapper = hide_from_warnings(
            wrapped(self.function, current, self.call_and_report), self.function
        )
        _wrappers[id(wrapper)] = wrapper, self
        return wrapper

    @hide_from_warnings
    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.was_called = True
        try:
            returned = self.function(*args, **kwargs)
        except Exception as error:
            self._report_read(args, kwargs, Raised((type(error),)))
            raise
        self._report_read(args, kwargs, returned)
        return returned

    def _report_read(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: object) -> None:
        call, thread.call = thread.call, None  # Hashing an argument may call a getter.
        try:
            if call is not None:
                source = self.source_for(args, kwargs)
                is_known = source in call.reads
                call.add_reads({source: is_known or self.answer(result, source._latest)})
        except IteratorError:
            pass  # It cannot be asked again.
        finally:
            thread.call = call


# By the address of each wrapper.
_wrappers: dict[int, tuple[object, Watched]] = {}
# By the module and name that --track gave.
_tracked: dict[tuple[str, str], Watched | None] = {}

# Going through the environment makes a call depend on all of it. Most changes then do not matter,
# so none proves a hit stale, and only --recompute can tell.
_ALL_VARIABLES = Watched(Incomparable, ENVIRONMENT, "os.environ.copy").source_for((), {})


class _Environment(Watched):
    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _ALL_VARIABLES in getattr(thread.call, "reads", ()) or _is_framework(sys._getframe(2)):
            return self.function(*args)
        return super().call_and_report(args, kwargs)


def _is_framework(frame: Any) -> bool:
    """They read their own switches in every trace, which would make each a finding."""
    while frame is not None and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    package = frame and str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("jax", "jaxlib", "tensorflow", "torch")


def _watch_environment() -> None:
    environ: Any = type(os.environ)
    stock_iter, stock_set = environ.__iter__, environ.__setitem__

    def __iter__(self: Any) -> Any:
        if thread.call is not None and not _is_framework(sys._getframe(1)):
            thread.call.add_reads({_ALL_VARIABLES: Incomparable()})
        return stock_iter(self)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        stock_set(self, key, value)
        if key == TEST_VARIABLE:  # It is remembered, since a test may empty the environment.
            running_test[0] = value.rpartition(" ")[0]

    environ.__iter__, environ.__setitem__ = __iter__, __setitem__
    for name in ("__setitem__", "__delitem__"):
        _watch_setter(f"_Environ.{name}", ENVIRONMENT, True, os)
    environ.__getitem__ = _Environment(environ.__getitem__, ENVIRONMENT, "os.getenv").wrapper()
    _findings.watched.append(ENVIRONMENT)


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

    def report(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # `tracked(get_config)` is keyed on the whole answer, which must be the same at a hit.
        is_tracked = sys._getframe(2).f_globals is vars(getter_calls)
        return stock() if is_tracked else Settings(stock())

    module.get_config = wrapped(stock, current, report)
    _wrappers[id(module.get_config)] = module.get_config, _wrappers[id(setting)][1]
    _findings.watched.append("sklearn.get_config")


def _owner_and_name(module: Any, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    return functools.reduce(getattr, owners, module), name


def _watch_getter(module: Any, path: str) -> Watched | None:
    """Return None if the program tracks it already, so that its calls are heard."""
    owner, name = _owner_and_name(module, path)
    found = inspect.getattr_static(owner, name, None) if issubclass(type(owner), type) else None
    found = getattr(owner, name) if found is None else found
    # Only its type is looked at, since a lazy object would set itself up at any attribute.
    cls = type(found)
    is_method = issubclass(cls, (staticmethod, classmethod))
    function = found.fget if issubclass(cls, property) else found.__func__ if is_method else found
    if id(function) in _wrappers:
        return _wrappers[id(function)][1]
    if (
        type(function) is FunctionType
        and function.__globals__.get("__name__") == wrapped.__module__
    ):
        return None
    if not callable(function) and cls.__flags__ & _IS_HEAP_TYPE:
        watched = _watch_attributes(found, f"{module.__name__}.{path}")
    elif not callable(function) or issubclass(cls, type):
        raise TypeError(
            f"it is a {cls.__name__}, not a function, method, property or settings object"
        )
    else:
        label = path if "." in path else f"{getattr(found, '__module__', module.__name__)}.{path}"
        # `tracked` takes no property.
        code = f"{label}.fget" if issubclass(cls, property) else None
        wrapper = (watched := Watched(function, label, code)).wrapper()
        if function is not found:
            wrapper = cls(wrapper) if is_method else found.getter(wrapper)
        setattr(owner, name, wrapper)
        _replace_in_modules(found, wrapper)
    _findings.watched.append(watched.name)
    return watched


def _replace_in_modules(old: object, new: object) -> None:
    """The module that was named may only have imported it, as may others before the patch."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and module.__dict__.get("__package__") != __package__:
            vars(module).update(
                {name: new for name, one in list(vars(module).items()) if one is old}
            )


def _watch_attributes(settings: Any, name: str) -> Watched:
    cls: Any = type(settings)
    stock = cls.__getattribute__

    def get(attribute: str) -> Any:
        call, thread.call = thread.call, None
        try:
            return getattr(settings, attribute)
        finally:
            thread.call = call

    def __getattribute__(self: object, attribute: str) -> Any:
        if self is settings and thread.call is not None and not attribute.startswith("_"):
            return watched.call_and_report((attribute,), {})
        return stock(self, attribute)

    watched = Watched(hide_from_warnings(get), name, f"lambda name: getattr({name}, name)")
    cls.__getattribute__ = hide_from_warnings(__getattribute__)
    _wrappers[id(settings)] = settings, watched
    return watched


def _watch_setter(path: str, getter: str, has_key: bool, module: Any) -> None:
    owner, name = _owner_and_name(module, path)
    stock = getattr(owner, name)

    def report(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if thread.call is not None:
            thread.call.written.add((getter, str(args[1]) if has_key else None))
        return stock(*args, **kwargs)

    wrapper = wrapped(stock, current, hide_from_warnings(report, stock))
    setattr(owner, name, hide_from_warnings(wrapper, stock))


def _track(name: str, path: str, module: Any) -> None:
    try:
        _tracked[name, path] = _watch_getter(module, path)
    except (AttributeError, TypeError) as error:
        # Python's own message would blame a circular import.
        missing = getattr(error, "name", None)
        problem = f"it has no attribute {missing!r}" if missing else error
        _findings.errors.append(f"cannot track {name}:{path}: {problem}")
        raise SystemExit(2) from None  # A long run would be wasted.


def watch(tracked: list[tuple[str, str]]) -> None:
    _watch_environment()
    when_imported("sklearn._config", _findings.noting_failure(_watch_scikit_learn))
    for module, path in _KNOWN:
        patch = functools.partial(_watch_getter, path=path)
        when_imported(module, _findings.noting_failure(patch))
    for module, path, getter, has_key in _SETTERS:
        watch_setter = functools.partial(_watch_setter, path, getter, has_key)
        when_imported(module, _findings.noting_failure(watch_setter))
    for module, path in dict.fromkeys(tracked):
        when_imported(module, functools.partial(_track, module, path))


def note_what_was_not_seen(tracked: list[tuple[str, str]]) -> None:
    """Only now can we tell, since the program may add to `sys.path`."""
    for module, path in dict.fromkeys(tracked):
        if not exists(module):
            _findings.errors.append(f"cannot track {module}:{path}: no module named {module!r}")
        elif module not in sys.modules and not _findings.errors:
            _findings.notes.append(f"{module} was never imported, so {path} was not watched")
        elif (getter := _tracked.get((module, path))) and not getter.was_called:
            _findings.notes.append(f"no cached function called {module}:{path}")
