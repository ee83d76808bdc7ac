"""Reads that escape a variant of `specialize`, into a cache of JAX's that no variant keys."""

import asyncio
import contextlib
import functools
import gc
import threading
import weakref
from unittest import mock

import jax
import jax.experimental
import jax.numpy as jnp
import pytest
from jax import lax
from support import Value, changes, on_new_thread, unique_name
from support.states import LEVEL, using_level

import hotscope
from hotscope import external, specialize
from hotscope._compilers.inner_caches import followed_by_jax
from hotscope._frameworks import jax as internals
from hotscope.concurrent import isolate_greenlets
from hotscope.integrations.jax import follow

ONE = jnp.float32(1)
SWITCHES = [name for name in internals.RULE_SWITCHES if internals.option(name) is not None]


@pytest.fixture
def scale():
    return hotscope.Var(unique_name(), 1.0)


@pytest.fixture
def owned():
    return hotscope.Var(unique_name(), 1.0, owner="context")


@pytest.fixture(params=[None, *SWITCHES])
def each_implementation_of_rules(request):
    with internals.option(request.param)(True) if request.param else contextlib.nullcontext():
        yield


def under_each(scale, function, *args):
    return [float(scale.scope(value)(lambda: function(*args))()) for value in (2.0, 3.0, 2.0)]


def scaling(read, **options):
    return specialize(jax.jit, **options)(lambda x: x * read())


def scan(function):
    def body(carry, _):
        return function(carry), None

    return lambda x: lax.scan(body, x, length=1)[0]


def at_compile_time(function):
    def forward(x):
        with jax.ensure_compile_time_eval():
            return x * function(ONE)

    return jax.jit(forward)


BARE = {
    "jit": jax.jit,
    "scan": scan,
    "cond": lambda f: lambda x: lax.cond(x == x, f, jnp.negative, x),
    "checkpoint": jax.checkpoint,
    "jit of grad": lambda f: jax.jit(jax.grad(f)),
    "jit of vmap": lambda f: jax.jit(lambda x: jax.vmap(f)(x[None])[0]),
    "at compile time": at_compile_time,
}


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", BARE)
def test_a_bare_construct_around_a_specialized_function_follows_it(scale, name, is_warm):
    layer = scaling(scale.get)
    if is_warm:
        under_each(scale, layer, ONE)
    assert under_each(scale, BARE[name](layer), ONE) == [2, 3, 2]


def test_a_bare_jit_around_a_specialized_method_follows_it(scale):
    class Layer:
        @specialize(functools.partial(jax.jit, static_argnums=0))
        def forward(self, x):
            return x * scale.get()

    assert under_each(scale, jax.jit(lambda x: Layer().forward(x)), ONE) == [2, 3, 2]


def test_nothing_is_followed_where_nothing_escapes(owned):
    layer = scaling(owned.get)

    def lowered(x):
        with hotscope.record():
            return jax.jit(lambda x: layer(x)).lower(x).compile()(x)

    for caller in (
        jax.grad(layer),
        lambda x: jax.vmap(layer)(x[None])[0],
        specialize(jax.jit)(scan(layer)),
        lowered,
    ):
        assert under_each(owned, caller, ONE) == [2, 3, 2]
    assert jax.jit(scaling(owned.scope(5.0)(owned.get)))(ONE) == 5


def test_a_record_inside_a_bare_jit_does_not_hide_an_escape(scale):
    layer = scaling(scale.get)

    @jax.jit
    def step(x):
        with hotscope.record():
            return layer(x)

    assert under_each(scale, step, ONE) == [2, 3, 2]


def test_what_jax_cannot_follow_is_refused_until_the_outer_function_is_specialized(owned):
    unhashable, state = hotscope.Var(unique_name(), [1.0]), {"scale": 1.0}
    for read, error, name in [
        (owned.get, ValueError, owned.name),
        (lambda: unhashable.get()[0], TypeError, unhashable.name),
        (LEVEL.get, RuntimeError, LEVEL.name),
        (hotscope.tracked(lambda: state["scale"]), RuntimeError, "lambda"),
    ]:
        layer = scaling(read)
        step = jax.jit(layer)
        with using_level(1):
            for _ in range(2):
                with pytest.raises(error, match=f"(?s){name}.*specialize on the outer function"):
                    step(ONE)
            assert specialize(jax.jit)(layer)(ONE) == 1


