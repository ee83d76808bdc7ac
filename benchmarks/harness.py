"""Times statements in interleaved rounds, and holds them against targets."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable

ROUND_SECONDS = 0.001


@dataclasses.dataclass(eq=False)
class Case:
    """A statement to time, inside `context`. `unroll` repeats it, to hide the loop's cost."""

    name: str
    statement: str
    names: dict
    context: Callable = contextlib.nullcontext
    unroll: int = 20

    def __post_init__(self):
        # Each case has a code object of its own, which the interpreter specializes for it.
        source = "\n".join([self.statement] * self.unroll)
        self.timer = timeit.Timer(source, globals=dict(self.names))
        self.loops = 0

    def sample(self):
        """Return the nanoseconds that the statement takes, from one short run."""
        with self.context():
            if not self.loops:
                self.timer.timeit(20)
                self.loops = max(1, int(ROUND_SECONDS / (self.timer.timeit(20) / 20)))
            self.timer.timeit(1)
            return self.timer.timeit(self.loops) / self.loops / self.unroll * 1e9


@dataclasses.dataclass(eq=False)
class Measurement:
    """A case that takes its own samples, in nanoseconds."""

    name: str
    sample: Callable[[], float]


def timed(name, prepare, count=1):
    """`prepare()` returns what to time, which does the work `count` times."""

    def sample():
        action = prepare()
        start = time.perf_counter_ns()
        action()
        return (time.perf_counter_ns() - start) / count

    return Measurement(name, sample)


@dataclasses.dataclass
class Target:
    """`subject` may cost `at_most` times its peer, or must be `faster` times faster.

    With neither, the row is at its floor or within noise of its goal, and is only to be held.
    """

    subject: Case | Measurement
    peer: Case | Measurement
    at_most: float | None = None
    faster: float | None = None
    max_rounds: float = float("inf")
    headline: str | None = None  # its label in the README's chart

    def measure(self):
        return self.subject.sample(), self.peer.sample()


@dataclasses.dataclass
class Result:
    """Medians over a target's rounds. `ratio` is that of the subject's time to the peer's."""

    target: Target
    subject_time: float
    peer_time: float
    ratio: float

    def judge(self):
        """Return the ratio and the goal as text, and whether the goal is met."""
        at_most, faster = self.target.at_most, self.target.faster
        if at_most is None and faster is None:
            return f"{self.ratio:.2f}x", "hold", None
        if faster is not None:
            return f"{1 / self.ratio:.2f}x faster", f"{faster}x faster", 1 / self.ratio >= faster
        digits = 3 if 1 < at_most < 1.1 else 2
        return f"{self.ratio:.{digits}f}x", f"at most {at_most}x", self.ratio <= at_most


def cases_of(targets):
    return list(dict.fromkeys(case for target in targets for case in (target.subject, target.peer)))


def run_rounds(targets, rounds):
    """Time each subject right beside its peer: a shared machine's speed drifts within seconds."""
    samples = [[] for _ in targets]
    for _ in range(rounds):
        # A round may end in a wait for other processes, and the next burst then runs slowly.
        wake_until = time.perf_counter() + 0.02
        while time.perf_counter() < wake_until:
            pass
        for target, pairs in zip(targets, samples, strict=True):
            if len(pairs) < target.max_rounds:
                pairs.append(target.measure())
    return [
        Result(
            target,
            statistics.median(subject for subject, _ in pairs),
            statistics.median(peer for _, peer in pairs),
            statistics.median(subject / peer for subject, peer in pairs),
        )
        for target, pairs in zip(targets, samples, strict=True)
    ]


class OtherProcess:
    """Times statements in a process of its own, for a library that is patched on import."""

    SERVER = """
import sys, time
exec(sys.argv[1])
for line in sys.stdin:
    prepare, statement = (compile(code, "<case>", "exec") for code in eval(line))
    exec(prepare)
    start = time.perf_counter_ns()
    exec(statement)
    print(time.perf_counter_ns() - start, flush=True)
"""

    def __init__(self, setup):
        self.setup = setup

    @functools.cached_property
    def process(self):
        command = [sys.executable, "-c", self.SERVER, self.setup]
        # One hash seed, or the two sides would not do the same work.
        env = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=env)

    def measurement(self, name, statement, prepare="", count=1):
        """`count`, a multiple of ten, repeats a statement of one line."""
        if count > 1:
            statement = f"for _ in range({count // 10}):" + f"\n {statement}" * 10

        def sample():
            print(repr((prepare, statement)), file=self.process.stdin, flush=True)
            return int(self.process.stdout.readline()) / count

        return Measurement(name, sample)


def has_gil():
    return getattr(sys, "_is_gil_enabled", lambda: True)()


def is_installed(package):
    return importlib.util.find_spec(package) is not None


def optional(module):
    """Import a peer, or return None where its package is not installed."""
    return importlib.import_module(module) if is_installed(module.partition(".")[0]) else None


def import_pure_copy():
    """Import a second hotscope, on the pure core, so that one run can time both."""

    def take_modules():
        names = [name for name in sys.modules if name.partition(".")[0] == "hotscope"]
        return {name: sys.modules.pop(name) for name in names}

    native_modules = take_modules()
    os.environ["HOTSCOPE_BACKEND"] = "pure"
    try:
        pure = importlib.import_module("hotscope")
        with pure.save_context(None):  # finishes its lazy imports
            pure.trace_cache(lambda: pure.in_save_context())()
            return pure
    finally:
        os.environ["HOTSCOPE_BACKEND"] = "native"
        take_modules()
        sys.modules.update(native_modules)


@contextlib.contextmanager
def context_vars_set(*variables):
    """Left set, they would slow the other cases' `ContextVar`s down."""
    tokens = [variable.set(True) for variable in variables]
    yield
    for token in tokens:
        token.var.reset(token)


def in_new_context(case):
    """A `ContextVar`'s `set` costs more once others are set, as importing a framework does."""
    return Measurement(case.name, lambda: contextvars.Context().run(case.sample))


def nested(*scopes):
    """Return a `context` that enters the scopes which the given functions make."""

    @contextlib.contextmanager
    def context():
        with contextlib.ExitStack() as stack:
            for make in scopes:
                stack.enter_context(make())
            yield

    return context
