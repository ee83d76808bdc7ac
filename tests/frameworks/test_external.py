"""The externals of the real libraries."""

import contextlib
import decimal
import operator

import jax
import joblib
import numpy as np
import pytest
import sklearn
import torch
from distributed import Client
from support import digested, on_new_thread, pools
from support.states import all_changed, observe, use_setters_and_fail

import hotscope
from hotscope import external, propagate


@contextlib.contextmanager
def joblib_pool():
    executor = joblib.externals.loky.ProcessPoolExecutor(1)
    with pools.pool_of(executor) as run:
        yield run


@contextlib.contextmanager
def dask_pool():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client:
        yield lambda task: client.submit(task, pure=False).result()


POOLS = {**pools.POOLS, "loky": joblib_pool, "dask": dask_pool}


@pytest.mark.parametrize(
    "pool",
    [
        "threads",
        pytest.param("spawn", marks=pytest.mark.slow),
        *(pytest.param(name, marks=pytest.mark.thorough) for name in ("loky", "dask")),
    ],
)
def test_all_of_it_reaches_a_worker_which_is_as_it_was_afterwards(pool):
    plain = on_new_thread(observe)
    with all_changed():
        changed, task = observe(), propagate(observe, also=external.ALL)
    assert all(map(operator.ne, plain.values(), changed.values()))
    with POOLS[pool]() as run:
        assert (run(task), run(observe)) == (changed, plain)
        with pytest.raises(KeyError, match="failed"):
            run(propagate(use_setters_and_fail, also=external.ALL))
        assert run(observe) == plain


def test_joblibs_parallel_carries_it():
    with np.errstate(over="raise"):
        task = joblib.delayed(propagate(np.geterr, also=[external.NUMPY]))
    assert [modes["over"] for modes in joblib.Parallel(2)([task(), task()])] == ["raise"] * 2


def test_it_replaces_the_workers_own_state_for_the_call():
    plain, task = observe(), propagate(observe, also=external.ALL)
    with all_changed():
        changed = observe()
        assert (task(), observe()) == (plain, changed)


def test_numpys_callback_comes_along():
    calls = []
    with np.errstate(divide="call", call=lambda *args: calls.append(args[0])):
        on_new_thread(propagate(lambda: np.ones(1) / 0, also=[external.NUMPY]))
    assert calls == ["divide by zero"]


CHANGES = {
    "torch.grad: True -> False": torch.no_grad,
    "torch.inference: False -> True": torch.inference_mode,
    "torch.autocast: ": lambda: torch.autocast("cpu"),
    "torch.device: 'cpu' -> 'meta'": lambda: torch.device("meta"),
    "jax.enable_x64: False -> True": lambda: jax.enable_x64(True),
    "jax.default_matmul_precision: None -> 'high'": lambda: jax.default_matmul_precision("high"),
    "jax.numpy_dtype_promotion: 'standard' -> ": lambda: jax.numpy_dtype_promotion("strict"),
    "jax.numpy_rank_promotion: 'allow' -> 'raise'": lambda: jax.numpy_rank_promotion("raise"),
    "jax.disable_jit: False -> True": jax.disable_jit,
    "jax.default_device: None -> ('cpu', 0)": lambda: jax.default_device(jax.devices()[0]),
    "numpy.divide: 'warn' -> 'raise'": lambda: np.errstate(divide="raise"),
    "sklearn.assume_finite: False -> True": lambda: sklearn.config_context(assume_finite=True),
    "decimal.prec: 28 -> 3": lambda: decimal.localcontext(prec=3),
}


@pytest.mark.parametrize("explanation", CHANGES)
def test_a_cache_and_a_digest_follow_each_setting(explanation):
    cached, keys = (
        hotscope.trace_cache(depends_on=external.ALL)(object),
        hotscope.KeyBuilder(*external.ALL),
    )
    first, digest = cached(), keys.key().digest()
    with CHANGES[explanation]():
        assert cached() is cached() is not first and keys.key().digest() != digest
    assert f"hotscope.external.{explanation}" in cached.explain()
    assert cached() is first and keys.key().digest() == digest


@pytest.mark.parametrize(("depends_on", "calls"), [([], 2), ([external.TORCH], 1)])
def test_a_first_call_that_reads_one_inside_no_grad_is_cached_if_it_is_listed(depends_on, calls):
    @hotscope.trace_cache(depends_on=depends_on)
    def has_grad():
        with torch.no_grad():
            return dict(external.TORCH.get())["grad"]

    assert [has_grad() for _ in range(3)] == [False] * 3
    assert has_grad.cache_info().misses == calls


def test_specialize_follows_one_that_jax_knows_nothing_of():
    @hotscope.specialize(jax.jit, depends_on=[external.SKLEARN])
    def scaled(x):
        return x * sklearn.get_config()["working_memory"]

    with sklearn.config_context(working_memory=2):
        assert scaled(1) == 2
    assert (scaled(1), scaled(1), scaled.cache_info().misses) == (1024, 1024, 2)


PINNED = digested.pinned(needing_libraries=True)


@pytest.mark.parametrize("code", PINNED)
def test_a_digest_is_the_pinned_one(code):
    assert digested.digest_of(eval(code, {"np": np, "torch": torch})) == PINNED[code]
