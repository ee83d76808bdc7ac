"""Many context-owned scopes, and the ends of threads."""

import contextlib
import tracemalloc

import pytest
from support import run_python, unique_name
from support.faults import lines_run

import hotscope
from hotscope._core import core


@pytest.mark.slow
def test_open_scopes_of_many_variables_take_nearly_linear_memory():
    variables = [hotscope.Var(unique_name(), owner="context") for _ in range(4000)]

    def bytes_for(count):
        with contextlib.ExitStack() as scopes:
            tracemalloc.start()
            for i, variable in enumerate(variables[:count]):
                scopes.enter_context(variable.scope(i))
            used = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            assert [variable.get(None) for variable in variables[: count + 1]][:count] == [
                *range(count)
            ]
        return used

    assert bytes_for(4000) < 25 * bytes_for(400)


def test_a_set_does_not_visit_the_scopes_beneath_its_boundary(var, other):
    def work():
        with var.scope(0):
            var.set(1)

    before = lines_run(work)
    with contextlib.ExitStack() as scopes:
        for i in range(200):
            scopes.enter_context(other.scope(i))
        assert lines_run(work) < before + 50


def test_a_derived_value_follows_a_context_owned_variable(var):
    derived = core.Derived("derived", (var,), var.get)
    cached = hotscope.trace_cache(lambda: derived._read())
    for read in (derived._read, derived._peek, cached):
        assert [read(), var.scope(1)(read)(), read()] == ["default", 1, "default"]


def test_a_declaration_that_is_refused_changes_nothing():
    run_python("""
        import gc, hotscope
        try:
            hotscope.Var("refused", 0, validate=lambda value: 1 / value, owner="context")
        except ZeroDivisionError:
            assert gc.callbacks == []
    """)


def test_a_finalizer_at_a_threads_end_may_set_a_value_whose_own_finalizer_reads():
    code = """
        import decimal, os, threading, hotscope

        var, local = hotscope.Var("var", "default", owner="context"), threading.local()

        class Reader:
            def __del__(self):
                decimal.getcontext()
                os.write(1, b"%d" % (var.get() == "default"))

        class Setter:
            def __del__(self):
                var.set(Reader())

        for _ in range(5):
            thread = threading.Thread(target=lambda: setattr(local, "x", Setter()))
            thread.start(), thread.join()
    """
    assert set(run_python(code, env={"PYTHONMALLOC": "debug"}).stdout) <= {"1"}
