"""JAX's own caches, under `specialize` and under `follow`. docs/jax.md has the table."""

import asyncio
import contextlib
import functools
import gc
import random
import threading
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import Value, changes, on_new_thread, seeds, unique_name
from support.states import LEVEL, using_level

import hotscope
from hotscope import specialize
from hotscope._frameworks import jax as internals
from hotscope.integrations.jax import follow


def same(function):
    return function


def slope(function):
    """Every program here is linear."""
    return lambda x: x * (function(1.0) - function(0.0))


def scan(function):
    def body(carry, _):
        return function(carry), None

    return lambda x: lax.scan(body, x, length=1)[0]


def while_loop(function):
    def goes_on(state):
        return state[0] < 1

    def body(state):
        return 1, function(state[1])

    return lambda x: lax.while_loop(goes_on, body, (0, x))[1]


def fori_loop(function):
    def body(_, x):
        return function(x)

    return lambda x: lax.fori_loop(0, 1, body, x)


def associative_scan(function):
    def combine(a, b):
        return jax.vmap(function)(a) + b

    return lambda x: lax.associative_scan(combine, jnp.stack([x, 0.0]))[1]


def vmap(function):
    mapped = jax.vmap(jax.jit(function))
    return lambda x: mapped(jnp.stack([x]))[0]


def grad(function):
    derivative = jax.grad(jax.jit(function))
    return lambda x: x * derivative(x)


def custom_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda xs, ts: (function(*xs), ts[0]))
    return wrapped


# Each makes its inner function once, so that JAX's cache for it is met again.
CONSTRUCTS = {
    "jit": (jax.jit, same),
    "scan": (scan, same),
    "cond": (lambda f: lambda x: lax.cond(x == x, f, jnp.negative, x), same),
    "switch": (lambda f: lambda x: lax.switch(jnp.int32(1), [jnp.negative, f], x), same),
    "fori_loop": (fori_loop, same),
    "map": (lambda f: lambda x: lax.map(f, jnp.stack([x]))[0], same),
    "associative_scan": (associative_scan, same),
    "checkpoint": (jax.checkpoint, same),
    "vmap": (vmap, same),
    "grad": (grad, slope),
}
# Kept out of the random programs, where `grad` could not pass through them.
EVERY_CONSTRUCT = {**CONSTRUCTS, "while_loop": (while_loop, same), "custom_jvp": (custom_jvp, same)}
ONE = jnp.float32(1)


def new_scale(followed=False):
    scale = hotscope.Var(unique_name(), 1.0)
    if followed:
        follow(scale)
    return scale


@pytest.fixture(scope="module")
def followed():
    """Shared, since each variable that is followed slows JAX's keys for good."""
    return new_scale(True), new_scale(True)


def under_each(scale, function, values=(1.0, 3.0, 1.0)):
    return [float(changes.by_scope(scale, value, function)) for value in values]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", EVERY_CONSTRUCT)
def test_specialize_sees_behind_an_inner_cache(name, is_warm, other):
    scale = new_scale()
    inner = EVERY_CONSTRUCT[name][0](lambda x: x * scale.get())
    fast = specialize(jax.jit)(lambda x: inner(x))
    if is_warm:
        inner(ONE), jax.jit(inner)(ONE)
    assert under_each(scale, other.scope(object())(lambda: fast(ONE))) == [1, 3, 1]
    assert under_each(scale, lambda: fast(ONE)) == [1, 3, 1]
    assert fast.cache_info().misses == 2


@pytest.mark.parametrize("name", EVERY_CONSTRUCT)
def test_a_scope_inside_the_trace_reaches_an_inner_cache(name):
    scale = new_scale()
    inner = EVERY_CONSTRUCT[name][0](lambda x: x * scale.get())
    # The first value equals the caller's, so only its level tells the two calls apart.
    fast = specialize(jax.jit)(lambda x: scale.scope(1.0)(inner)(x) + 10 * inner(x))
    assert under_each(scale, lambda: fast(ONE)) == [11, 31, 11]


def test_equal_bindings_within_one_trace_share_an_inner_trace():
    scale, traces = new_scale(), []
    inner = jax.jit(lambda x: traces.append(scale.get()) or x)
    specialize(jax.jit)(lambda x: [scale.scope(v)(inner)(x) for v in (2.0, 3.0, 2.0)])(ONE)
    assert traces == [2, 3]


