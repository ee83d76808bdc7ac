"""Reads under torch.compile and torch.export.

`install()` cannot be undone, so the tests that need it absent run this file in a new process.
"""

import contextlib
import os
import sys

import pytest
import torch
from support import on_new_thread, run, run_example, run_python

import hotscope
import hotscope.integrations.torch
from hotscope import in_save_context, tracing

INSTALLED = "WITHOUT_INSTALL" not in os.environ
early = hotscope.Flag("tests.torch.early")
if INSTALLED:
    hotscope.integrations.torch.install()
    hotscope.integrations.torch.install()

flag = hotscope.Flag("tests.torch.flag")
var = hotscope.Var("tests.torch.var", "off")
bare = hotscope.Var("tests.torch.bare")
number = hotscope.Var("tests.torch.number", 0)
stack = hotscope.Stack("tests.torch.stack")


class Options(hotscope.Config, name="tests.torch.options"):
    mode: str = "off"


options = Options()


@contextlib.contextmanager
def setting(variable, value):
    variable.set(value)
    try:
        yield
    finally:
        variable.reset()


stored_get, stored_early, stored_top = flag.get, early.get, stack.top
keys = hotscope.KeyBuilder(flag)
cached = hotscope.trace_cache(lambda: flag.get())

needs_install = pytest.mark.skipif(not INSTALLED, reason="needs install()")


def or_false(read, error):
    try:
        return read()
    except error:
        return False


def save():
    return hotscope.save_context(hotscope.SaveOptions(save_debug_info=True))


# Each reader is false outside its scope, and true inside.
READERS = {
    "in_save_context": (lambda: in_save_context(), save),
    "qualified": (lambda: hotscope.in_save_context(), save),
    "get_save_options": (
        lambda: or_false(lambda: hotscope.get_save_options().save_debug_info, ValueError),
        save,
    ),
    "is_saving_non_distributed": (lambda: hotscope.is_saving_non_distributed(), save),
    "in_load_context": (lambda: hotscope.in_load_context(), lambda: hotscope.load_context(1)),
    "get_load_options": (
        lambda: hotscope.get_load_options() == 1,
        lambda: hotscope.load_context(1),
    ),
    "preemption": (lambda: hotscope.in_preemption_save_context(), hotscope.preemption_save_context),
    "async metrics": (lambda: hotscope.in_async_metrics_context(), hotscope.async_metrics_context),
    "flag.get": (lambda: flag.get(), flag.scope),
    "stored get": (lambda: stored_get(), flag.scope),
    "stored before install": (lambda: stored_early(), early.scope),
    "flag.value": (lambda: flag.value, flag.scope),
    "var.get": (lambda: var.get() == "on", lambda: var.scope("on")),
    "var.value": (lambda: var.value == "on", lambda: var.scope("on")),
    "a set": (lambda: flag.get(), lambda: setting(flag, True)),
    "an option": (lambda: options.mode == "on", lambda: options.scope(mode="on")),
    "a set option": (
        lambda: options.mode == "on",
        lambda: setting(options.variables["mode"], "on"),
    ),
    "as_dict": (lambda: options.as_dict()["mode"] == "on", lambda: options.scope(mode="on")),
    "number": (lambda: number.get() > 0, lambda: number.scope(3)),
    "fallback": (lambda: bare.get(False), lambda: bare.scope(True)),
    "LookupError": (lambda: or_false(bare.get, LookupError), lambda: bare.scope(True)),
    "stack.get": (lambda: len(stack.get()) == 1, lambda: stack.push("on")),
    "stack.value": (lambda: "on" in stack.value, lambda: stack.push("on")),
    "stack.top": (
        lambda: or_false(lambda: stack.top() == "on", LookupError),
        lambda: stack.push("on"),
    ),
    "stored top": (lambda: stored_top(None) == "on", lambda: stack.push("on")),
    "device_stack": (lambda: tracing.device_stack() == ("a",), lambda: tracing.device("a")),
    "execution_context": (
        lambda: tracing.execution_context().in_cross_replica_context,
        lambda: tracing.strategy_scope("s"),
    ),
}


def inside_own_scope():
    with var.scope("on" if flag.get() else "off"):
        return var.get() == "on"


def after_own_default():
    var.set_default("on" if flag.get() else "off")
    is_on = var.value == "on"
    var.set_default("off")
    return is_on


