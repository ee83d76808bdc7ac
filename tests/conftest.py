import contextvars
import functools
import os
import sys
import sysconfig
import threading

import offline
import pytest

offline.go_offline()

# A missing native core must fail the run, not fall back.
os.environ["HOTSCOPE_BACKEND"] = os.environ.get("HOTSCOPE_BACKEND") or "native"

from support import clouds, unique_name  # noqa: E402
from support.distributions import checkout, sdist, wheel  # noqa: E402, F401

import hotscope  # noqa: E402

pytest_plugins = ["hotscope.testing", "pytester"]


def pytest_report_header():
    gil = "on" if getattr(sys, "_is_gil_enabled", lambda: True)() else "off"
    return (
        f"hotscope: {hotscope.backend} core, GIL {gil}, from {os.path.dirname(hotscope.__file__)}"
    )


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "both_owners" in marks and "thread_owner_only" not in marks:
        metafunc.parametrize("each_owner", ["thread", "context"], indirect=True)


def pytest_collection_modifyitems(items):
    """The first context-owned variable changes the process for good. Most have none."""

    def needs_contexts(item):
        owner = getattr(getattr(item, "callspec", None), "params", {}).get("each_owner")
        is_about_them = item.path.parent.name in ("contexts", "requests")
        return owner == "context" or is_about_them or item.path.stem == "test_remedies"

    items.sort(key=needs_contexts)


@pytest.fixture(autouse=True)
def each_owner(request):
    """The owner of `var`, `flag` and `stack`."""
    owner = getattr(request, "param", "thread")
    with pytest.MonkeyPatch.context() as patch:
        if owner == "context":
            hotscope.Var("tests.in_context", owner=owner)
            if getattr(sys.flags, "thread_inherit_context", False):
                start = functools.partialmethod(_with_empty_context, threading.Thread.__init__)
                patch.setattr(threading.Thread, "__init__", start)
        yield owner


def _with_empty_context(thread, initialize, *args, **kwargs):
    initialize(thread, *args, **{"context": contextvars.Context(), **kwargs})


@pytest.fixture
def var(each_owner):
    return hotscope.Var(unique_name(), "default", owner=each_owner)


@pytest.fixture
def other():
    return hotscope.Var(unique_name("other"), "default")


@pytest.fixture
def flag(each_owner):
    return hotscope.Flag(unique_name("flag"), owner=each_owner)


@pytest.fixture
def stack(each_owner):
    return hotscope.Stack(unique_name("stack"), owner=each_owner)


@pytest.fixture
def google(monkeypatch):
    service = clouds.Google()
    monkeypatch.setenv("GCE_METADATA_HOST", service.host)
    yield service
    service.close()


@pytest.fixture(scope="session", autouse=True)
def the_gil_stays_off():
    yield
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())