def test_an_untracked_call_of_an_inner_jit_does_not_hide_a_later_one():
    scale = new_scale()
    inner = jax.jit(lambda x: x * scale.get())
    fast = specialize(jax.jit)(lambda x: (hotscope.untracked()(inner)(x), inner(x))[1])
    assert under_each(scale, lambda: fast(ONE)) == [1, 3, 1]


def test_a_trace_leaves_jaxs_caches_warm_and_holding_none_of_its_values(var):
    traces, value = [], Value()
    inner, alive = jax.jit(lambda x: traces.append(1) or x), weakref.ref(value)
    fast = specialize(jax.jit)(lambda x: inner(x))
    inner(ONE)
    var.scope(value)(fast)(ONE)
    inner(ONE)
    del value
    gc.collect()
    assert (len(traces), alive()) == (2, None)


def test_a_new_shape_counts_as_a_miss_and_is_explained():
    scale = new_scale()
    fast = specialize(jax.jit)(lambda x: x * scale.get())
    under_each(scale, lambda: fast(ONE))
    fast(jnp.ones(2)), fast(jnp.ones(2))
    assert fast.cache_info() == (2, 3, 128, 2)
    assert "new shapes" in fast.explain()


def with_rule(kind, scale, wrap=same):
    """The identity, whose derivative is the variable."""
    scaled = wrap(lambda tangent: tangent * scale.get())
    if kind == "custom_vjp":
        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, tangent: (scaled(tangent),))
    else:
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda xs, tangents: (xs[0], scaled(tangents[0])))
    return jax.jit(identity)


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
def test_depends_on_covers_a_custom_rule_behind_a_warm_jit(kind):
    scale = new_scale()
    inner = with_rule(kind, scale)
    jax.grad(inner)(ONE)
    fast = specialize(jax.jit, depends_on=[scale])(lambda x: inner(x))
    assert under_each(scale, lambda: jax.grad(fast)(ONE)) == [1, 3, 1]


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
@pytest.mark.parametrize("compiler", [jax.jit, specialize(jax.jit)])
@pytest.mark.usefixtures("each_implementation_of_rules")
def test_follow_covers_a_custom_rule_that_has_a_jit_of_its_own(followed, kind, compiler):
    inner = with_rule(kind, followed[0], jax.jit)
    fast = compiler(lambda x: inner(x))
    assert under_each(followed[0], lambda: jax.grad(fast)(ONE)) == [1, 3, 1]


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
@pytest.mark.parametrize("outer", [jax.jit, specialize(jax.jit), scan, jax.checkpoint])
@pytest.mark.usefixtures("each_implementation_of_rules")
def test_follow_gives_a_forward_rule_the_scope_that_its_function_was_called_in(
    followed, kind, outer
):
    scale = followed[0]
    layer = getattr(jax, kind)(lambda x: x * scale.get())
    if kind == "custom_vjp":
        layer.defvjp(lambda x: (x * scale.get(), scale.get()), lambda kept, g: (g * kept,))
    else:
        layer.defjvp(lambda xs, tangents: (xs[0] * scale.get(), tangents[0] * scale.get()))
    layer = jax.jit(layer)
    assert jax.value_and_grad(outer(scale.scope(5.0)(lambda x: layer(x))))(ONE) == (5, 5)
    assert under_each(scale, lambda: jax.grad(layer)(ONE), [5.0, 1.0]) == [5, 1]


@pytest.mark.parametrize("change", [LEVEL.scope, using_level])
def test_an_inner_jit_follows_an_external_that_the_trace_changes(change):
    inner = jax.jit(lambda x: x * LEVEL.get())

    @specialize(jax.jit)
    def fast(x):
        before = inner(x)
        with change(5):
            during = inner(x)
        return before, during, inner(x)

    for level in (1, 2, 1):
        with using_level(level):
            assert fast(ONE) == (level, 5, level)


@pytest.mark.parametrize("name", EVERY_CONSTRUCT)
def test_a_bare_construct_follows(followed, name):
    bare = EVERY_CONSTRUCT[name][0](lambda x: x * followed[0].get())
    assert under_each(followed[0], lambda: bare(ONE)) == [1, 3, 1]


def test_bare_jit_follows_every_way_of_changing_and_going_back_does_not_retrace(followed):
    scale, traces = followed[0], []
    follow(scale, scale)
    bare = jax.jit(lambda x: traces.append(scale.get()) or x * scale.get())
    for way in changes.WAYS:
        for value in (1.0, 3.0):
            assert (way(scale, value, lambda: bare(ONE)), bare(ONE)) == (value, 1)
    assert traces == [1, 3]