def after_own_set():
    var.set("on" if flag.get() else "off")
    is_on = var.value == "on"
    var.reset()
    return is_on


def after_own_assignment():
    options.mode = "on" if flag.get() else "off"
    is_on = options.mode == "on"
    del options.mode
    return is_on


UNTRACEABLE = {
    "set": (after_own_set, flag.scope),
    "assignment": (after_own_assignment, flag.scope),
    "set_default": (after_own_default, flag.scope),
    "own scope": (inside_own_scope, flag.scope),
    "decorator": (var.scope("on")(lambda: flag.get() and var.get() == "on"), flag.scope),
    "key": (lambda: keys.key().items()[0][1], flag.scope),
    "trace_cache": (lambda: cached(), flag.scope),
    "snapshot": (lambda: hotscope.snapshot().run(flag.get), flag.scope),
}


class Model(torch.nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def forward(self, x):
        return x + 1 if self.read() else x - 1


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_follows(compiled, scope):
    def call():
        return compiled(torch.zeros(1)).item()

    for _ in range(2):
        assert call() == call() == -1
        with scope():
            assert (call(), on_new_thread(call), call()) == (1, -1, 1)
            assert on_new_thread(hotscope.propagate(call)) == 1


@needs_install
@pytest.mark.parametrize("name", READERS)
def test_a_reader_compiles_whole_and_follows_values_and_threads(name):
    read, scope = READERS[name]
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    assert_follows(torch.compile(Model(read), fullgraph=True, backend=backend), scope)
    assert len(graphs) == 2


@needs_install
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("name", READERS)
def test_a_reader_exports_the_value_in_force(name, strict):
    read, scope = READERS[name]
    x = torch.zeros(1)
    for context, expected in [(contextlib.nullcontext, -1), (scope, 1)]:
        with context():
            program = torch.export.export(Model(read), (x,), strict=strict)
        assert program.module()(x).item() == expected


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("name", UNTRACEABLE if INSTALLED else READERS | UNTRACEABLE)
def test_what_cannot_be_traced_is_never_stale(name, fullgraph):
    read, scope = (READERS | UNTRACEABLE)[name]
    refusal = torch._dynamo.exc.Unsupported if fullgraph else ()
    with contextlib.suppress(refusal):
        assert_follows(torch.compile(Model(read), fullgraph=fullgraph, backend="eager"), scope)
    assert var.get() == "off"


@pytest.mark.parametrize("held", ["attribute", "stored", "closure"])
def test_a_compiled_module_follows_a_default_wherever_it_holds_the_variable(held):
    class Holder(torch.nn.Module):
        def __init__(self, number):
            super().__init__()
            self.number, self.stored, self.closure = number, number.get, lambda: number.value

        def forward(self, x):
            return x + (self.number.get if held == "attribute" else getattr(self, held))()

    compiled = torch.compile(Holder(number), fullgraph=INSTALLED, backend="eager")
    for value in (1, 1, 2, 3, 2.5, 1.5, torch.ones(1) * 4, torch.ones(1) * 5, 0):
        number.set_default(value)
        assert compiled(torch.zeros(1)).item() == value


@needs_install
@pytest.mark.thorough
def test_nothing_is_stale_without_install():
    result = run(sys.executable, "-m", "pytest", "-q", __file__, env={"WITHOUT_INSTALL": "1"})
    assert f"{2 * len(READERS | UNTRACEABLE) + 4} passed" in result.stdout


@needs_install
@pytest.mark.slow
def test_the_example():
    assert run_example("torch_compile.py").splitlines() == [
        "stock: does not compile as one graph",
        "hotscope: training 2.0, exporting 1.0",
    ]


def test_without_install_a_tracked_getter_compiles_whole_and_a_flags_truth_is_not_stale():
    code = """
        import torch, hotscope

        class Params(dict):
            @hotscope.tracked
            def __getitem__(self, key):
                return dict.__getitem__(self, key)

        params, flag, x = Params(a=1), hotscope.Flag("flag"), torch.ones(())
        get = hotscope.tracked(lambda key, default=0: params[key])
        scaled = torch.compile(lambda x: x * get("a"), fullgraph=True, backend="eager")
        branch = torch.compile(lambda x: x * 2 if flag else x + 0, backend="eager")
        for value in (1, 2, 1):
            params["a"] = value
            with flag.scope(value == 2):
                print(int(scaled(x)), int(branch(x)))
    """
    assert run_python(code).stdout.split() == [*"112211"]
