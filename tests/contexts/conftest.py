import pytest
from support import unique_name

import hotscope


@pytest.fixture
def var():
    return hotscope.Var(unique_name(), "default", owner="context")


@pytest.fixture
def other():
    return hotscope.Var(unique_name("other"), "default", owner="context")


@pytest.fixture
def stack():
    return hotscope.Stack(unique_name("stack"), owner="context")


@pytest.fixture
def threads():
    """A variable of the other owner."""
    return hotscope.Var(unique_name("threads"), "default", owner="thread")
