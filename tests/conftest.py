import os
import sys
import sysconfig

import offline
import pytest

offline.go_offline()

# A missing native core must fail the run, not fall back.
os.environ["HOTSCOPE_BACKEND"] = os.environ.get("HOTSCOPE_BACKEND") or "native"

from support import OWNER, clouds, unique_name  # noqa: E402
from support.distributions import checkout, sdist, wheel  # noqa: E402, F401

import hotscope  # noqa: E402

pytest_plugins = ["hotscope.testing", "pytester"]


def pytest_report_header():
    gil = "on" if getattr(sys, "_is_gil_enabled", lambda: True)() else "off"
    return (
        f"hotscope: {hotscope.backend} core, GIL {gil}, from {os.path.dirname(hotscope.__file__)}"
    )


def pytest_collection_modifyitems(items):
    """The first context-owned variable changes the process for good. Most have none."""
    items.sort(key=lambda item: item.path.parent.name == "contexts")


@pytest.fixture
def var():
    return hotscope.Var(unique_name(), "default", owner=OWNER)


@pytest.fixture
def other():
    return hotscope.Var(unique_name("other"), "default")


@pytest.fixture
def flag():
    return hotscope.Flag(unique_name("flag"), owner=OWNER)


@pytest.fixture
def stack():
    return hotscope.Stack(unique_name("stack"), owner=OWNER)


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