def test_a_list_with_a_key_function_may_escape():
    sizes = hotscope.Var(unique_name(), [1], key=tuple)
    step = jax.jit(scaling(lambda: sum(sizes.get())))
    assert [sizes.scope(value)(step)(ONE) for value in ([2], [2, 3], [2])] == [2, 5, 2]


def test_jaxs_own_settings_may_escape():
    step = jax.jit(scaling(lambda: len(dict(external.JAX.get())["numpy_rank_promotion"])))
    with jax.numpy_rank_promotion("warn"):
        assert step(ONE) == len("warn")
    with jax.numpy_rank_promotion("raise"):
        assert step(ONE) == len("raise")


def with_rule(kind, read, wrap=lambda function: function):
    """The identity, whose derivative is what one of its rules reads."""
    scaled = wrap(lambda tangent: tangent * read())
    if kind == "jvp":
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda xs, tangents: (xs[0], scaled(tangents[0])))
        return identity
    identity = jax.custom_vjp(lambda x: x)
    if kind == "fwd":
        identity.defvjp(lambda x: (x, scaled(ONE)), lambda kept, g: (g * kept,))
    else:
        identity.defvjp(lambda x: (x, None), lambda _, g: (scaled(g),))
    return identity


RULES = ["jvp", "fwd", "bwd"]


@pytest.mark.parametrize("has_jit", [False, True])
@pytest.mark.parametrize("kind", RULES)
@pytest.mark.usefixtures("each_implementation_of_rules")
def test_what_only_a_rule_reads_is_followed(scale, kind, has_jit):
    layer = with_rule(kind, scale.get, *[jax.jit] * has_jit)
    jax.grad(layer)(ONE)  # which warms the rule's own jit
    loss = specialize(jax.jit)(lambda x: layer(x))
    loss(ONE)
    assert under_each(scale, jax.grad(loss), ONE) == [2, 3, 2]


def test_what_only_a_second_derivative_reads_is_followed(scale):
    inner, outer = with_rule("jvp", scale.get), jax.custom_jvp(lambda x: x)
    outer.defjvp(lambda xs, tangents: (xs[0], tangents[0] * inner(xs[0])))
    loss = specialize(jax.jit)(lambda x: outer(x))
    assert under_each(scale, jax.grad(jax.grad(loss)), ONE) == [2, 3, 2]


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.usefixtures("each_implementation_of_rules")
def test_a_rule_that_reads_a_requests_option_is_refused_unless_the_variant_has_it(owned, kind):
    layer = with_rule(kind, owned.get)
    slope = jax.grad(specialize(jax.jit)(lambda x: layer(x)))
    for _ in range(2):
        with pytest.raises(ValueError, match=f"(?s){owned.name}.*depends_on"):
            slope(ONE)
    for slope in (
        jax.grad(specialize(jax.jit, depends_on=[owned])(lambda x: layer(x))),
        specialize(jax.jit)(jax.grad(jax.jit(layer))),
    ):
        assert under_each(owned, slope, ONE) == [2, 3, 2]


@pytest.mark.parametrize("kind", RULES)
def test_a_rule_that_reads_an_external_is_refused_until_that_is_listed(kind):
    layer = with_rule(kind, LEVEL.get)
    with pytest.raises(RuntimeError, match=f"{LEVEL.name}.*depends_on"):
        jax.grad(specialize(jax.jit)(lambda x: layer(x)))(ONE)
    slope = jax.grad(specialize(jax.jit, depends_on=[LEVEL])(lambda x: layer(x)))
    assert [using_level(level)(slope)(ONE) for level in (2, 3, 2)] == [2, 3, 2]


@pytest.mark.parametrize("kind", RULES)
def test_a_rule_that_calls_a_getter_is_refused_until_the_derivative_is_specialized(scale, kind):
    follow(scale)  # A forward rule then runs under a binding, which a getter's call takes note of.
    state = {"scale": 1.0}
    get = hotscope.tracked(state.get)
    layer = with_rule(kind, lambda: get("scale"))
    loss = specialize(jax.jit)(lambda x: layer(x))
    with pytest.raises(RuntimeError, match="specialize on the function that takes the derivative"):
        jax.grad(loss)(ONE)
    slope = specialize(jax.jit)(jax.grad(loss))
    assert [state.update(scale=value) or slope(ONE) for value in (2.0, 3.0, 2.0)] == [2, 3, 2]


