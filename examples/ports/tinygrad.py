"""tinygrad 0.14's settings, its compile cache, and a second cache above that.

tinygrad keys a compiled kernel on a list of settings that is kept by hand, and lacks `TUPLE_ORDER`.
Here a kernel is kept under the settings that compiling it read, in whichever process that was.
The second cache spares each step the work of putting the compiled kernels into its graph.
"""

import dataclasses
import functools
import multiprocessing.pool  # Now, since a call that is the first to import it is not cached.
import operator
import threading
import types

import hotscope
from ports import replaces

# These change what is printed, checked or stored, and never the code. One that is missing here
# costs a compilation, and cannot make a result stale.
UNCOUNTED = {"DEBUG", "VIZ", "PROFILE", "TRACK_MATCH_STATS", "SPEC", "CACHELEVEL", "PARALLEL"}
# tinygrad turns these off in its workers.
NOT_CARRIED = {"ALLOW_DEVICE_USAGE", "VIZ", "TRACK_MATCH_STATS"}

variables = {}


def same_for_all(value):
    return None


def declare(name, default):
    key = same_for_all if name in UNCOUNTED else None
    variables[name] = hotscope.Var(f"tinygrad.{name}", default, key=key, set_globally=True)
    return variables[name]


def move_the_settings(stock):
    for name, setting in stock.ContextVar._cache.items():
        setting.variable = declare(name, setting.value)
    # An `attrgetter` adds no Python call to the many thousands of reads in a step.
    stock.ContextVar.value = stock._DEV._value = property(
        operator.attrgetter("variable.value"), lambda self, value: self.variable.set(value)
    )

    def init(self, key, default_value, register=stock.ContextVar.__init__):
        if key not in variables:
            self.variable = declare(key, stock.getenv(key, default_value))
        register(self, key, default_value)

    stock.ContextVar.__init__ = init


def scope_the_settings(stock):
    # Threads share a `Context` that decorates a function. And tinygrad's workers enter one and
    # drop it, which would end a scope that it alone held.
    open_scopes = {}

    def parsed(name, value):
        if name != "DEV":
            return value
        stock._DEV.value.fset(holder := types.SimpleNamespace(), value)
        return holder._value

    def enter(self):
        scope = hotscope.scope({variables[k]: parsed(k, v) for k, v in self.kwargs.items()})
        scope.__enter__()
        open_scopes.setdefault((self, threading.get_ident()), []).append(scope)

    def leave(self, *exc_info):
        scopes = open_scopes[entry := (self, threading.get_ident())]
        scopes.pop().__exit__(None, None, None)
        if not scopes:
            del open_scopes[entry]

    stock.Context.__enter__, stock.Context.__exit__ = enter, leave


@replaces("tinygrad.helpers")
def _(stock):
    move_the_settings(stock)
    scope_the_settings(stock)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """What to compile. Only tinygrad's own `key` for it is compared."""

    key: tuple
    ast: object = dataclasses.field(compare=False, repr=False)
    renderer: object = dataclasses.field(compare=False, repr=False)


class NotCompiled(Exception):
    pass


def refuse():
    raise NotCompiled


on_miss = hotscope.Var("ports.tinygrad.on_miss", key=same_for_all, propagate=False)


@hotscope.trace_cache(maxsize=None)
def cached_program(kernel):
    return on_miss.get()()


def program_of(kernel, otherwise=refuse):
    """Look `kernel` up. A miss calls `otherwise`, and keeps its result under what that read."""
    with on_miss.scope(otherwise):
        return cached_program(kernel)


@hotscope.trace_cache(maxsize=4096)
def with_program(body, kernel):
    """Most of the gain is here. It lists no setting, and depends on all that the program does."""
    return body.substitute({kernel.ast: program_of(kernel)})


class Programs:
    """Takes the place of the dict of compiled programs."""

    def __init__(self, compile_here):
        self.compile_here = compile_here

    def __contains__(self, kernel):
        try:
            program_of(kernel)
        except NotCompiled:
            return False
        return True

    def __getitem__(self, kernel):
        return program_of(kernel, lambda: self.compile_here(kernel.ast, kernel.renderer))

    get = __getitem__

    def __setitem__(self, kernel, program):
        """Do nothing: the program was kept earlier, when it was known what it had read."""

    def clear(self):
        cached_program.cache_clear()
        with_program.cache_clear()


@replaces("tinygrad.codegen")
def _(stock):
    key_of = stock.to_program_key
    stock.to_program_config = stock.to_program_context = ()
    stock.to_program_key = lambda ast, renderer: Kernel(key_of(ast, renderer), ast, renderer)
    stock.to_program_cache = Programs(lambda *args: stock.do_to_program(*args))


class Worker(multiprocessing.context.SpawnProcess):
    """A new process unpickles this class first, and so imports the port before tinygrad."""


@replaces("tinygrad.engine.worker")
def _(stock):
    Worker._Popen = staticmethod(stock._WorkerProcess._Popen)
    stock._WorkerContext.Process = Worker


def run_and_record(function, task):
    with hotscope.record() as reads:
        result = function(task)
    return result, [name for name, variable in variables.items() if variable in reads.variables]


def read_again(names, program):
    """A cache cannot see another process's reads, so repeat them where it can."""
    for name in names:
        if name in variables:
            variables[name].get()
    return program


class ReportingPool:
    """Gives tinygrad's workers the caller's settings, and caches what they send back."""

    def __init__(self, pool, kernel_of):
        self.pool, self.kernel_of = pool, kernel_of

    def imap_unordered(self, function, tasks):
        tasks = list(tasks)
        kernels = {number: self.kernel_of(*source) for number, source, _ in tasks}
        carried = [variable for name, variable in variables.items() if name not in NOT_CARRIED]
        # The values of this moment serve both sides, whatever another thread assigns meanwhile.
        with_settings = hotscope.propagate(operator.call, only=carried)
        job = functools.partial(with_settings, run_and_record, function)
        for (number, program), names in self.pool.imap_unordered(job, tasks):
            replay = functools.partial(read_again, names, program)
            with_settings(program_of, kernels[number], replay)
            yield number, program


@replaces("tinygrad.engine.realize")
def _(stock):
    get_pool, compile_the_missing = stock.get_worker_pool, stock.lower_and_compile

    def get_worker_pool():
        pool = get_pool()
        return pool and ReportingPool(pool, stock.to_program_key)

    def lower_and_compile(linear):
        compiled = {}
        for node in linear.toposort():
            if node.op is stock.Ops.CALL and (source := stock._get_call_to_compile(node)):
                body, *arguments = node.src
                try:
                    body = with_program(body, stock.to_program_key(*source))
                except NotCompiled:
                    break
                compiled[node] = node.replace(src=(body, *arguments))
        else:
            return linear.substitute(compiled, name="cached kernels")
        return compile_the_missing(linear)

    stock.get_worker_pool, stock.lower_and_compile = get_worker_pool, lower_and_compile
