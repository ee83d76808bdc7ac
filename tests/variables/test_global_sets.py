"""`set_globally=True`, and the truth value of a flag."""

import contextvars
from unittest import mock

import pytest
from support import both_owners, on_new_thread, unique_name

import hotscope

pytestmark = both_owners


@pytest.fixture
def mp(each_owner):
    class Context(hotscope.Config, name=unique_name(), owner=each_owner, set_globally=True):
        dps: int = hotscope.option(15, validate=lambda dps: 1 / dps)
        pretty: bool = False

    return Context()


def elsewhere(mp):
    return on_new_thread(contextvars.Context().run, lambda: mp.dps)


def test_a_set_outside_any_boundary_reaches_other_threads_and_a_reset_restores_the_declared(
    mp, var
):
    with var.scope("is no boundary for it"):
        mp.dps = 30
    assert (mp.dps, elsewhere(mp)) == (30, 30)
    mp.update(dps=40, pretty=True)
    assert elsewhere(mp) == 40
    with pytest.raises(ZeroDivisionError):
        mp.update(pretty=False, dps=0)
    del mp.dps
    assert (elsewhere(mp), mp.pretty, mp.reset(), mp.pretty) == (15, True, None, False)


@pytest.mark.parametrize("way", ["scope", "snapshot", "generator", "only"])
def test_a_set_inside_a_boundary_ends_with_it(mp, way):
    def work():
        mp.dps = 50
        seen = mp.dps, elsewhere(mp)
        del mp.dps
        return *seen, mp.dps

    mp.dps = 30
    run = {
        "scope": mp.scope(pretty=True)(work),
        "snapshot": hotscope.propagate(work),
        "generator": lambda: next(hotscope.isolated(lambda: (yield work()))()),
        "only": hotscope.propagate(work, only=[]),
    }[way]
    assert (run(), mp.dps) == ((50, 30, 30), 30)


def test_a_flag_and_a_stack_take_it_too(each_owner):
    flag, stack = (
        kind(unique_name(), owner=each_owner, set_globally=True)
        for kind in (hotscope.Flag, hotscope.Stack)
    )
    flag.set(True), stack.set([1])
    assert on_new_thread(contextvars.Context().run, lambda: (flag.get(), stack.get())) == (
        True,
        (1,),
    )


def test_a_call_that_sets_it_for_the_process_is_not_cached(mp):
    outer = hotscope.trace_cache(lambda: inner())
    inner = hotscope.trace_cache(lambda: mp.update(dps=30))
    outer(), mp.reset(), outer()
    assert mp.dps == 30 and "dps for the whole process" in outer.explain()


def test_mock_and_monkeypatch_put_the_earlier_value_back(mp):
    mp.dps = 30
    with mock.patch.object(mp, "dps", 50):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mp, "dps", 60)
            assert elsewhere(mp) == 60
        assert elsewhere(mp) == 50
    assert elsewhere(mp) == 30


def test_a_flags_truth_value_is_a_read_and_other_variables_have_none(flag, var, stack):
    branch = hotscope.trace_cache(lambda: "on" if flag else "off")
    assert (branch(), flag.scope()(branch)(), branch()) == ("off", "on", "off")
    for variable in (var, stack):
        with pytest.raises(TypeError, match="no truth value"):
            bool(variable)