@pytest.mark.parametrize("kind", ["jvp", "fwd"])
@pytest.mark.usefixtures("each_implementation_of_rules")
def test_a_forward_rule_sees_the_scope_that_its_function_was_called_in(owned, kind):
    layer = with_rule(kind, owned.get)
    for inner in (layer, jax.jit(layer), specialize(jax.jit)(lambda x: layer(x))):
        loss = specialize(jax.jit)(owned.scope(5.0)(lambda x, inner=inner: inner(x)))
        assert under_each(owned, jax.grad(loss), ONE) == [5, 5, 5]


def test_a_forward_rule_sees_the_traces_pushes_on_top_of_its_callers(stack):
    layer = with_rule("jvp", lambda: sum(stack.get()))
    slope = jax.grad(specialize(jax.jit)(stack.push(10)(lambda x: layer(x))))
    assert [stack.push(item)(slope)(ONE) for item in (1, 2, 1)] == [11, 12, 11]


def test_a_forward_rule_sees_its_variants_values_under_a_bare_jit_that_binds_them(scale):
    layer = with_rule("jvp", scale.get)
    fast = specialize(jax.jit)(lambda x: layer(x) * scale.get())
    assert jax.grad(jax.jit(scale.scope(5.0)(lambda x: fast(x))))(ONE) == 25


@pytest.mark.parametrize("is_followed", [False, True])
def test_a_batching_rule_sees_its_functions_scope_and_its_callers(scale, is_followed):
    follow(*[scale] * is_followed)
    layer = jax.custom_batching.custom_vmap(lambda x: x)
    layer.def_vmap(lambda _, batched, xs: (xs * scale.get(), batched[0]))
    compiler = jax.jit if is_followed else specialize(jax.jit)
    batched = jax.vmap(compiler(lambda x: layer(x) + 10 * scale.scope(5.0)(lambda: layer(x))()))
    assert under_each(scale, lambda: batched(jnp.ones(1))[0]) == [52, 53, 52]


def test_a_pullback_keeps_its_first_value_as_it_does_a_globals_until_that_is_followed(scale):
    def pullback(read):
        layer = with_rule("bwd", read)
        functions.append(specialize(jax.jit, depends_on=[scale])(lambda x: layer(x)))
        return jax.vjp(functions[-1], ONE)[1]

    # The rule of a function that was collected has no key to go by, and is followed.
    plain, functions = {"scale": 1.0}, []
    for pull in pullback(scale.get), pullback(lambda: plain["scale"]):
        pull(ONE)
        with scale.scope(5.0), mock.patch.dict(plain, scale=5.0):
            assert pull(ONE) == (1,)
    follow(scale)
    pull = pullback(scale.get)
    assert under_each(scale, lambda: pull(ONE)[0]) == [2, 3, 2]


def test_a_rule_misses_a_bare_jits_scope_as_it_does_a_globals_until_that_is_followed(scale):
    def slope(read):
        layer = with_rule("jvp", read)
        fast = specialize(jax.jit)(lambda x: layer(x))

        def loss(x):
            with scale.scope(5.0), mock.patch.dict(plain, scale=5.0):
                return fast(x)

        return jax.grad(jax.jit(loss))(ONE)

    plain = {"scale": 1.0}
    assert slope(lambda: plain["scale"]) == slope(scale.get) == 1
    assert scale in followed_by_jax and slope(scale.get) == 5


def test_a_rule_keeps_alive_neither_its_callers_bindings_nor_its_variant(var, other):
    read, unread = Value(), Value()
    alive = weakref.ref(read), weakref.ref(unread)
    fast = specialize(jax.jit)(lambda x: var.get() and jax.nn.relu(x))
    with hotscope.scope({var: read, other: unread}):
        jax.grad(fast)(ONE)
    fast.cache_clear()
    del read, unread
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def calling_back(scale, callback):
    return lambda x: callback(lambda x: x * scale.get(), x, x)


