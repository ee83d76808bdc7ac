"""tinygrad, as it is installed, with its port switched in. It compiles with clang."""

import importlib.metadata
import json
import re
import tarfile
import textwrap

import pytest
from support import ROOT, run_installed_tests
from support.ports import run_with

# Stands in for clang, and notes which process called it. While the file `meet` exists, it waits
# until two processes have called, and fails if no second one does.
COMPILER = """#!/bin/sh
echo $PPID >> callers
tries=0
while [ -e meet ] && [ $(sort -u callers | wc -l) -lt 2 ]; do
    [ $((tries += 1)) -lt 600 ] || exit 1
    sleep 0.1
done
exec clang "$@"
"""

PRELUDE = """
import json, os, pathlib, threading
from tinygrad import Context, Device, Tensor, TinyJit, helpers, nn
from tinygrad.engine import realize

def callers():
    '''Return the process of each compilation since the last call.'''
    log = pathlib.Path("callers")
    found = log.read_text().split() if log.exists() else []
    log.write_text("")
    return [int(process) for process in found]

def two_kernels():
    x = Tensor([[1.0, 2, 3, 4], [5, 6, 7, 8]])
    return ((x * x + x.sin()).contiguous() + 1).sum(1)

def sources(tensor):
    calls = realize.compile_linear(tensor.schedule_linear()).src
    return [call.src[0].src[2].arg for call in calls if call.src[0].op.name == "PROGRAM"]

def report(*results):
    print(json.dumps(results))

Tensor([1.0]).to("CPU").tolist()  # The device compiles code of its own when it is first used.
callers()
"""

both_ways = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture
def run(tmp_path):
    """Return what runs code, and returns its output and what it gave to `report`."""
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)

    def run(code, port="tinygrad", workers=0, **env):
        env |= {"DEV": "CPU", "CC": str(compiler), "CACHELEVEL": "0", "PARALLEL": str(workers)}
        output = run_with(port, PRELUDE + textwrap.dedent(code), tmp_path, **env)
        return output, *json.loads(output.splitlines()[-1])

    return run


TRAINING = """
    weight = Tensor([[0.1, 0.2], [0.3, 0.4]]).to("CPU").realize()
    optimizer = nn.optim.SGD([weight], 0.01)
    x = Tensor([[1.0, 2], [3, 4]]).realize()

    @Context(TRAINING=1)
    def step():
        optimizer.zero_grad()
        loss = (x @ weight - 1).square().mean().backward()
        return loss.realize(*optimizer.schedule_step())

    losses = [step().item() for _ in range(3)]
    with Context(NOOPT=1):
        losses += [step().item() for _ in range(2)]
    jitted = TinyJit(step)
    losses += [jitted().item() for _ in range(3)]
    report(losses, weight.tolist(), len(callers()))
"""


def test_training_gives_stocks_results_with_as_many_compilations(run):
    _, losses, *rest = run(TRAINING)
    assert run(TRAINING, port=None)[1:] == (losses, *rest)
    assert losses == sorted(set(losses), reverse=True)


def test_a_warm_call_is_served_by_the_upper_cache(run):
    code = """
        from ports.tinygrad import cached_program, with_program

        two_kernels().realize(), two_kernels().realize()
        lower, upper = cached_program.cache_info(), with_program.cache_info()
        two_kernels().realize()
        report(cached_program.cache_info() == lower, with_program.cache_info().hits - upper.hits)
    """
    assert run(code)[1:] == (True, 2)


CHANGING = """
    def under(**settings):
        with Context(**settings):
            return sources(two_kernels()), sources(two_kernels()), len(callers())

    report(under(), under({}), under())
"""


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.thorough)])
def test_a_setting_that_changes_the_code_compiles_what_stock_does(run, workers):
    code = CHANGING.format("NOOPT=1")
    _, before, changed, after = run(code, workers=workers)
    assert changed[0] == changed[1] != before[0] and changed[2] == 2
    assert after == [*before[:2], 0]
    assert run(code, port=None)[1:] == (before, changed, after)


