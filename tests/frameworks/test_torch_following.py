"""Scopes in compiled code, checkpoints and the backward pass. docs/torch.md has the table."""

import contextlib
import gc
import random
import sys
import threading
import weakref
from typing import Literal
from unittest import mock

import pytest
import torch
from support import Value, changes, on_new_thread, seeds
from support.torch_model import Model
from torch.utils.checkpoint import checkpoint

import hotscope
import hotscope.integrations.torch

scale, offset = (hotscope.Var(f"tests.following.{name}", 1.0) for name in ("scale", "offset"))
flag = hotscope.Flag("tests.following.flag")
stack = hotscope.Stack("tests.following.stack")


class Options(hotscope.Config, name="tests.following.options"):
    factor: Literal[1, 2] = 1


options = Options()
PLAIN = 1.0


@pytest.fixture(params=["variable", "global"])
def state(request):
    """What reads it and what binds it. PyTorch's own limits are the same for both."""
    if request.param == "variable":
        return lambda: scale.get(), scale.scope
    return lambda: PLAIN, lambda value: mock.patch.object(sys.modules[__name__], "PLAIN", value)


def under_each_of(state, function):
    results = []
    for value in (1.0, 3.0, 1.0):
        with state[1](value):
            results.append(float(function()))
    return results


@pytest.fixture(autouse=True)
def installed():
    hotscope.integrations.torch.install()
    torch.compiler.reset()


def under_each(function):
    return [float(changes.by_scope(scale, value, function)) for value in (1.0, 3.0, 1.0)]


def read():
    return scale.value + 10 * (flag.get() + sum(stack.get()) + options.factor - 1)


@contextlib.contextmanager
def doubled():
    with scale.scope(2 * scale.get()):
        yield


def inside(make_scope):
    def forward(x):
        with make_scope():
            x = x * read()
        return x + 100 * scale.get()

    return forward


def by_hand(x):
    scope = scale.scope(2.0)
    scope.__enter__()
    x = x * read()
    scope.__exit__(None, None, None)
    return x + 100 * scale.get()


def left_by_an_exception(x):
    try:
        with scale.scope(7.0):
            raise KeyError
    except KeyError:
        return x * read()


def nested_pushes(x):
    with stack.push(1), stack.scope([2]), stack.push(3):
        return x * read() + stack.top()


WHOLE = {
    "var": inside(lambda: scale.scope(2.0)),
    "from the outer value": inside(lambda: scale.scope(scale.get() + 1)),
    "flag": inside(lambda: flag.scope()),
    "push": inside(lambda: stack.push(1)),
    "pushes": nested_pushes,
    "several": inside(lambda: hotscope.scope({scale: 2.0, flag: True})),
    "computed": inside(lambda: hotscope.scope(lambda: {scale: scale.get() * 2})),
    "config": inside(lambda: options.scope(factor=2)),
    "contextmanager": inside(doubled),
    "decorator": scale.scope(2.0)(lambda x: x * read()),
    "by hand": by_hand,
    "exception": left_by_an_exception,
    "in a checkpoint": lambda x: checkpoint(inside(flag.scope), x, use_reentrant=False),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_scope_compiles_whole(name):
    function, x = WHOLE[name], torch.ones(())
    compiled = torch.compile(Model(function), fullgraph=True, backend="aot_eager")
    for context in (contextlib.nullcontext(), stack.push(5)):
        with context:
            assert under_each(lambda: compiled(x)) == under_each(lambda: function(x))


# PyTorch 2.13 cannot export any checkpoint strictly.
@pytest.mark.parametrize("name", [name for name in WHOLE if name != "in a checkpoint"])
def test_a_scope_exports_strictly(name):
    function, x = WHOLE[name], torch.ones(())
    with scale.scope(3.0):
        program, expected = torch.export.export(Model(function), (x,), strict=True), function(x)
    assert program.module()(x) == expected


def test_a_tensor_can_be_bound_in_compiled_code():
    compiled = torch.compile(lambda x: scale.scope(x + 1)(read)(), fullgraph=True, backend="eager")
    assert [compiled(torch.tensor(x)) for x in (1.0, 2.0)] == [2, 3]


read_natively = torch.compiler.disable(read)
ready_made = scale.scope(2.0)


def break_inside(x):
    with scale.scope(2.0):
        x = x * read()
        return x * read_natively() * read()


def break_in_a_contextmanager(x):
    with doubled():
        return x * read_natively()


def break_after_entering_by_hand(x):
    scope = scale.scope(2.0)
    scope.__enter__()
    x = x * read() * read_natively() * read()
    scope.__exit__(None, None, None)
    return x * read()


def break_before_entering(x):
    scope = scale.scope(2.0)
    x = x * read_natively()
    with scope:
        x = x * read() * read_natively()
    return x * read()


def set_inside(x):
    with options.scope():
        options.factor = 2
        x = x * read()
    return x * read()


def own_scope(x):
    with hotscope.preemption_save_context(), hotscope.save_context(None):
        return x * read() * (hotscope.in_save_context() + hotscope.in_preemption_save_context())


def reading():
    yield read()


decorated_reading = scale.scope(2.0)(reading)
keys = hotscope.KeyBuilder(scale)
BROKEN = {
    "break inside": break_inside,
    "break in a contextmanager": break_in_a_contextmanager,
    "entered by hand": break_after_entering_by_hand,
    "break before entering": break_before_entering,
    "made outside": inside(lambda: ready_made),
    "set": set_inside,
    "generator": lambda x: x * next(scale.scope(2.0)(reading)()),
    "older generator": lambda x: x * next(decorated_reading()),
    "only": lambda x: x * hotscope.propagate(read, only=[scale])(),
    "hotscope's own": own_scope,
    "key": scale.scope(2.0)(lambda x: x * keys.key().items()[0][1]),
    "snapshot": inside(lambda: ready_made(hotscope.snapshot)().scope()),
}


@pytest.mark.parametrize("name", BROKEN)
def test_what_cannot_compile_whole_breaks_the_graph_and_is_right(name):
    function, x = BROKEN[name], torch.ones(())
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(function, fullgraph=True, backend="eager")(x)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="eager")
    assert under_each(lambda: compiled(x)) == under_each(lambda: function(x))
    assert read() == 1


