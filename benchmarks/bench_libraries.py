"""Real libraries on hotscope, each in a process of its own beside the stock one."""

from harness import OtherProcess, Target, is_installed

SYMPY = """
from sympy import *
from sympy.abc import x, y, z
from sympy.core.cache import clear_cache
"""
EXPAND = "expand((x + y + z + 1) ** 10)"
SIMPLIFY = "simplify((x**3 + x**2 - x - 1) / (x**2 + 2*x + 1) + sin(y)**2 + cos(y)**2)"

SCIKIT_LEARN = """
import numpy
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
x = numpy.random.default_rng(0).random((100, 5))
model = make_pipeline(StandardScaler(), Ridge()).fit(x, x[:, 0])
"""

MATPLOTLIB = r"""
import io
from matplotlib.figure import Figure

def draw():
    axes = Figure(layout="constrained").add_subplot(title=r"$\alpha^2$", xlabel="time")
    axes.plot(range(100), label="loss"), axes.legend(), axes.set_yscale("log")
    axes.figure.savefig(io.BytesIO(), format="raw")

draw()
"""

KERAS = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import keras
model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(5))])
weight, x = model.weights[0], keras.ops.ones((2, 4))
"""

TINYGRAD = """
from tinygrad import Context, Tensor, nn
Tensor.manual_seed(0)
layers = [nn.Linear(784, 128), Tensor.relu, nn.Linear(128, 10)]
optimizer = nn.optim.SGD(nn.state.get_parameters(layers), 0.01)
x, y = Tensor.rand(32, 784).realize(), Tensor.randint(32, high=10).realize()

@Context(TRAINING=1)
def step():
    optimizer.zero_grad()
    loss = x.sequential(layers).sparse_categorical_crossentropy(y).backward()
    optimizer.step()
    return loss.item()

for _ in range(4):
    step()
"""


def comparing(module, setup, label):
    """Return what makes a target from work that is done with `module` imported, and without."""
    ours, stock = OtherProcess(f"import {module}{setup}"), OtherProcess(setup)

    def target(name, statement, prepare="", count=1, **goal):
        subject = ours.measurement(f"{label}: {name}", statement, prepare, count)
        return Target(subject, stock.measurement("stock", statement, prepare, count), **goal)

    return target


def tinygrad_targets():
    on_the_cpu = "import os; os.environ.update(DEV='CPU', PARALLEL='0', CACHELEVEL='0')"
    ported, by_hand, stock = (
        OtherProcess(f"{on_the_cpu}\n{first}{TINYGRAD}")
        for first in ("import ports.tinygrad", "import tinygrad_by_hand", "")
    )
    step = ported.measurement("tinygrad's port: a training step with no JIT", "step()")
    control = by_hand.measurement("tinygrad with an `lru_cache` keyed by hand", "step()")
    stock_step = stock.measurement("stock", "step()")
    yield Target(
        step, stock_step, at_most=0.8, headline="tinygrad's training step, without its JIT"
    )
    yield Target(control, stock_step)
    yield Target(step, control, at_most=1.1)
    # A new shape each time. With no cache on disk, neither side gains from the other's work.
    cold = "x[:, :width].softmax().realize()", "width = globals().get('width', 16) + 1"
    yield Target(
        ported.measurement("tinygrad's port: compiling new kernels", *cold),
        stock.measurement("stock", *cold),
        at_most=1.1,
        max_rounds=15,
    )


def targets():
    """A target of 1.1x says only that the port must not cost much. No gain is expected there."""
    if is_installed("sympy"):
        swapped = comparing("sympy_on_trace_cache", SYMPY, "SymPy with `trace_cache` alone")
        ported = comparing("ports.sympy", SYMPY, "SymPy's port")
        for target in (swapped, ported):
            yield target("cold `expand`", EXPAND, "clear_cache()", at_most=1.1)
            yield target("cold `simplify`", SIMPLIFY, "clear_cache()", at_most=1.1)
        toggle = f"with evaluate(False): x + x\n{SIMPLIFY}"
        yield ported("toggle `evaluate`, then `simplify`", toggle, SIMPLIFY, at_most=0.75)
        warm = "(x + y) * (x - z) + x**2 / 3 - sin(y) * 2"
        yield ported("warm arithmetic", warm, warm, count=100, at_most=0.85)
    if is_installed("matplotlib"):
        ported = comparing("ports.matplotlib", MATPLOTLIB, "matplotlib's port")
        yield ported("drawing a figure", "draw()", at_most=1.05, max_rounds=31)
    if is_installed("sklearn"):
        ported = comparing("ports.scikit_learn", SCIKIT_LEARN, "scikit-learn's port")
        yield ported("a small pipeline's `predict`", "model.predict(x)", count=20, at_most=1.1)
    if is_installed("keras") and is_installed("jax"):
        ported = comparing("ports.keras", KERAS, "Keras's port")
        yield ported("`Variable.value`", "weight.value", count=5000, faster=5)
        yield ported("an eager call of five layers", "model(x)", count=10, at_most=1.1)
    if is_installed("tinygrad"):
        yield from tinygrad_targets()
