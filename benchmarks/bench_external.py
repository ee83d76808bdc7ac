"""Other libraries' state, and digests."""

import contextlib
import decimal

from harness import Case, Measurement, Target, optional

import hotscope
from hotscope import external

torch, jax, numpy, sklearn = map(optional, ("torch", "jax", "numpy", "sklearn"))


def nothing():
    pass


def hit_target(label, source):
    var = hotscope.Var("bench.external", 0)
    plain, dependent = (
        hotscope.trace_cache(depends_on=d)(lambda x: var.get()) for d in ([], [source])
    )
    hit, plain_hit = (Case("", "f(1)", {"f": cached}) for cached in (dependent, plain))
    return Target(
        Measurement(f"what `{label}` adds to a hit", lambda: hit.sample() - plain_hit.sample()),
        Case("its `get` and hash", "hash(get())", {"get": source._get}),
        at_most=1.2,
    )


def by_hand(function):
    """The context managers that cover the same state, with values that were read beforehand."""
    modes, options, context = numpy.geterr(), sklearn.get_config(), decimal.getcontext()

    def run():
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(False),
            torch.autocast("cpu"),
            torch.device("cpu"),
            jax.enable_x64(False),
            jax.default_matmul_precision(None),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.disable_jit(False),
            jax.default_device(None),
            numpy.errstate(**modes),
            sklearn.config_context(**options),
            decimal.localcontext(context),
        ):
            return function()

    return run


class Holder:
    __slots__ = ("field",)

    def read(self):
        return self.field


def targets():
    yield hit_target("DECIMAL", external.DECIMAL)
    yield hit_target(
        "a trivial External", external.External("bench.trivial", lambda: 1, contextlib.nullcontext)
    )
    if torch and jax and numpy and sklearn:
        yield hit_target("TORCH", external.TORCH)
        with torch.no_grad(), torch.autocast("cpu"):
            task = hotscope.propagate(nothing, also=external.ALL)
        yield Target(
            Case("a call with `also=ALL`", "f()", {"f": task}),
            Case("their context managers by hand", "f()", {"f": by_hand(nothing)}),
            at_most=1.2,
        )
    holder = Holder()
    holder.field = key = hotscope.KeyBuilder(hotscope.saving.SAVING).key()
    yield Target(
        Case("a second `digest()`", "key.digest()", {"key": key}),
        Case("a method that returns a field", "holder.read()", {"holder": holder}),
        at_most=1.5,
    )