def test_values_that_python_finds_equal_get_traces_of_their_own(followed):
    bare = jax.jit(lambda: len(repr(followed[0].get())))
    assert under_each(followed[0], bare, [1, 1.0, True]) == [1, 3, 4]


def test_a_stack_and_a_config_are_followed(stack):
    class Options(hotscope.Config, name=unique_name("config")):
        bias: int = 0

    options = Options()
    follow(stack, options)
    bare = jax.jit(lambda: sum(stack.get()) + options.bias)
    with stack.push(1):
        assert bare() == 1
        changes.on_new_thread(stack.set_default, [10])
        assert (bare(), stack.scope([1])(bare)(), options.scope(bias=100)(bare)()) == (11, 1, 111)
    assert bare() == 10


def test_following_a_variable_that_is_bound_here_starts_from_its_value():
    scale = new_scale()
    bare = jax.jit(lambda: scale.get())
    with scale.scope(2.0):
        follow(scale)
        assert bare() == 2
    assert bare() == 1


def test_an_unhashable_value_is_named_and_changes_neither_library(followed):
    scale, traces = followed[0], []
    bare = jax.jit(lambda: traces.append(1) or scale.get())
    with scale.scope(2.0):
        for misuse in (lambda x: scale.scope(x).__enter__(), scale.set, scale.set_default):
            with pytest.raises(TypeError, match=scale.name):
                misuse([])
            assert (scale.get(), bare(), traces) == (2, 2, [1])
    unhashable = hotscope.Var(unique_name(), [])
    with pytest.raises(TypeError, match=f"{unhashable.name}.*key="):
        follow(unhashable)


def test_a_key_function_allows_an_unhashable_value():
    sizes, traces = hotscope.Var(unique_name(), [1], key=tuple), []
    follow(sizes)
    bare = jax.jit(lambda: traces.append(1) or sum(sizes.get()))
    assert [sizes.scope(value)(bare)() for value in ([2], [2, 3], [2])] == [2, 5, 2]
    assert len(traces) == 2


def test_a_variable_that_another_thread_has_bound_is_refused(var):
    inside, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=var.scope(1)(lambda: inside.set() or done.wait(60)))
    thread.start()
    assert inside.wait(60)
    with pytest.raises(RuntimeError, match=f"{var.name}.*another thread"):
        follow(var)
    done.set()
    thread.join()
    var.scope([])(lambda: None)()


def test_what_was_compiled_ahead_of_time_stays_as_it_was_as_with_a_global(followed):
    plain = {"scale": 1.0}
    bare = jax.jit(lambda: (followed[0].get(), plain["scale"]))
    compiled, plain["scale"] = bare.lower().compile(), 3.0
    with followed[0].scope(3.0):
        assert (compiled(), bare.lower().compile()()) == ((1, 1), (3, 3))


def test_a_callback_can_capture_its_values_while_tracing(followed):
    def forward(x):
        read = hotscope.propagate(lambda x: x * followed[0].get(), only=followed[:1])
        return jax.pure_callback(read, x, x)

    bare = jax.jit(forward)
    assert under_each(followed[0], lambda: bare(ONE)) == [1, 3, 1]


@pytest.mark.parametrize("name", ["jit", "scan", "grad"])
def test_a_miss_that_calls_warm_code_depends_on_the_followed_variables(followed, name):
    scale = followed[0]
    bare = CONSTRUCTS[name][0](lambda x: x * scale.get())
    under_each(scale, lambda: bare(ONE))
    inner = hotscope.trace_cache(lambda _: float(bare(ONE)))
    outer = hotscope.trace_cache(lambda: inner(1) + inner(2))
    assert under_each(scale, outer) == [2, 6, 2]
    assert (outer.cache_info().misses, inner.cache_info().misses) == (2, 4)


def test_a_miss_retraces_nothing_and_depends_on_nothing_if_it_leaves_jax_alone(followed):
    traces = []
    bare = jax.jit(lambda: traces.append(1) or 1.0)
    calling, plain = hotscope.trace_cache(lambda _: bare()), hotscope.trace_cache(lambda: 1.0)
    calling(1), bare(), calling(2), under_each(followed[0], plain)
    assert (traces, plain.cache_info().misses) == ([1], 1)


