"""What a library pays that has moved its options and caches to hotscope."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

from bench_core import pure
from bench_misses import MISSES
from bench_options import config_of, in_a_boundary
from harness import Case, Measurement, Target, timed

import hotscope

OPTIONS = [f"option{i}" for i in range(20)]
ON_HOTSCOPE = f"""
import hotscope

class Options(hotscope.Config, name="library"):
    {"; ".join(f"{name}: int = 0" for name in OPTIONS)}

options = Options()

@hotscope.trace_cache
def work(x):
    return x + options.option0

work(1)
"""
BY_HAND = f"""
import contextlib, functools, threading

class Options(threading.local):
    {"; ".join(f"{name} = 0" for name in OPTIONS)}

    @contextlib.contextmanager
    def scope(self, **values):
        old = {{name: getattr(self, name) for name in values}}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(old)

options = Options()

@functools.lru_cache
def work(x, option0):
    return x + option0

work(1, options.option0)
"""
STANDARD = "import __future__, collections, functools, gc, reprlib, types"
folder = tempfile.TemporaryDirectory()


def importing(name, module, source=None, before=""):
    if source:
        Path(folder.name, f"{module}.py").write_text(source)
    code = f"import os, time\n{before}\nt = time.perf_counter_ns()\nimport {module}\n"
    code += "print(time.perf_counter_ns() - t)"
    path = os.pathsep.join([str(Path(hotscope.__file__).parents[1]), folder.name])
    env = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-S", "-c", code]
    return Measurement(name, lambda: int(subprocess.check_output(command, env=env)))


def import_targets():
    ours = importing("importing a library with 20 options and a cache", "ported", ON_HOTSCOPE)
    yield Target(ours, importing("the same, by hand", "by_hand", BY_HAND), at_most=2, max_rounds=21)
    ours = importing("the same, with the standard modules loaded", "ported", before=STANDARD)
    peer = importing("`import hotscope`", "hotscope", before=STANDARD)
    yield Target(ours, peer, at_most=2, max_rounds=21)


class Slots:
    __slots__ = ("x",)


def access_targets():
    names = {
        "flag": hotscope.Flag("bench.truth"),
        "options": config_of(12),
        "slots": Slots(),
        "local": threading.local(),
    }
    names["slots"].x = False

    def case(statement, name=None, **options):
        return Case(name or f"`{statement.removesuffix(' pass')}`", statement, names, **options)

    yield Target(case("if flag: pass"), case("if slots.x: pass"))
    yield Target(case("options.x"), case("slots.x", "a slot's read"))
    yield Target(case("flag.value"), case("flag.get()"))
    peer = case("local.x = 1", "a `threading.local` attribute")
    yield Target(case("options.x = 1", context=in_a_boundary), peer, at_most=1)


def python_lru_cache():
    spec = importlib.util.find_spec("functools")
    with mock.patch.dict(sys.modules, _functools=None):
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.lru_cache


def pure_targets():
    var = pure.Var("bench.pure", 0)

    def cases(name, decorator):
        warm, cold = (decorator(128)(lambda x: var.get()) for _ in range(2))
        warm(1)

        def miss():
            for i in range(MISSES):
                cold(i)

        return Case(f"{name} hit", "f(1)", {"f": warm}), timed(f"{name} miss", lambda: miss, MISSES)

    ours = cases("the pure core's", pure.trace_cache)
    peers = cases("a Python `lru_cache`'s", python_lru_cache())
    for subject, peer in zip(ours, peers, strict=True):
        yield Target(subject, peer)


def targets():
    yield from import_targets()
    yield from access_targets()
    yield from pure_targets()
