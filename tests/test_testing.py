"""The pytest plugin, on suites of its own."""

import pytest

SUITE = """
import pytest, hotscope

a, b, c, d = (hotscope.Var(f"suite.{name}", 0, owner=OWNER) for name in "abcd")
held = []

def values():
    return [variable.get() for variable in (a, b, c, d)]

@pytest.fixture(scope="module")
def wide():
    a.set(1)
    b.set_default(1)
    with c.scope(1):
        yield

@pytest.fixture
def narrow():
    with d.scope(3):
        yield

def test_changes(narrow):
    a.set(2), b.set_default(2), hotscope.Var("suite.new", 0).set_default(2)

def test_they_are_gone():
    assert (values(), hotscope.lookup("suite.new").get()) == ([0, 0, 0, 0], 0)

def test_a_wider_fixture(request):
    d.set(2), b.set_default(1)
    request.getfixturevalue("wide")
    assert values() == [1, 1, 1, 2]
    a.set(2), b.set_default(2), c.set(2)

def test_it_keeps_its_own():
    assert values() == [1, 1, 1, 0]

def test_a_finalizer_may_leave_a_scope(request):
    (scope := d.scope(4)).__enter__()
    request.addfinalizer(lambda: scope.__exit__(None, None, None))

def test_holds_a_scope_open():
    held.extend([a.scope(5), hotscope.untracked()])
    held[0].__enter__(), held[1].__enter__()

def test_drops_an_open_scope():
    d.scope(6).__enter__()

def test_the_next_is_clean():
    assert values() == [1, 1, 1, 0]
"""


@pytest.mark.parametrize("owner", ["thread", "context"])
def test_it_undoes_changes_and_fails_a_test_that_leaves_a_scope_open(pytester, owner):
    pytester.makepyfile(SUITE.replace("OWNER", repr(owner)))
    result = pytester.runpytest_subprocess("-p", "hotscope.testing")
    result.assert_outcomes(passed=8, errors=2)
    result.stdout.fnmatch_lines(
        [
            "*teardown of test_holds_a_scope_open*",
            "the test left these scopes open: *<scope of 'suite.a'>*",
            "*teardown of test_drops_an_open_scope*",
            "the test left these scopes open: <scope of 'suite.d'>",
        ]
    )
    result.stdout.fnmatch_lines(["the test left these scopes open: *<untracked>*"])


def test_it_is_never_loaded_unasked(pytester):
    pytester.makepyfile("import sys\ndef test(): assert 'hotscope.testing' not in sys.modules")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


ASYNC_SUITE = """
import pytest, hotscope

var, held = hotscope.Var("suite.var", 0, owner="context"), []
pytestmark = pytest.mark.anyio

@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"

@pytest.fixture(scope="module", autouse=True)
async def wide(anyio_backend):
    var.set(1)
    yield

async def test_sets():
    var.set(2)

async def test_holds_a_scope_open():
    assert var.get() == 1
    held.append(var.scope(3)), held[0].__enter__()

async def test_the_next_is_clean():
    assert var.get() == 1
"""


def test_async_tests_that_share_a_task_do_not_share_their_changes(pytester):
    pytester.makepyfile(ASYNC_SUITE)
    result = pytester.runpytest_subprocess("-p", "hotscope.testing")
    result.assert_outcomes(passed=3, errors=1)
    result.stdout.fnmatch_lines(["the test left these scopes open: <scope of 'suite.var'>"])


def test_a_conftest_can_enable_it(pytester):
    pytester.makeconftest('pytest_plugins = ["hotscope.testing"]')
    pytester.makepyfile(SUITE.replace("OWNER", "None"))
    pytester.runpytest_subprocess("-k", "changes or gone").assert_outcomes(passed=2)
