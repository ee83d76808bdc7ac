"""Versions of PyTorch that are too old or were not tested. Each test has its own process."""

import textwrap

import pytest
from support import run_python

pytestmark = pytest.mark.slow

START = """
import warnings, pytest, torch, torch.utils.checkpoint, hotscope
from hotscope.integrations.torch import _autograd, _reads, install

v, stock = hotscope.Var("v", 1.0), torch.autograd._engine_run_backward
warnings.simplefilter("error", RuntimeWarning)
torch.__version__ = "99.0"

def assert_right(**options):
    compiled = torch.compile(lambda x: x * v.get(), backend="eager", **options)
    assert (compiled(torch.ones(())), v.scope(2.0)(lambda: compiled(torch.ones(())))()) == (1, 2)
"""


def run(code):
    run_python(START + textwrap.dedent(code))


def test_one_that_is_too_old_or_lacks_a_name_is_left_alone_and_one_that_works_is_taken():
    run("""
        torch.__version__ = "2.9.1+cpu"
        with pytest.raises(RuntimeError, match="needs PyTorch 2.13.0 or newer.*found 2.9.1"):
            install()
        torch.__version__ = "99.0"
        frame = vars(torch.utils.checkpoint).pop("_CheckpointFrame")
        with pytest.raises(RuntimeError, match="_CheckpointFrame.*Nothing was changed"):
            install()
        assert torch.autograd._engine_run_backward is stock
        assert not hasattr(hotscope.Var, "_guarded")

        torch.utils.checkpoint._CheckpointFrame = frame
        seed = torch.get_rng_state()
        with torch.inference_mode():
            install()
        assert torch.equal(seed, torch.get_rng_state())
        assert_right(fullgraph=True)
    """)


def test_an_untested_one_whose_checkpoint_takes_another_path_is_refused_and_stays_right():
    run("""
        _autograd._remembering_in_frame = lambda original: original
        with pytest.raises(RuntimeError, match="PyTorch 99.0.*variables: checkpoint. Use a"):
            install()
        assert torch.autograd._engine_run_backward is stock
        assert_right()
    """)


def test_an_untested_one_that_does_not_guard_a_read_is_refused_and_stays_right():
    run("""
        _reads._Guarded.__get__ = staticmethod(lambda descriptor, source, owner=None: 1)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="do not follow its variables: a read"):
                install()
        assert torch.autograd._engine_run_backward is stock
        assert_right()
    """)
