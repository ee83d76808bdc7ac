"""`external.JAX`, on each version of JAX."""

import contextlib
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import jax_work, on_new_thread, run_python
from support.pools import POOLS

import hotscope
from hotscope import external, propagate
from hotscope._frameworks import jax as internals
from hotscope._frameworks import jax_state
from hotscope.external import JAX

UNUSUAL = {
    "default_prng_impl": "rbg",
    "random_seed_offset": 3,
    "random_normal_mode": "high",
    "default_dtype_bits": "32",
    "explicit_x64_dtypes": "allow",
    "use_hlo_logistic_lowering": True,
}


@contextlib.contextmanager
def updated(name, value):
    before = internals.option(name).value
    jax.config.update(f"jax_{name}", value)
    try:
        yield
    finally:
        jax.config.update(f"jax_{name}", before)


def digest():
    return hotscope.KeyBuilder(JAX).key().digest()


def test_the_usual_settings_keep_their_value_and_digest():
    with jax.threefry_partitionable(True):
        assert [name for name, _ in JAX.get()][-2:] == ["disable_jit", "default_device"]
        assert digest() == "02915ad48941321847b5341d44bf9885fbcbdd8290d8a3a6e94ad8afeda2be53"


@pytest.mark.parametrize(
    "name", [name for name in jax_state._BASELINE if internals.option(name) is not None]
)
def test_each_option_is_keyed_carried_and_reset(name):
    option = internals.option(name)
    plain, reset = (digest(), option.value), propagate(lambda: option.value, also=[JAX])
    with option(UNUSUAL.get(name, not option.value)):
        changed, task = option.value, propagate(lambda: (digest(), option.value), also=[JAX])
        assert on_new_thread(task) == (digest(), changed) != plain and digest() != plain[0]
        assert (reset(), option.value) == (plain[1], changed)


def test_an_option_that_this_version_lacks_is_refused_by_name():
    with pytest.raises(ValueError, match="has no option jax_of_tomorrow"):
        JAX.scope((*JAX.get(), ("of_tomorrow", 1))).__enter__()


def switch_x64_on():
    before = jnp.zeros(()).dtype
    jax.config.update("jax_enable_x64", True)
    return before, jnp.zeros(()).dtype


def test_a_tasks_update_takes_effect_even_after_another_tasks():
    with updated("enable_x64", False):
        task = propagate(switch_x64_on, also=external.ALL)
        assert [on_new_thread(task) for _ in range(2)] == [("float32", "float64")] * 2
        assert on_new_thread(pickle.loads(pickle.dumps(task))) == ("float32", "float64")


def test_the_callers_override_masks_a_tasks_update_as_it_would_inline():
    with updated("enable_x64", False), internals.option("enable_x64")(False):
        task = propagate(switch_x64_on, also=[JAX])
        assert on_new_thread(task) == switch_x64_on() == ("float32", "float32")


def test_work_that_a_task_hands_on_can_update_too():
    with updated("enable_x64", False):
        task = propagate(lambda: on_new_thread(propagate(switch_x64_on, also=[JAX])), also=[JAX])
        jax.config.update("jax_enable_x64", True)
        assert on_new_thread(task) == ("float32", "float64")


def test_a_generators_own_blocks_last_between_its_steps_and_stay_off_its_thread():
    def steps():
        with jax.default_prng_impl("rbg"), jax_work.mesh("a"), jax_work.mesh("b"):
            yield
            yield JAX.get()
        yield JAX.get()

    plain, generator = JAX.get(), propagate(steps, also=[JAX])()
    assert (next(generator), JAX.get()) == (None, plain)
    inside = dict(on_new_thread(next, generator))
    assert inside["default_prng_impl"] == "rbg" and len(inside["entered_meshes"]) == 2
    assert next(generator) == plain


@pytest.mark.parametrize("kind", jax_work.WAYS_INTO_A_MESH)
def test_a_mesh_is_keyed_carried_and_reset(kind):
    enter, look = jax_work.WAYS_INTO_A_MESH[kind]
    plain, reset = digest(), propagate(look, also=[JAX])
    with enter("x"):
        task, changed = propagate(look, also=[JAX]), digest()
        assert (reset(), look()) == ((), ("x",))
    with enter("y"):
        assert len({plain, changed, digest()}) == 3
    assert (on_new_thread(task), task(), look(), digest()) == (("x",), ("x",), (), plain)


@pytest.mark.slow
def test_a_mesh_of_several_devices_reaches_another_process_or_is_refused_by_name():
    code = """
        import multiprocessing, os, jax, pytest, hotscope.external
        from concurrent.futures import ProcessPoolExecutor
        from support import jax_work

        def in_process(task):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(task).result()

        enter, _ = list(jax_work.WAYS_INTO_A_MESH.values())[-1]
        with enter("x"):
            task = hotscope.propagate(jax_work.shard_shapes, also=hotscope.external.ALL)
            assert in_process(task) == jax_work.shard_shapes() == [(2,), (2,)]
        del os.environ["XLA_FLAGS"]
        with pytest.raises(ValueError, match="no JAX device cpu:1"):
            in_process(task)
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "PYTHONPATH": jax_work.PATH}
    run_python(code, env=env)


@pytest.mark.parametrize("pool", ["threads", pytest.param("spawn", marks=pytest.mark.slow)])
def test_training_gives_the_same_numbers_on_a_worker(pool):
    train = functools.partial(jax_work.train_with_dropout, seed=7)
    settings = [
        contextlib.nullcontext,
        lambda: jax.default_prng_impl("rbg"),
        lambda: jax.threefry_partitionable(not jax.config.jax_threefry_partitionable),
        lambda: updated("enable_x64", True),
    ]
    seen = []
    with POOLS[pool]() as run:
        for setting in settings:
            with setting():
                seen.append(train())
                assert run(propagate(train, also=external.ALL)) == seen[-1]
        assert run(train) == seen[0]
    assert len(set(seen)) == len(settings) and np.isfinite(seen).all()


def test_an_update_on_another_thread_does_not_reach_a_running_task():
    def task():
        on_new_thread(jax.config.update, "jax_enable_x64", True)
        return jnp.ones(1).dtype

    try:
        assert on_new_thread(propagate(task, also=[JAX])) == "float32"
    finally:
        jax.config.update("jax_enable_x64", False)


def test_carrying_the_usual_settings_retraces_nothing():
    traces = []
    function = jax.jit(lambda: traces.append(1))
    function(), on_new_thread(propagate(function, also=[JAX]))
    assert len(traces) == 1