def test_a_scope_that_compiled_code_leaves_open_is_a_real_one():
    def enter(x):
        scope = scale.scope(2.0)
        scope.__enter__()
        return x + 1, scope

    _, scope = torch.compile(enter, backend="eager")(torch.ones(()))
    assert scale.get() == 2
    torch.compile(lambda x: (x + 1, scope.__exit__(None, None, None)), backend="eager")(
        torch.ones(())
    )
    assert scale.get() == 1


def test_a_scope_that_compiled_code_returns_works_outside_it():
    _, scope = torch.compile(lambda x: (x + 1, scale.scope(2.0)), backend="eager")(torch.ones(()))
    with scope:
        assert scale.get() == 2
    assert (scope(read)(), scale.get()) == (2, 1)


def test_a_bad_value_is_refused_in_compiled_code_too():
    with pytest.raises(ValueError, match="takes 1 or 2"):
        torch.compile(inside(lambda: options.scope(factor=3)), backend="eager")(torch.ones(()))


def test_code_that_dynamo_does_not_look_into_needs_the_value_as_an_argument(state):
    get = state[0]

    @torch.compiler.allow_in_graph
    def opaque(x, factor=None):
        return x * (get() if factor is None else factor)

    stale, right = (
        torch.compile(function, backend="aot_eager")
        for function in (lambda x: opaque(x), lambda x: opaque(x, get()))
    )
    assert under_each_of(state, lambda: stale(torch.ones(()))) == [1, 1, 1]
    assert under_each_of(state, lambda: right(torch.ones(()))) == [1, 3, 1]


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("way", changes.WAYS, ids=lambda way: way.__name__)
def test_a_checkpoint_recomputes_under_its_forward_passs_variables(way, use_reentrant):
    w = torch.ones((), requires_grad=True)
    loss = way(
        scale,
        3.0,
        lambda: checkpoint(lambda w: w * scale.get() * w, w, use_reentrant=use_reentrant),
    )
    loss.backward()
    assert w.grad == 6


local = hotscope.Var("tests.following.local", 1.0, propagate=False)
local_stack = hotscope.Stack("tests.following.local_stack", propagate=False)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("way", [changes.by_scope, changes.by_default_from_another_thread])
@pytest.mark.parametrize("run", [lambda f: f(), on_new_thread], ids=["here", "elsewhere"])
def test_a_checkpoint_recomputes_under_variables_that_do_not_propagate_too(run, way, use_reentrant):
    def loss_of(x):
        return checkpoint(
            lambda x: (x * (local.get() + sum(local_stack.get()))) ** 2,
            x,
            use_reentrant=use_reentrant,
        )

    x, y = (torch.ones((), requires_grad=True) for _ in range(2))
    run(way(local, 3.0, lambda: loss_of(x)).backward)
    backward = loss_of(y).backward
    run(local_stack.push(5)(lambda: way(local, 3.0, backward)))
    assert (x.grad, y.grad) == (18, 2)