@pytest.mark.parametrize("workers", [pytest.param(0, marks=pytest.mark.thorough), 2])
def test_a_setting_that_stocks_key_lacks_compiles_anew(run, workers):
    code = CHANGING.format("TUPLE_ORDER=0")
    _, before, changed, _ = run(code, workers=workers)
    _, fresh = run("helpers.TUPLE_ORDER.value = 0; report(sources(two_kernels()))", port=None)
    assert changed[0] == changed[1] == fresh != before[0]


def test_stock_is_stale_under_that_setting_and_compiles_for_one_that_the_cpu_ignores(run):
    code = CHANGING.format("TUPLE_ORDER=0), under(ALLOW_TF32=1")
    _, before, stale, ignored, _ = run(code, port=None)
    assert (stale, ignored) == ([*before[:2], 0], before)


@both_ways
def test_debug_and_settings_that_were_not_read_compile_nothing(run, workers):
    code = """
        results = [two_kernels().tolist()]
        first = len(callers())
        changes = [{"DEBUG": level} for level in (1, 2, 4)]
        for change in [*changes, {"PROFILE": 1, "SPEC": 0}, {"ALLOW_TF32": 1, "TRAINING": 1}]:
            with Context(**change):
                results.append(two_kernels().tolist())
        helpers.DEBUG.value = 1
        results.append(two_kernels().tolist())
        report(first, callers(), results)
    """
    _, first, later, results = run(code, workers=workers)
    assert (first, later, results) == (2, [], [results[0]] * 7)


def test_debug_prints_what_stock_does(run):
    code = """
        for level in (4, 4, 2, 0):
            print("level", level)
            with Context(DEBUG=level, NO_COLOR=1):
                two_kernels().realize()
        report()
    """

    def without_numbers(port):
        return re.sub(r" *[\d.]+[um]?s? *", "#", re.sub(r"\w{8} \|", "", run(code, port)[0]))

    ported = without_numbers("tinygrad")
    assert ported == without_numbers(None)
    parts = ported.split("level")[1:]
    assert [part.count("void ") for part in parts] == [2, 0, 0, 0]
    assert [part.count("*** CPU") for part in parts] == [3, 3, 3, 0]


def test_two_workers_compile_at_once_and_print_under_the_callers_debug(run):
    code = """
        helpers.ContextVar("UNKNOWN_TO_THE_WORKERS", 1)
        pathlib.Path("meet").touch()
        with Context(DEBUG=4):
            linear = realize.compile_linear(two_kernels().schedule_linear())
        report(callers(), os.getpid())
    """
    output, processes, parent = run(code, workers=2, PYTHONUNBUFFERED="1")
    assert len(processes) == len(set(processes) - {parent}) == 2
    assert output.count("void ") == 2


def test_a_thread_gets_its_own_code_while_another_is_in_a_context(run):
    code = """
        def on_a_thread():
            found = []
            thread = threading.Thread(target=lambda: found.append(sources(two_kernels())))
            thread.start(), thread.join()
            return found[0]

        usual = on_a_thread()
        with Context(NOOPT=1):
            plain, beside = sources(two_kernels()), on_a_thread()
        helpers.NOOPT.value = 1
        report(usual, plain, on_a_thread(), beside)
    """
    _, usual, plain, assigned, beside = run(code)
    assert beside == usual != plain == assigned
    assert run(code, port=None)[1:] == (usual, plain, assigned, plain)


