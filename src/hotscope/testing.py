"""A pytest plugin that keeps each test's changes to itself: `pytest -p hotscope.testing`.

It undoes a test's `set` and `set_default`, and fails a test that leaves a scope open. What a
fixture of a wider scope does is left alone.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ._core import core, shared
from ._core.shared import binding_scopes, describe_scope
from ._core.shared.places import text_of_place

__all__: list[str] = []

_DROPPED = " was dropped while open"


def _set_defaults() -> dict[Any, Any]:
    return {v: v._get_default() for v in list(core.defaults_set) if v._default_set_in}


@contextlib.contextmanager
def _around_test(left_open: list[tuple[Any, int]]) -> Iterator[None]:
    """End all that this context binds in the block. `left_open` gets the scopes among that."""
    marker = core.ContextEntry(())
    marker.is_marker = marker.is_test = True
    shared.context_edits.edit_context(lambda entries: entries.append(marker))
    try:
        yield
    finally:
        lifted = shared.context_edits.lift_in_context(marker)
        left_open += binding_scopes(lifted)
        for entry in (marker, *lifted):
            entry.closed = True


class _Test:
    """A running test, inside a layer, which is a boundary unless a variable is set globally."""

    def __init__(self) -> None:
        self.layer = core.Layer()
        self.layer.is_test = True
        self.defaults = _set_defaults()
        self.is_aside = False
        self.dropped: list[str] = []
        self.open_in_task: list[tuple[Any, int]] = []

    def in_its_task(self, function: Any) -> Any:
        """An async test runs in a task's context, which later tests may share."""

        @functools.wraps(function)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            with _around_test(self.open_in_task):
                return await function(*args, **kwargs)

        return wrapper

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Step out of the test, for a wider fixture that it asks for by name."""
        own = self.restore_defaults()
        self.layer.__exit__()
        self.is_aside = True
        try:
            yield
        finally:
            self.is_aside = False
            self.layer.__enter__()
            self.defaults = _set_defaults()
            for variable, default in own.items():
                variable._put_default(default)

    def restore_defaults(self) -> dict[Any, Any]:
        """Return those that the test had set."""
        undone = {}
        for variable, default in _set_defaults().items():
            original = self.defaults.get(variable, variable._declared_default)
            if default is not original:
                undone[variable] = variable._put_default(original)
        return undone


_RUNNING = pytest.StashKey["_Test | None"]()


@contextlib.contextmanager
def _noting_drops(dropped: list[str]) -> Iterator[None]:
    """The native core unbinds a scope that is dropped, with a warning that the test may expect."""
    previous_hook = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        error = unraisable.exc_value
        if isinstance(error, ResourceWarning) and _DROPPED in str(error):
            dropped.append(str(error).partition(_DROPPED)[0])
        else:
            previous_hook(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook


@pytest.fixture(autouse=True)
def _hotscope_isolation(request: pytest.FixtureRequest) -> Iterator[None]:
    test = request.config.stash[_RUNNING] = _Test()
    left_open, function = test.dropped, getattr(request.node, "obj", None)
    if is_async := inspect.iscoroutinefunction(function):
        request.node.obj = test.in_its_task(function)
    # pytest puts the filters back after each test.
    warnings.filterwarnings("error", f".*{_DROPPED}", ResourceWarning)
    with _noting_drops(left_open), test.layer:
        yield
    if is_async:
        request.node.obj = function
    request.config.stash[_RUNNING] = None
    test.restore_defaults()
    for steps, origin in test.layer.open_scopes() + test.open_in_task:
        place = text_of_place(origin)
        left_open.append(describe_scope(_label_of(steps), steps) + (place and f" at {place}"))
    del test
    if left_open:
        pytest.fail(f"the test left these scopes open: {', '.join(left_open)}", pytrace=False)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Before 8.4, pytest puts a hook of its own over ours for each phase of a test."""
    test = item.config.stash.get(_RUNNING, None)
    with contextlib.nullcontext() if test is None else _noting_drops(test.dropped):
        return (yield)


def _label_of(steps: object) -> str | None:
    labels = {core.Snapshot: "snapshot", core.Recording: "record", type(None): "untracked"}
    return labels.get(type(steps))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    test = request.config.stash.get(_RUNNING, None)
    if test is None or test.is_aside or fixturedef.scope == "function":
        return (yield)
    with test.aside():
        return (yield)