@pytest.mark.parametrize("callback", [jax.pure_callback, jax.experimental.io_callback])
def test_a_callback_has_the_variants_values_and_the_followed_ones_or_is_refused(scale, callback):
    forward = calling_back(scale, callback)
    with pytest.raises(Exception, match=f"{scale.name}.*depends_on"):
        specialize(jax.jit)(forward)(ONE).block_until_ready()
    assert under_each(scale, specialize(jax.jit, depends_on=[scale])(forward), ONE) == [2, 3, 2]
    assert specialize(jax.jit)(scale.scope(5.0)(forward))(ONE) == 5
    assert scale not in followed_by_jax
    follow(scale)
    assert jax.jit(scale.scope(5.0)(forward))(ONE) == 5
    for compiled in jax.jit(forward), specialize(jax.jit)(forward):
        assert under_each(scale, compiled, ONE) == [2, 3, 2]
        assert (
            changes.by_default_from_another_thread(scale, 4.0, lambda f=compiled: float(f(ONE)))
            == 4
        )


def test_a_debug_callback_can_capture_its_values_while_tracing(scale):
    def note():
        seen.append(scale.get())

    seen = []
    fast = specialize(jax.jit)(lambda: jax.debug.callback(hotscope.propagate(note, only=[scale])))
    for value in (2.0, 3.0, 2.0):
        scale.scope(value)(fast)()
        jax.effects_barrier()
    assert seen == [2, 3, 2]


def serve(scale, function, decorate=lambda request: request):
    @decorate
    async def request(value):
        with scale.scope(value):
            await asyncio.sleep(0)
            return float(function(ONE))

    async def main():
        return await asyncio.gather(*map(request, (2.0, 3.0, 2.0)))

    return asyncio.run(main())


def test_requests_keep_their_own_values_under_specialize_until_a_read_escapes(scale):
    layer = scaling(scale.get)
    assert serve(scale, layer) == serve(scale, jax.grad(layer)) == [2, 3, 2]
    with pytest.raises(RuntimeError, match=r"(?s)a request has it.*specialize on the outer"):
        serve(scale, jax.jit(layer))
    assert serve(scale, specialize(jax.jit)(layer)) == [2, 3, 2]


@pytest.mark.parametrize("is_automatic", [False, True])
def test_requests_that_bind_a_followed_variable_must_be_isolated(scale, is_automatic):
    step = jax.jit(scaling(scale.get))
    step(ONE) if is_automatic else follow(scale)
    with pytest.raises(hotscope.ScopeError, match="isolated"):
        serve(scale, step)
    assert serve(scale, step, hotscope.isolated) == [2, 3, 2]


def test_tasks_that_take_turns_inside_a_record_get_traces_of_their_own(scale):
    with hotscope.record():
        assert serve(scale, jax.jit(lambda x: x * scale.get())) == [2, 3, 2]


def test_an_escape_is_refused_while_another_thread_has_the_variable_bound(scale):
    inside, done, step = threading.Event(), threading.Event(), jax.jit(scaling(scale.get))
    thread = threading.Thread(target=scale.scope(5.0)(lambda: inside.set() or done.wait(60)))
    thread.start()
    try:
        assert inside.wait(60)
        with pytest.raises(RuntimeError, match=r"another thread.*follow\(\) at import"):
            step(ONE)
    finally:
        done.set()
        thread.join()
    assert under_each(scale, step, ONE) == [2, 3, 2]


@pytest.mark.parametrize("remedy", ["follow at import", "specialize"])
def test_an_escape_need_not_wait_for_another_thread_to_unbind_the_variable(scale, remedy):
    if remedy == "follow at import":
        follow(scale)
    step = (specialize(jax.jit) if remedy == "specialize" else jax.jit)(scaling(scale.get))
    with scale.scope(5.0):
        assert on_new_thread(under_each, scale, step, ONE) == [2, 3, 2]
        assert (step(ONE), on_new_thread(step, ONE)) == (5, 1)


def test_greenlets_that_bind_a_followed_variable_get_their_own_traces_once_isolated(scale):
    greenlet = pytest.importorskip("greenlet")
    follow(scale)
    step = jax.jit(lambda x: x * scale.get())

    def handle(value):
        with scale.scope(value):
            greenlet.getcurrent().parent.switch()
            return step(ONE)

    with isolate_greenlets():
        requests = [greenlet.greenlet(handle) for _ in range(3)]
        for request, value in zip(requests, (2.0, 3.0, 2.0), strict=True):
            request.switch(value)
        assert [step(ONE), *(request.switch() for request in requests)] == [1, 2, 3, 2]