def test_settings_behave_as_stocks_do(run):
    code = """
        seen = []
        mine = helpers.ContextVar("MINE", 3)
        with Context(MINE=4, DEV="PYTHON"):
            mine.value += 1
            helpers.BEAM.value = 2
            seen += [mine.value, Device.DEFAULT, repr(helpers.DEV)]
        seen += [mine.value, Device.DEFAULT, helpers.BEAM.value]
        helpers.DEV.value = "NULL"
        Context(MINE=7).__enter__()
        for mistake in (lambda: helpers.ContextVar("MINE", 0), Context(NO_SUCH=1).__enter__):
            try:
                mistake()
            except Exception as error:
                seen.append(repr(error))
        report(seen, Device.DEFAULT, mine.value)
    """
    ported = run(code)
    assert ported == run(code, port=None)
    assert (ported[1][:6], ported[2:]) == ([5, "PYTHON", "PYTHON", 3, "CPU", 2], ("NULL", 7))


@pytest.mark.thorough
@both_ways
def test_each_setting_in_stocks_key_gives_stocks_code(run, workers):
    code = """
        def model():
            x = Tensor.empty(16, 16, device="CPU")
            whole = (Tensor.arange(16, dtype="int64") // 3).contiguous()
            return ((x @ x).contiguous().exp() + whole).sum(1) * 0.5

        found = [sources(model())]
        for name, value in dict(
            NOOPT=1, EMULATED_DTYPES="long", NOLOCALS=1, TC=0, IMAGE=1, DISABLE_FAST_IDIV=0,
            TRANSCENDENTAL=2, ALLOW_TF32=1, DEFAULT_FLOAT="float64", DEFAULT_INT="int64",
            NUM_CPU_THREADS=7, TC_SELECT=0, TC_OPT=2,
        ).items():
            with Context(**{name: value}):
                found.append(sources(model()))
        report(found)
    """
    _, found = run(code, workers=workers)
    assert found == run(code, port=None)[1]
    assert len(set(map(tuple, found))) >= 4


@pytest.mark.thorough
def test_settings_that_only_a_gpu_reads_give_stocks_code_for_an_emulated_one(run):
    code = """
        found = []
        for settings in ({}, {"ALLOW_TF32": 1}, {"ALLOW_TF32": 1, "TC": 0}):
            with Context(DEV="PYTHON::sm_80", **settings):
                x = Tensor.empty(32, 32)
                calls = realize.compile_linear((x @ x).contiguous().sum(1).schedule_linear()).src
                found.append([call.src[0].src[1].key.hex() for call in calls])
        report(found)
    """
    _, found = run(code, workers=2)
    assert found == run(code, port=None)[1]
    assert found[0] != found[1] != found[2]


@pytest.mark.thorough
@both_ways
def test_a_beam_search_runs_once_for_a_kernel(run, workers):
    code = """
        from tinygrad.codegen.opt import search

        searches, stock = [], search.beam_search
        search.beam_search = lambda *args, **kw: searches.append(1) or stock(*args, **kw)
        with Context(BEAM=1):
            results = [(Tensor([1.0, 2, 3, 4]) + 1).tolist() for _ in range(3)]
        report(results, len(searches))
    """
    assert run(code, workers=workers)[1:] == ([[2, 3, 4, 5]] * 3, 1)


@pytest.mark.thorough
def test_tinygrads_own_tests_pass_as_on_stock(tmp_path, monkeypatch):
    name = f"tinygrad-{importlib.metadata.version('tinygrad')}"
    sdist = ROOT / "build" / "sdists" / f"{name}.tar.gz"
    if not sdist.exists():
        pytest.skip("`make test-tinygrad` fetches the sdist that has them")
    with tarfile.open(sdist) as archive:
        tests = archive.extractfile(f"{name}/test/test_tiny.py").read()
    (tmp_path / "test_tiny.py").write_bytes(tests)
    for key, value in {"DEV": "CPU", "CACHELEVEL": "0", "PARALLEL": "2"}.items():
        monkeypatch.setenv(key, value)
    stock = run_installed_tests("ports", ["test_tiny"], tmp_path)
    assert run_installed_tests("ports.tinygrad", ["test_tiny"], tmp_path) == stock
    assert len(stock) >= 19
