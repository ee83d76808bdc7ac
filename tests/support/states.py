"""Other libraries' state, in a module that workers can import."""

import contextlib
import decimal
import threading

from hotscope.external import External

_local = threading.local()


def get_level():
    return getattr(_local, "level", 0)


def set_level(level):
    _local.level = level


@contextlib.contextmanager
def using_level(level):
    before = get_level()
    set_level(level)
    try:
        yield
    finally:
        set_level(before)


LEVEL = External("tests.states.level", get_level, using_level)


def observe():
    """What nine settings of the real libraries do, and not what their getters say."""
    import jax
    import numpy
    import sklearn
    import torch

    def raises(function):
        try:
            function()
        except Exception:
            return True
        return False

    matrix, two = torch.ones(2, 2, device="cpu"), jax.numpy.ones((2, 2), "float32")
    return {
        "grad": torch.is_grad_enabled(),
        "inference": matrix.is_inference(),
        "autocast": (matrix @ matrix).dtype,
        "device": torch.empty(0).device.type,
        "x64": str(jax.numpy.zeros(()).dtype),
        "matmul": "HIGHEST" in str(jax.make_jaxpr(jax.numpy.dot)(two, two)),
        "rank": raises(lambda: two + two[0]),
        "promotion": raises(lambda: two + two.astype("int32")),
        "jit": isinstance(_traced_argument(jax), jax.core.Tracer),
        "jax device": str(jax.config.jax_default_device),
        "numpy": raises(lambda: numpy.ones(1) / 0),
        "sklearn": raises(lambda: sklearn.utils.check_array([[numpy.nan]])),
        "decimal": str(decimal.Decimal(1) / 3),
    }


def _traced_argument(jax):
    seen = []
    jax.jit(seen.append)(1.0)
    return seen[0]


@contextlib.contextmanager
def all_changed():
    import jax
    import numpy
    import sklearn
    import torch

    with (
        torch.inference_mode(),
        torch.autocast("cpu", dtype=torch.bfloat16),
        torch.device("meta"),
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.disable_jit(),
        jax.default_device(jax.devices("cpu")[0]),
        numpy.errstate(divide="raise"),
        sklearn.config_context(assume_finite=True),
        decimal.localcontext(decimal.Context(prec=3)),
    ):
        yield


def use_setters_and_fail():
    import numpy
    import sklearn
    import torch

    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    torch.set_default_device("meta")
    numpy.seterr(divide="raise")
    sklearn.set_config(assume_finite=True)
    decimal.getcontext().prec = 5
    raise KeyError("failed")