def test_a_default_that_changes_during_another_threads_trace_is_not_filed_under_the_old(followed):
    began, changed, scale = threading.Event(), threading.Event(), followed[0]
    bare = jax.jit(lambda: began.set() or (changed.wait(60) and scale.get()))
    thread = threading.Thread(target=bare)
    thread.start()
    assert began.wait(60)
    changes.by_default_from_another_thread(scale, 3.0, lambda: (changed.set(), thread.join()))
    assert [bare(), *under_each(scale, bare)] == [1, 1, 3, 1]


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.parametrize("mode", ["specialize", "follow under jit", "follow alone"])
def test_a_random_program_gives_what_it_does_uncompiled(followed, mode, seed):
    randomly = random.Random(seed)
    variables = (new_scale(), new_scale()) if mode == "specialize" else followed
    program, plain = changes.random_program(randomly, variables, list(CONSTRUCTS.values()))
    compiler = {"specialize": specialize(jax.jit), "follow under jit": jax.jit}.get(mode, same)
    changes.assert_follows(randomly, variables, compiler(program), plain, ONE, rounds=5)


def test_an_inner_jit_that_runs_while_tracing_follows_too():
    scale = new_scale()
    inner = jax.jit(lambda x: x * scale.get())

    def forward(x):
        with jax.ensure_compile_time_eval():
            values = [
                changes.by_scope(scale, v, lambda: float(inner(ONE))) for v in (2.0, 4.0, 2.0)
            ]
            return x * (sum(values) + float(inner(ONE)))

    fast = specialize(jax.jit)(forward)
    assert under_each(scale, lambda: fast(ONE)) == [9, 11, 9]


def test_a_default_that_the_traced_function_changes_reaches_an_inner_jit():
    scale = new_scale()
    inner = jax.jit(lambda x: x * scale.get())
    change = changes.by_default_from_another_thread

    def forward(x):
        first, previous = inner(x), scale.set_default(5.0)
        second = inner(x)
        scale.set_default(previous)
        return first + 10 * second

    assert change(scale, 2.0, lambda: specialize(jax.jit)(forward)(ONE)) == 52


SWITCHES = [name for name in ("custom_jvp3", "custom_vjp3") if hasattr(jax.config, f"jax_{name}")]


@pytest.fixture(params=[None, *SWITCHES])
def each_implementation_of_rules(request):
    with internals.option(request.param)(True) if request.param else contextlib.nullcontext():
        yield


@pytest.mark.skipif(not hasattr(jax.custom_vjp, "defremat"), reason="JAX has no defremat")
@pytest.mark.parametrize("outer", [jax.jit, lambda f: jax.checkpoint(jax.jit(f))])
def test_follow_gives_the_rules_of_defremat_their_functions_scope(followed, outer):
    scale = followed[0]
    with internals.option("custom_vjp3")(True), internals.option("remat3")(True):
        layer = jax.custom_vjp(lambda x: x * scale.get())
        layer.defremat(
            lambda x: (x * scale.get(), ()),
            lambda _, x: (x * scale.get(), scale.get()),
            lambda kept, g: (g * kept,),
        )
        assert jax.value_and_grad(outer(scale.scope(5.0)(lambda x: layer(x))))(ONE) == (5, 5)


@pytest.mark.parametrize("compiler", [same, jax.jit, specialize(jax.jit)])
def test_a_backward_rule_runs_after_the_losss_scope_as_it_does_for_a_global(followed, compiler):
    scale, plain = followed[0], {"scale": 1.0}
    for read, expected in [(lambda _: scale.get(), 1), (lambda _: plain["scale"], 1), (same, 5)]:
        layer = jax.custom_vjp(lambda x: x)
        layer.defvjp(lambda x: (x, scale.get()), lambda kept, g, read=read: (g * read(kept),))

        def loss(x, layer=layer):
            with scale.scope(5.0), mock.patch.dict(plain, scale=5.0):
                return layer(x)

        assert jax.grad(compiler(loss))(ONE) == expected


def test_a_new_followed_value_retraces_unrelated_code_and_an_unfollowed_one_does_not(followed):
    for scale, expected in [(followed[0], 4), (new_scale(), 2)]:
        traces = []
        for compiler in (jax.jit, specialize(jax.jit)):
            unrelated = compiler(lambda x, traces=traces: traces.append(1) or x)
            under_each(scale, functools.partial(unrelated, ONE), [1.0, 123.0])
        assert len(traces) == expected


def recorded(function):
    with hotscope.record() as reads:
        function()
    return reads


