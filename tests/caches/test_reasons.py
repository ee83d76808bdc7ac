"""What `explain()` says, and that a miss does not pay for it."""

import contextlib

import pytest
from support import both_owners, unique_name
from support.states import LEVEL, using_level

import hotscope
from hotscope import trace_cache

pytestmark = both_owners


def test_no_repr_is_called_before_explain(each_owner):
    class Table(dict):
        __hash__ = None

        def __repr__(self):
            shown.append(self)
            return "a table"

    shown, var = [], hotscope.Var(unique_name(), Table(), key=id, owner=each_owner)
    cached = trace_cache(1)(lambda: len(var.get()))
    cached(), var.scope(Table(a=1))(cached)()
    assert shown == []
    assert cached.explain() == f"{var.name}: a table -> a table"


@pytest.mark.parametrize("decorate", [trace_cache, hotscope.specialize(lambda f: f)])
@pytest.mark.parametrize("way", ["sets", "leaves open", "changes the default"])
def test_a_call_that_is_not_cached_says_why_and_names_the_variable(var, decorate, way):
    def change():
        calls.append(var.get())
        if way == "sets":
            var.set("changed")
        elif way == "leaves open":
            held.enter_context(var.scope("changed"))
        else:
            var.set_default("changed"), var.get()

    calls, cached = [], decorate(change)
    for _ in range(2):
        with contextlib.ExitStack() as held:
            cached()
            assert var.get() == "changed"
        var.reset(), var.set_default("default")
    assert len(calls) == 2 and cached.cache_info().currsize == 0
    assert cached.explain().startswith("the last result was not cached: ")
    assert var.name in cached.explain()


def test_a_record_that_leaves_a_scope_open_has_no_key(var):
    with contextlib.ExitStack() as held:
        with hotscope.record() as reads:
            held.enter_context(var.scope(1))
    assert reads.key() is None


def test_a_call_that_read_an_external_only_after_changing_it_says_so():
    cached = trace_cache(using_level(5)(lambda: LEVEL.get()))
    cached()
    assert (
        f"not cached: the call read {LEVEL.name} while it had a different value" in cached.explain()
    )


def test_a_snapshot_of_many_earlier_ones_is_explained_briefly(var):
    cached = trace_cache(var.get)
    cached()
    with contextlib.ExitStack() as scopes:
        for _ in range(40):
            scopes.enter_context(hotscope.Var(unique_name()).scope(hotscope.snapshot()))
        var.scope(hotscope.snapshot())(cached)()
    assert cached.explain().startswith(f"{var.name}: 'default' -> <Snapshot {{")
