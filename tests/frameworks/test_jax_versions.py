"""Versions of JAX that are too old or were not tested. Each test changes its process for good."""

import textwrap

from support import run_python

START = """
import warnings, jax, pytest, hotscope
from hotscope._frameworks import jax as internals
from hotscope.integrations.jax import follow

v = hotscope.Var("v", 1.0)
USES = lambda: follow(v), lambda: hotscope.specialize(jax.jit)(abs), hotscope.record().__enter__
warnings.simplefilter("error", RuntimeWarning)
"""


def run_as(version, code):
    run_python(f"{START}\njax.__version__ = {version or 'jax.__version__'}{textwrap.dedent(code)}")


def test_the_first_record_and_specialize_retrace_nothing_else():
    code = """
        traces = []
        warm = jax.jit(lambda: traces.append(1))
        warm()
        with hotscope.record():
            pass
        hotscope.specialize(jax.jit)(lambda: 1)(), warm()
        assert traces == [1] and internals.is_tested()
    """
    run_as(None, code)


def test_one_that_is_too_old_is_refused():
    code = """
        for use in USES:
            with pytest.raises(RuntimeError, match="needs JAX 0.4.38 or newer.*found 0.4.9"):
                use()
        assert v.scope([])(v.get)() == []
    """
    run_as("'0.4.9'", code)


def test_an_untested_one_that_works_passes_in_silence_and_starts_no_backend():
    code = """
        follow(v)
        assert not internals.private("xla_bridge").backends_are_initialized()
        bare = jax.jit(lambda x: jax.nn.relu(x * v.get()))
        with hotscope.record() as reads:
            assert (bare(1.0), v.scope(2.0)(bare)(1.0)) == (1, 2)
        assert reads.variables == (v,)
    """
    run_as("'99.0'", code)


def test_an_untested_one_whose_rules_take_another_path_is_refused():
    code = """
        internals.wrap_deferred = lambda *wrappers: None
        for use in USES:
            with pytest.raises(RuntimeError, match="JAX 99.0.*: custom_jvp; custom_vjp.*such as"):
                use()
        assert v.scope([])(v.get)() == []
    """
    run_as("'99.0'", code)


def test_an_untested_one_whose_jit_ignores_user_contexts_is_refused():
    code = """
        import types

        deaf = types.SimpleNamespace(swap_local=lambda value: None, set_local=lambda value: None)
        jax.make_user_context = lambda default: types.SimpleNamespace(_obj=deaf)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="jit reuses a trace"):
                follow(v)
        assert v.scope([])(v.get)() == []
    """
    run_as("'99.0'", code)