@pytest.mark.parametrize("name", EVERY_CONSTRUCT)
def test_a_record_sees_behind_the_inner_caches_of_a_trace_that_begins_in_it(name):
    scale = new_scale()
    inner = EVERY_CONSTRUCT[name][0](lambda x: x * scale.get())
    inner(ONE), jax.jit(inner)(ONE)
    digests = set()
    for value in (1.0, 3.0):
        with scale.scope(value), hotscope.record() as reads:
            lowered = jax.jit(lambda x: inner(x)).lower(ONE)
        assert scale in reads.variables and lowered.compile()(ONE) == value
        digests.add(reads.key().digest())
    assert len(digests) == 2


@pytest.mark.parametrize("name", EVERY_CONSTRUCT)
def test_a_record_sees_behind_a_warm_call(name):
    scale = new_scale()
    warm = EVERY_CONSTRUCT[name][0](lambda x: x * scale.get())
    warm(ONE), warm(ONE)
    with scale.scope(3.0):
        with hotscope.record() as reads:
            result = warm(ONE)
        assert (result, dict(reads.key().items())[scale.name]) == (3, 3)


def test_a_record_traces_a_bare_jit_once_and_a_specialized_one_not_at_all():
    scale, traces = new_scale(), []
    bare = jax.jit(lambda: traces.append("bare"))
    fast = specialize(jax.jit)(lambda: traces.append("fast") or scale.get())
    bare(), fast(), traces.clear()
    reads = recorded(lambda: (bare(), fast(), bare(), fast()))
    bare(), fast()
    assert traces == ["bare"] and scale in reads.variables
    assert recorded(int).variables == ()


def test_a_record_compiles_nothing_for_arguments_that_were_made_before_it(caplog):
    def compilations(function):
        caplog.clear()
        with jax.log_compiles():
            recorded(function)
        return caplog.text.count("Compiling ")

    fast, x = specialize(jax.jit)(lambda x: x + 1), jnp.ones(3)
    fast(x)
    assert compilations(lambda: fast(jnp.ones(3))) > 0 == compilations(lambda: fast(x))


def test_a_record_inside_a_trace_and_a_specialized_call_inside_a_record():
    scale, found = new_scale(), []
    inner = jax.jit(lambda x: x * scale.get())
    inner(ONE)
    jax.jit(lambda x: found.append(recorded(lambda: inner(x))))(ONE)
    fast = specialize(jax.jit)(lambda x: inner(x))
    found += [scale.scope(3.0)(recorded)(lambda: found.append(recorded(lambda: fast(ONE))))]
    assert [scale in reads.variables for reads in found] == [True] * 3
    assert under_each(scale, lambda: fast(ONE)) == [1, 3, 1]


def test_options_of_a_request_cannot_be_followed_and_take_specialize():
    scale = hotscope.Var(unique_name(), 1.0, owner="context")
    with pytest.raises(ValueError, match="specialize"):
        follow(scale)
    inner = jax.jit(lambda x: x * scale.get())
    forward = specialize(jax.jit)(lambda x: inner(x))

    async def request(value):
        with scale.scope(value):
            await asyncio.sleep(0)
            return forward(ONE)

    async def serve():
        return await asyncio.gather(*map(request, (1.0, 3.0, 1.0)))

    assert asyncio.run(serve()) == [1, 3, 1]


def test_a_record_sees_behind_a_warm_jit_that_its_trace_hands_to_a_worker():
    scale = new_scale()
    inner = jax.jit(lambda x: x * scale.get())
    inner(ONE)
    outer = jax.jit(lambda x: x + on_new_thread(hotscope.propagate(inner), ONE))
    assert scale in recorded(lambda: outer.lower(ONE)).variables


def test_a_record_sees_a_jit_in_a_custom_derivative_under_a_bare_grad():
    scale = new_scale()
    layer = custom_jvp(jax.jit(lambda x: x * scale.get()))
    jax.grad(layer)(ONE)
    assert scale in recorded(lambda: jax.grad(layer)(ONE)).variables


def test_specialize_follows_a_tracked_getter_behind_a_warm_jit_and_traces_each_value_once():
    state, traces = {"scale": 1.0}, []
    get = hotscope.tracked(lambda: state["scale"])
    inner = jax.jit(lambda x: x * get())
    inner(ONE)
    outer = specialize(jax.jit)(lambda x: traces.append(1) or inner(x))
    assert [state.update(scale=scale) or outer(ONE) for scale in (1.0, 3.0, 1.0)] == [1, 3, 1]
    assert len(traces) == 2
