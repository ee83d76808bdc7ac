"""Real libraries, as they are installed, with the ports in examples/ports switched in."""

import ast
import importlib.util
import io
import json
import tokenize
from pathlib import Path

import pytest
from support import run_installed_tests, run_python
from support.ports import PORTS, run_with


@pytest.mark.slow
def test_scikit_learns_own_tests_pass(tmp_path):
    assert "hotscope" in run_with(
        "scikit_learn", "import sklearn; print(sklearn.get_config.__self__.__class__.__mro__)"
    )
    modules = ["sklearn.tests.test_config", "sklearn.utils.tests.test_parallel"]
    assert len(run_installed_tests("ports.scikit_learn", modules, tmp_path)) == 25


@pytest.mark.slow
def test_scikit_learn_has_stocks_options_and_environment_variables():
    code = "import sklearn; sklearn.set_config(None, 7); print(sklearn.get_config())"
    env = {"SKLEARN_ASSUME_FINITE": "0", "SKLEARN_PAIRWISE_DIST_CHUNK_SIZE": "64"}
    assert run_with("scikit_learn", code, **env) == run_with(None, code, **env)


def test_scikit_learns_options_reach_a_process_while_another_library_has_bound_a_lock():
    code = """
        import pickle, threading, hotscope, joblib, pytest, sklearn

        def memory():
            import ports.scikit_learn as port
            return port.options.working_memory

        with hotscope.Var("other.lock").scope(threading.Lock()):
            sklearn.set_config(working_memory=7)
            with pytest.raises(TypeError, match="cannot pickle.*lock"):
                pickle.dumps(hotscope.snapshot())
            task = hotscope.propagate(memory, only=[ports.scikit_learn.options])
            print(joblib.Parallel(2)(joblib.delayed(task)() for _ in range(2)))
    """
    assert run_with("scikit_learn", code) == "[7, 7]\n"


def test_sympys_own_tests_pass(tmp_path):
    modules = [f"sympy.core.tests.test_{name}" for name in ("parameters", "cache")]
    assert len(run_installed_tests("ports.sympy", modules, tmp_path)) == 9


def test_sympy_adds_rightly_while_another_thread_does_not_evaluate():
    code = """
        import threading
        from sympy import Add, evaluate
        from sympy.abc import x

        inside, done = threading.Event(), threading.Event()

        def unevaluated():
            with evaluate(False):
                x + x
                inside.set()
                done.wait(60)

        (thread := threading.Thread(target=unevaluated)).start()
        inside.wait(60)
        print(x + x)
        done.set()
    """
    assert (run_with("sympy", code), run_with(None, code)) == ("2*x\n", "x + x\n")


def test_sympy_clears_no_cache_when_a_flag_changes():
    code = """
        from sympy import Add, evaluate, exp
        from sympy.abc import x
        from sympy.core.parameters import _exp_is_pow, distribute, global_parameters

        x + x
        size = Add.__new__.cache_info().currsize
        with evaluate(False), distribute(False), _exp_is_pow(True):
            pass
        global_parameters.evaluate = False
        global_parameters.evaluate = True
        print(Add.__new__.cache_info().currsize == size)
        for flag in (True, False, True):
            with distribute(flag), _exp_is_pow(flag):
                print(2 * (x + 1), type(exp(x)).__name__)
    """
    results = "2*x + 2 Pow\n2*(x + 1) exp\n2*x + 2 Pow\n"
    assert (run_with("sympy", code), run_with(None, code)) == (
        f"True\n{results}",
        f"False\n{results}",
    )


KERAS = """
    import json, threading
    import keras, numpy as np
    from keras.src.backend.common import global_state

    def session(policy):
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(policy)
        layers = [keras.layers.Dense(4), keras.layers.BatchNormalization()]
        layers.append(keras.layers.Dropout(0.1))
        model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1)])
        model.compile("adam", "mse")
        x = np.arange(48, dtype="float32").reshape(16, 3) / 48
        losses = model.fit(x, x.sum(1), epochs=2, batch_size=8, verbose=0).history["loss"]
        model.save("model.keras")
        loaded = keras.saving.load_model("model.keras")
        paths = [weight.path for weight in model.weights + loaded.weights]
        return losses, paths, loaded.predict(x[:2], verbose=0).astype("float32").tolist()

    def policy_of_a_thread_that_outlives_a_session():
        keras.config.set_dtype_policy("float16")
        clearing = threading.Thread(target=keras.backend.clear_session)
        clearing.start(), clearing.join()
        return keras.config.dtype_policy().name

    results = [session("float32"), session("mixed_bfloat16")]
    results.append(policy_of_a_thread_that_outlives_a_session())
    results.append(session("float32"))
    print(json.dumps([global_state.get_global_attribute.__module__, results]))
"""


@pytest.mark.parametrize(
    "back_end", ["jax", pytest.param("tensorflow", marks=pytest.mark.thorough)]
)
@pytest.mark.slow
def test_a_keras_model_builds_fits_saves_and_survives_a_new_session(back_end, tmp_path):
    env = {"KERAS_BACKEND": back_end, "KERAS_HOME": str(tmp_path)}
    (home, ported), (_, stock) = (
        json.loads(run_with(port, KERAS, tmp_path, **env)) for port in ("keras", None)
    )
    assert (home, ported) == ("ports.keras", stock)
    first, second, policy, third = ported
    assert (third, policy) == (first, "float32") and second[1] != first[1]


def lines_of_code(path, names=None):
    """Count the lines, less docstrings and comments, of a file or of its definitions of `names`."""
    source = Path(path).read_text("utf-8")
    tree = ast.parse(source)
    nodes = [tree] if names is None else []
    for node in ast.walk(tree):
        target = node.targets[0] if isinstance(node, ast.Assign) else node
        if names and getattr(target, "name", getattr(target, "id", None)) in names:
            nodes.append(node)
    wanted = {
        line
        for node in nodes
        for line in range(getattr(node, "lineno", 1), getattr(node, "end_lineno", 10**4) + 1)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            wanted -= set(range(node.lineno, node.end_lineno + 1))
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    code = (t for t in tokens if t.string.strip() and t.type != tokenize.COMMENT)
    return len(wanted & {token.start[0] for token in code})


ENTERING = {"__enter__", "__exit__"}
REPLACED = {
    "scikit_learn": ("sklearn", {"_config.py": None}),
    "sympy": ("sympy", {"core/parameters.py": None, "core/cache.py": {"__cacheit"}}),
    "keras": (
        "keras",
        {
            "src/backend/common/global_state.py": None,
            **{
                f"src/backend/common/{kind}_scope.py": {
                    *ENTERING,
                    f"get_{kind}_scope",
                    f"in_{kind}_scope",
                }
                for kind in ("stateless", "autocast", "symbolic")
            },
        },
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("port", REPLACED)
def test_a_port_is_shorter_than_what_it_replaces_and_has_no_thread_local(port):
    package, files = REPLACED[port]
    home = Path(importlib.util.find_spec(package).origin).parent
    ours = PORTS / f"{port}.py"
    assert lines_of_code(ours) < sum(lines_of_code(home / f, names) for f, names in files.items())
    assert "threading" not in ours.read_text("utf-8")


def test_a_port_refuses_to_come_after_its_library():
    result = run_python(
        "import sympy, ports.sympy", env={"PYTHONPATH": str(PORTS.parent)}, check=False
    )
    assert "import the port before sympy" in result.stderr
