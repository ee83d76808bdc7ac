"""Work that must not grow with what else the process holds. It is counted, not timed."""

import gc
import pickle

import pytest
from support import run_python, unique_name
from support.faults import lines_run

import hotscope


def test_a_builder_grows_in_linear_time():
    variables = [hotscope.Var(unique_name(), 0) for _ in range(400)]

    def grow(count):
        keys = hotscope.KeyBuilder()
        for variable in variables[:count]:
            keys.add(variable)
        assert len(keys.key().items()) == count

    assert lines_run(lambda: grow(400)) < 5 * lines_run(lambda: grow(100))


def test_a_record_and_a_pickle_do_not_visit_every_variable(var):
    def work():
        with hotscope.record(), var.scope(1):
            pickle.dumps(hotscope.snapshot())

    before = lines_run(work)
    for _ in range(500):
        hotscope.Var(unique_name())
    assert lines_run(work) < before + 100


def test_a_scope_does_not_visit_each_key_that_ever_read_its_variable(var):
    before, others = (
        lines_run(var.scope(1)(var.get)),
        [hotscope.Var(unique_name(), 0) for _ in range(99)],
    )
    cached = hotscope.trace_cache(lambda other: (var.get(), other.get()))
    for other in others * 2:
        cached(other)
    assert lines_run(var.scope(1)(var.get)) < 2 * before


def test_a_config_that_is_declared_again_leaks_nothing():
    def declare():
        class Options(hotscope.Config, name=name):
            a: int = 0

        Options().key()

    def blocks_after(count):
        for _ in range(count):
            declare()
        gc.collect()
        return len(gc.get_objects())

    name = unique_name()
    before = blocks_after(20)
    assert blocks_after(200) - before < 100


@pytest.mark.slow
def test_a_long_chain_of_scopes_of_scopes_is_freed():
    run_python("""
        import hotscope
        scope = hotscope.scope({})
        for _ in range(200_000):
            scope = hotscope.scope(scope)
        del scope
    """)
