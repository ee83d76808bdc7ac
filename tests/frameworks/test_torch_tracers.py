"""A `trace_cache` whose function is called under PyTorch's traces."""

from typing import Literal

import pytest
import torch
from support import unique_name
from support.torch_model import Model
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import hotscope
import hotscope.integrations.torch
from hotscope import trace_cache

scale = hotscope.Var("tests.tracers.scale", 2.0)


def under_fake_mode(function):
    with FakeTensorMode():
        return function(torch.ones(3))


TRACES = {
    "export": lambda f: torch.export.export(Model(f), (torch.ones(3),), strict=False),
    "fake mode": under_fake_mode,
    "make_fx": lambda f: make_fx(f, tracing_mode="symbolic")(torch.ones(3)),
    "functionalize": lambda f: torch.func.functionalize(f)(torch.ones(3)),
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum())(torch.ones(3)),
    "aot_eager": lambda f: torch.compile(torch.compiler.allow_in_graph(f), backend="aot_eager")(
        torch.ones(3)
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_table_that_is_first_made_under_a_trace_is_real_in_eager_code(name):
    table = trace_cache(lambda n: {"table": torch.arange(n) * 2.0})

    def forward(x):
        return x * table(3)["table"]

    TRACES[name](forward)
    if name != "aot_eager":  # which has run too, and `allow_in_graph` refuses any real tensor
        TRACES[name](lambda x: forward(x))
    real = table(3)["table"]
    assert type(real) is torch.Tensor and real.data_ptr() and real is table(3)["table"]
    assert forward(torch.ones(3)).tolist() == [0, 2, 4]


def test_a_proxy_of_symbolic_tracing_is_not_cached():
    class Doubling(torch.nn.Linear):
        @trace_cache
        def doubled(self):
            return self.bias * 2

        def forward(self, x):
            return x + self.doubled()

    model = Doubling(1, 1)
    torch.fx.symbolic_trace(model)
    assert model(0).tolist() == (model.bias * 2).tolist()


def test_real_tensors_graphs_and_compiled_functions_are_cached_under_a_trace():
    x = torch.ones(3)
    compiled = [torch.compile(f, backend="eager") for f in (torch.sin, torch.nn.Linear(3, 1))]
    made = x, TRACES["export"](torch.sin), TRACES["make_fx"](lambda x: x + 1), compiled
    compiled[0](x), compiled[1](x)
    cached = trace_cache(lambda: made)
    under_fake_mode(lambda _: cached())
    assert cached.cache_info().currsize == 1


@trace_cache
def table(n):
    return torch.arange(n) * scale.get()


class Layer(torch.nn.Module):
    @trace_cache
    def table(self, n):
        return torch.arange(n) * scale.get()

    def forward(self, x):
        return x * self.table(3)


def with_a_scope(x):
    with scale.scope(scale.get() * 2):
        inside = table(n=3)
    return x * (inside - table(3))


@pytest.mark.parametrize("function", [lambda x: x * table(3), Layer(), with_a_scope])
def test_compiled_code_traces_through_a_cache_and_guards_its_reads(function):
    hotscope.integrations.torch.install()
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for value in (2.0, 3.0, 2.0):
        with scale.scope(value):
            assert compiled(torch.ones(3)).tolist() == [0, value, 2 * value]


def train(options, compiler):
    """Return the losses and the weights, with an option changed on the way and changed back."""

    @trace_cache
    def frequencies(size):
        return float(options.base) ** -torch.linspace(0, 1, size)

    torch.manual_seed(0)
    first, second, x = torch.nn.Linear(1, 4), torch.nn.Linear(4, 1), torch.randn(16, 1)
    weights = [*first.parameters(), *second.parameters()]
    optimizer, losses = torch.optim.SGD(weights, lr=0.1), []

    def embed(x):
        return torch.sin(first(x) * frequencies(4))

    @compiler
    def loss_of(x):
        features = torch.utils.checkpoint.checkpoint(embed, x, use_reentrant=False)
        return ((second(features) - x) ** 2).mean()

    for base in (2, 2, 100, 100, 2):
        with options.scope(base=base):
            loss = loss_of(x)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        losses.append(loss)
    return torch.cat([tensor.detach().flatten() for tensor in (*losses, *weights)])


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.thorough)]
)
def test_a_model_trains_compiled_to_the_numbers_that_it_reaches_eagerly(backend):
    class Options(hotscope.Config, name=unique_name("model")):
        base: Literal[2, 100] = 2

    hotscope.integrations.torch.install()
    torch.compiler.reset()
    compiled = train(Options(), torch.compile(fullgraph=True, backend=backend))
    eager = train(Options(), lambda function: function)
    torch.testing.assert_close(compiled, eager)
    assert not torch.isclose(eager[1], eager[2], rtol=0.01)