def test_a_checkpoint_keeps_a_value_that_does_not_propagate_alive_as_long_as_its_graph():
    value = Value()
    alive, x = weakref.ref(value), torch.ones((), requires_grad=True)
    loss = local.scope(value)(checkpoint)(torch.sin, x, use_reentrant=False)
    del value
    assert alive() is not None
    del loss
    gc.collect()
    assert alive() is None


def test_a_ninth_value_needs_a_higher_recompile_limit():
    def run_nine():
        torch.compiler.reset()
        compiled = torch.compile(lambda x: x * len(scale.get()), fullgraph=True, backend="eager")
        return [
            changes.by_scope(scale, "x" * n, lambda: compiled(torch.ones(()))) for n in range(9)
        ]

    with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
        run_nine()
    with torch._dynamo.config.patch(recompile_limit=9):
        assert run_nine() == list(range(9))


def test_skipped_guards_are_stale_and_a_tensor_argument_is_not(state):
    get, x = state[0], torch.ones(())
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    compiled = torch.compile(
        lambda x, factor: (x * get(), x * factor), backend="eager", fullgraph=True, options=options
    )
    assert under_each_of(state, lambda: compiled(x, torch.tensor(get()))[0]) == [1, 1, 1]
    assert under_each_of(state, lambda: compiled(x, torch.tensor(get()))[1]) == [1, 3, 1]


def scaled(x):
    return x * scale.get()


def scaled_by_global(x):
    return x * PLAIN


def test_what_was_compiled_ahead_of_time_is_stale_until_it_is_compiled_again(state):
    def ahead_of_time():
        function = scaled if state[1] == scale.scope else scaled_by_global
        compiled = torch.compile(function, fullgraph=True, backend="eager")
        with torch._dynamo.config.patch(enable_aot_compile=True):
            return compiled.aot_compile(((torch.ones(()),), {}))

    once = ahead_of_time()
    assert under_each_of(state, lambda: once(torch.ones(()))) == [1, 1, 1]
    assert under_each_of(state, lambda: ahead_of_time()(torch.ones(()))) == [1, 3, 1]


def gradient_under_five(state, forward):
    x = torch.ones((), requires_grad=True)
    loss = torch.compile(lambda x: forward(x * 1), backend="aot_eager")(x)
    with state[1](5.0):
        loss.backward()
    return x.grad


def test_a_compiled_backward_has_the_forward_passs_values_unless_it_is_left_uncompiled(state):
    get = state[0]

    class Scaling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * get()

    assert gradient_under_five(state, Scaling.apply) == 1
    assert gradient_under_five(state, torch.compiler.disable(Scaling.apply)) == 5


def test_a_hook_from_compiled_code_has_the_forward_passs_values_unless_it_is_left_uncompiled(state):
    get = state[0]

    def hooked(x):
        x.register_hook(lambda gradient: gradient * get())
        return x * 1

    assert gradient_under_five(state, hooked) == 1
    assert gradient_under_five(state, torch.compiler.disable(hooked)) == 5


def test_compiled_autograd_traces_a_hook_whole():
    x = torch.ones((), requires_grad=True)
    x.register_hook(lambda gradient: gradient * scale.get())
    loss, compiler = x * 1, torch.compile(backend="eager", fullgraph=True)
    with scale.scope(3.0), torch._dynamo.compiled_autograd._enable(compiler):
        loss.backward()
    assert x.grad == 3


def test_a_nested_region_is_traced_again_under_other_scopes():
    @torch.compiler.nested_compile_region
    def block(x):
        return x * options.factor

    def forward(x):
        before = block(x)
        with options.scope(factor=2):
            during = block(x)
        return before, during, block(x)

    compiled = torch.compile(forward, fullgraph=True, backend="aot_eager")
    assert [float(y) for y in compiled(torch.ones(1))] == [1, 2, 1]


