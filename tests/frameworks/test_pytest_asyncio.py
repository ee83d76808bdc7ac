"""pytest-asyncio copies out what an async fixture has changed, and resets that at its teardown."""

import sys

import pytest
from support import run

TESTS = """
import hotscope, pytest, pytest_asyncio

var = hotscope.Var("var", "default", owner="context")

@pytest_asyncio.fixture
async def client():
    {use}
    yield

@pytest.fixture(scope="module")
def mode():
    with var.scope("module"):
        yield

def test_first(client, request):
    request.getfixturevalue("mode")

def test_second(mode):
    assert var.get() == "module"
"""


@pytest.mark.parametrize("use", ["with var.scope(1): pass", "hotscope.trace_cache(var.get)()"])
def test_a_fixture_that_ends_its_scopes_undoes_no_later_one(tmp_path, use):
    (tmp_path / "test_it.py").write_text(TESTS.format(use=use))
    command = sys.executable, "-m", "pytest", "-p", "pytest_asyncio.plugin"
    result = run(*command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert " 2 passed " in result.stdout
