"""`tracked`, which makes a library's own getter a source that caches can key on."""

from __future__ import annotations

import functools
from types import FunctionType

from .._core import core
from .._core.shared import RUNS_IN_STEPS, exported, remedy_for_property, stored
from .getter_calls import Getter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    F = TypeVar("F", bound=Callable[..., Any])

# cloudpickle copies a wrapper with this, and the other process may have the other core.
is_recording = stored(core.is_recording)

_VARIADIC = 0x04 | 0x08  # CO_VARARGS and CO_VARKEYWORDS, as `inspect` has them

if TYPE_CHECKING:

    @overload
    def tracked(getter: F, *, key: Callable[[Any], object] | None = None) -> F: ...
    @overload
    def tracked(*, key: Callable[[Any], object] | None = None) -> Callable[[F], F]: ...


@exported
def tracked(getter: Any = None, *, key: Callable[[Any], object] | None = None) -> Any:
    """Wrap a function that reads some state, so that caches notice when that state changes.

        getenv = hotscope.tracked(os.getenv)

    When a cached function calls the wrapper, the cache records the arguments and the result. Before
    it reuses that entry, it calls `getter` again and checks that the result is the same. Outside a
    cached call, the wrapper just calls `getter`.

    It also works as `@tracked` or `@tracked(key=...)` on a function or method. On a property, put
    it below `@property`.

    Args:
        getter: A function that returns some state and has no side effects.
        key: A function of the getter's result. Caches compare what it returns instead. It is needed
            if the result is an iterator, has over 100,000 parts, or holds a mutable extension type
            such as an array. Without it, calls that read such a result are not cached.

    Raises:
        TypeError: `getter` or `key` is not callable, or `getter` is a generator or coroutine
            function.
    """
    if key is not None and not callable(key):
        raise TypeError(f"key must be callable or None, not {key!r}")
    if getter is None:
        return functools.partial(tracked, key=key)
    if isinstance(getter, (staticmethod, classmethod)):
        return type(getter)(tracked(getter.__func__, key=key))
    if isinstance(getter, (property, functools.cached_property)):
        raise TypeError(f"tracked cannot take a property; {remedy_for_property(getter, 'tracked')}")
    if not callable(getter):
        raise TypeError(f"tracked decorates functions, not {getter!r}")
    if getattr(getattr(getter, "__code__", None), "co_flags", 0) & RUNS_IN_STEPS:
        raise TypeError(
            f"tracked cannot take {getter!r}, which is a generator or coroutine function; track "
            "an ordinary function that returns the state"
        )
    return wrapped(getter, is_recording, Getter(getter, key).call_and_report)


def wrapped(getter: Any, is_recording: Callable[[], object], report: Callable[..., Any]) -> Any:
    """Return `getter`, but with `report(args, kwargs)` in its place while `is_recording()`."""
    code = getter.__code__ if type(getter) is FunctionType else None
    if code is None or code.co_flags & _VARIADIC or code.co_kwonlyargcount:

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return report(args, kwargs) if is_recording() else getter(*args, **kwargs)

    else:
        make = _maker(code.co_varnames[: code.co_argcount], code.co_posonlyargcount)
        wrapper = make(getter, is_recording, report)
        wrapper.__defaults__ = getter.__defaults__
    functools.update_wrapper(wrapper, getter, updated=("__dict__",) if code else ())
    if code is not None:
        vars(wrapper)["_torchdynamo_inline"] = getter  # Dynamo traces that in the wrapper's place.
    return wrapper


@functools.lru_cache(maxsize=64)
def _maker(names: tuple[str, ...], positional_only: int) -> Any:
    """A wrapper with the getter's own parameters adds a third of what `*args` would."""
    parameters = [
        *names[:positional_only],
        *["/"] * bool(positional_only),
        *names[positional_only:],
    ]
    arguments = "".join(f"{name}, " for name in names)
    source = f"""
def make(_hs_getter, _hs_is_recording, _hs_report):
    def wrapper({", ".join(parameters)}):
        if _hs_is_recording():
            return _hs_report(({arguments}), {{}})
        return _hs_getter({arguments})
    return wrapper
"""
    exec(source, namespace := {"__name__": __name__})
    return namespace["make"]