class Nested(torch.autograd.Function):
    """Past 60 nested backward passes, the engine goes on with a thread of its own."""

    @staticmethod
    def forward(ctx, x, depth, innermost):
        ctx.depth, ctx.innermost = depth, innermost
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if ctx.depth:
            with torch.enable_grad():
                x = torch.ones((), requires_grad=True)
                y = (
                    Nested.apply(x, ctx.depth - 1, ctx.innermost)
                    if ctx.depth > 1
                    else ctx.innermost(x)
                )
            y.backward()
        return gradient, None, None


class Noting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, note):
        ctx.note = note
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.note(gradient)
        return gradient, None


@pytest.mark.parametrize(
    "where", ["backward", "tensor", "accumulated", "module", "propagated to a node"]
)
def test_the_backward_pass_sees_its_callers_variables_on_the_engines_thread(where):
    def note(*_):
        seen.append((threading.current_thread() is threading.main_thread(), scale.get()))

    def innermost(x):
        if where == "backward":
            return Noting.apply(x, note)
        module = torch.nn.Identity()
        register = {
            "tensor": x.register_hook,
            "accumulated": x.register_post_accumulate_grad_hook,
            "module": module.register_full_backward_hook,
        }
        if where in register:
            register[where](note)
            return module(x * 1)
        y = x * 1
        y.grad_fn.register_hook(hotscope.propagate(note))
        return y

    seen = []
    # The engine changes threads once in every 61 levels.
    for depth in range(60, 64):
        loss = Nested.apply(torch.ones((), requires_grad=True), depth, innermost)
        with scale.scope(3.0):
            loss.backward()
    assert set(seen) == {(True, 3), (False, 3)}
    assert on_new_thread(scale.get) == 1


@pytest.mark.parametrize("where", ["before install", "on a node"])
def test_a_hook_that_install_misses_has_the_scopes_that_propagate_captured(where):
    def note(*_):
        seen.add((threading.current_thread() is threading.main_thread(), scale.get()))

    def innermost(x):
        y = x * 1
        if where == "on a node":
            y.grad_fn.register_hook(hook)
        else:
            torch.Tensor.register_hook.__wrapped__(y, hook)
        return y

    seen = set()
    with scale.scope(2.0):
        hook = hotscope.propagate(note)
    for depth in range(60, 64):
        loss = Nested.apply(torch.ones((), requires_grad=True), depth, innermost)
        with scale.scope(3.0):
            loss.backward()
    assert seen == {(True, 2), (False, 2)}


def same(function):
    return function


def checkpointed(use_reentrant):
    return lambda f: lambda x: checkpoint(f, x, use_reentrant=use_reentrant), same


TRANSFORMS = [
    checkpointed(False),
    (lambda f: lambda x: torch.vmap(f)(x[None])[0], same),
    (same, same),
]


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.parametrize("mode", ["whole", "with breaks", "gradients"])
def test_a_random_program_gives_what_it_does_uncompiled(mode, seed):
    randomly, variables = random.Random(seed), (scale, offset)
    if mode == "gradients":
        functions = changes.random_program(
            randomly, variables, [checkpointed(False), checkpointed(True)]
        )
        for way in changes.WAYS:
            xs = [torch.ones((), requires_grad=True) for _ in functions]
            for function, x in zip(functions, xs, strict=True):
                way(scale, 3.0, lambda f=function, x=x: f(x * x)).backward()
            assert xs[0].grad == xs[1].grad
        return
    ways = [changes.by_scope] if mode == "whole" else changes.INNER_WAYS
    transforms = TRANSFORMS[randomly.randrange(2) :: 2]
    program, plain = changes.random_program(randomly, variables, transforms, ways, size=3)
    compiled = torch.compile(program, fullgraph=mode == "whole", backend="eager")
    # PyTorch 2.13 fails on any float that turns dynamic inside a checkpoint.
    settings = {"specialize_float": True, "recompile_limit": 32}

    def call(x):
        with torch._dynamo.config.patch(settings):
            return compiled(x)

    changes.assert_follows(randomly, variables, call, plain, torch.ones(()))


def test_the_truth_value_of_a_flag_is_traced_and_guarded():
    flag = hotscope.Flag("tests.torch.truth")

    def forward(x):
        with flag.scope(not flag):
            inside = x * 10 if flag else x
        return inside * 2 if flag else inside

    compiled = torch.compile(forward, fullgraph=True, backend="eager")
    assert [flag.scope(on)(compiled)(torch.ones(())) for on in (False, True, False)] == [10, 2, 10]
