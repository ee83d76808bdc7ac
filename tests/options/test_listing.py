import re
import sys

import pytest
from support import both_owners, run, run_python, unique_name

import hotscope

pytestmark = both_owners


def cells(table):
    return [re.split("  +", line) for line in table.splitlines()]


def test_variables_are_sorted_and_ours_come_only_when_asked_for():
    prefix = unique_name() + "."
    b, a = hotscope.Flag(f"{prefix}b"), hotscope.Stack(f"{prefix}a")
    assert hotscope.variables(prefix) == (a, b)
    assert a in hotscope.variables() and hotscope.saving.SAVING not in hotscope.variables()
    assert hotscope.saving.SAVING in hotscope.variables("hotscope.")
    with pytest.raises(TypeError, match="prefix"):
        hotscope.describe(a)


def test_describe_says_where_each_value_comes_from(monkeypatch, each_owner):
    monkeypatch.setenv("TESTS_B", "7")
    name = unique_name()

    class Options(hotscope.Config, name=name, owner=each_owner):
        a: int = hotscope.option(0, env="TESTS_UNSET", help="Two\nlines")
        b: int = hotscope.option(0, env="TESTS_B")
        c: int = 0
        d: int = 0
        e: str = ""
        f: int

    options = Options()
    options.set_defaults(c=1)
    with options.scope(d=2, e="long" * 100):
        options.d = 3
        describe = hotscope.trace_cache(lambda: hotscope.describe(f"{name}."))
        table = hotscope.snapshot().run(describe)
    assert cells(table.replace(name, "")) == [
        ["name", "value", "from", "help"],
        [".a", "0", "default", "Two lines"],
        [".b", "7", "environment (TESTS_B)"],
        [".c", "1", "set_default"],
        [".d", "3", "set"],
        [".e", "'longlonglonglongl...nglonglonglonglong'", "scope"],
        [".f", "UNSET", "default"],
    ]
    assert describe() is table


PROGRAM = """\
import contextlib, sys, hotscope
a, b, c, d, e = (hotscope.Var(name, 0, owner=sys.argv[1]) for name in "abcde")
with a.scope(1), contextlib.ExitStack() as stack:
    stack.enter_context(first := hotscope.scope({e: 1}))
    stack.enter_context(hotscope.scope({b: 1}))
    c.set(1)
    c.set(2)
    d.set_default(1)
    first.__exit__(None, None, None), first.__enter__()
    print(hotscope.describe())
"""


@pytest.mark.parametrize("owner", ["thread", "context"])
def test_under_hotscope_debug_it_says_who_bound_it(tmp_path, owner):
    (script := tmp_path / "job.py").write_text(PROGRAM)
    table = run(sys.executable, script, owner, env={"HOTSCOPE_DEBUG": "1"}).stdout
    ways = [("scope", 3), ("scope", 5), ("set", 7), ("set_default", 8), ("scope", 9)]
    assert [row[2] for row in cells(table)[1:]] == [f"{way} at {script}:{n}" for way, n in ways]
    assert "job.py" not in run(sys.executable, script, owner, env={"HOTSCOPE_DEBUG": "0"}).stdout


@pytest.mark.parametrize(("text", "is_on"), [("y", True), (" T ", True), ("n", False), ("", False)])
def test_hotscope_debug_is_spelled_as_a_bool_option_is(tmp_path, text, is_on):
    (script := tmp_path / "job.py").write_text(PROGRAM)
    table = run(sys.executable, script, "thread", env={"HOTSCOPE_DEBUG": text}).stdout
    assert ("job.py" in table) is is_on


def test_a_bad_hotscope_debug_is_refused():
    result = run_python("import hotscope", env={"HOTSCOPE_DEBUG": "loud"}, check=False)
    assert "HOTSCOPE_DEBUG must be 1, 0 or empty, not 'loud'" in result.stderr
