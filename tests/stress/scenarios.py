"""Each scenario takes a process for itself: `python scenarios.py <name>`."""

import contextlib
import contextvars
import gc
import importlib
import os
import random
import signal
import sys
import threading
import time
import tracemalloc
import warnings
import weakref
from functools import partial
from pathlib import Path
from typing import ClassVar

import hotscope

var = hotscope.Var("stress.var", "default")
stack = hotscope.Stack("stress.stack")
keys = hotscope.KeyBuilder(var, stack)
alive = weakref.WeakSet()
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Value:
    def __init__(self):
        alive.add(self)


def run_threads(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def growth(action):
    """Return the bytes that `action` leaves allocated, once it is warm."""
    action()
    tracemalloc.start()
    action()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


def end_inside_scopes(open_scopes):
    assert (var.get(), stack.get()) == ("default", ())
    for scope in (var.scope(Value()), stack.push(Value())):
        scope.__enter__()
        open_scopes.append(scope)
    keys.key()


@scenario
def threads_end_inside_scopes():
    def ten_thousand():
        for _ in range(2_500):
            open_scopes = []
            run_threads(*[lambda scopes=open_scopes: end_inside_scopes(scopes)] * 4)

    assert growth(ten_thousand) < 100_000
    assert not alive


def import_foreign():
    from extensions import import_extension

    return import_extension(Path(__file__).with_name("foreign.c"))


@scenario
def a_foreign_thread_takes_and_drops_a_thread_state():
    open_scopes = []
    import_foreign().on_foreign_thread(lambda: end_inside_scopes(open_scopes), 2_000)
    assert len(open_scopes) == 4_000
    open_scopes.clear()
    assert not alive


@scenario
def a_foreign_thread_leaves_no_followed_value_behind():
    from hotscope._compilers.following import notifications

    tokens, seen = {}, []
    notifications.follow(var, lambda token: tokens.update({threading.get_ident(): token}), None)
    import_foreign().on_foreign_thread(
        lambda: seen.append(tokens.get(threading.get_ident())) or var.set(1), 3
    )
    assert seen == [None] * 3 and len(tokens) == 2


@scenario
def a_second_thread_state_borrows_the_thread():
    foreign, seen = import_foreign(), []
    with var.scope("first"):
        for _ in range(3):
            foreign.in_second_thread_state(stack.push(1)(lambda: seen.append(var.get())))
            assert var.get() == "first"
    assert (seen, var.get()) == (["default"] * 3, "default")


@scenario
def fork_while_other_threads_hold_scopes_and_trace():
    warnings.simplefilter("ignore")  # The child drops the other threads' open scopes.
    sys.setswitchinterval(1e-5)
    parent, stop, ready = os.getpid(), threading.Event(), threading.Barrier(4)

    @hotscope.trace_cache(maxsize=4)
    def trace(slowly):
        if slowly and os.getpid() == parent:
            ready.wait()
            stop.wait()
        return var.get()

    def hold():
        with var.scope(Value()):
            ready.wait()
            stop.wait()

    def churn():
        ready.wait()
        while not stop.is_set():
            with var.scope(value := Value()):
                assert trace(False) is value
            keys.add(var)

    def caches_in_the_child():
        hits = trace.cache_info().hits
        keys.add(var)
        values = [trace(slowly) for slowly in (True, False, True, False)]
        return values == [var.get()] * 4 == ["forking"] * 4 and trace.cache_info().hits == hits + 2

    def seen_on_new_threads():
        seen = set()
        run_threads(*[lambda: seen.add(var.get())] * 3)
        return seen

    def fork_inside_a_scope():
        for _ in range(40):
            with var.scope("forking"):
                child = os.fork()
                is_right = child or caches_in_the_child()
            if child == 0:
                os._exit(
                    0 if is_right and seen_on_new_threads() == {var.get()} == {"default"} else 1
                )
            assert os.waitpid(child, 0)[1] == 0

    for work in (hold, churn, lambda: trace(True)):
        threading.Thread(target=work).start()
    ready.wait()
    try:
        run_threads(fork_inside_a_scope)
        fork_inside_a_scope()
    finally:
        stop.set()


@scenario
def fork_while_threads_contend_for_a_cache():
    warnings.simplefilter("ignore")
    sys.setswitchinterval(1e-5)
    cached, stop = hotscope.trace_cache(abs), []

    def spin():
        while not stop:
            cached(1)

    for _ in range(8):
        threading.Thread(target=spin).start()
    try:
        for _ in range(100):
            time.sleep(0.002)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(cached(1) - 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.append(True)


@scenario
def miss_in_a_collection_while_a_thread_ends():
    in_context = hotscope.Var("stress.ending", 0, owner="context")
    cached = hotscope.trace_cache(None)(lambda x: in_context.get())

    class Missing:
        def __del__(self):
            cached(object())

    class Collecting:
        def __del__(self):
            cycle = Missing()
            cycle.itself = cycle
            del cycle
            gc.collect()

    for _ in range(20):
        run_threads(lambda: var.set(Collecting()))
    assert cached.cache_info().misses >= 19  # The last thread may still be freeing its state.


@scenario
def shut_down_with_daemon_threads_inside_scopes():
    warnings.simplefilter("ignore")
    cached, started = hotscope.trace_cache(maxsize=2)(var.get), threading.Barrier(5)

    def spin():
        with stack.push(Value()):
            started.wait()
            while True:
                with var.scope(value := Value()):
                    assert hotscope.snapshot().run(cached) is value

    for _ in range(4):
        threading.Thread(target=spin, daemon=True).start()
    started.wait()
    time.sleep(0.05)


class Meddler:
    """Uses scopes when it is finalized, and again from a weak reference's callback."""

    finalized: ClassVar = []  # which threads can add to at once, unlike a count

    def __init__(self):
        weakref.finalize(self, self.meddle)

    @classmethod
    def meddle(cls, var=var, stack=stack, keys=keys, snapshot=hotscope.snapshot):
        before = var.get(), stack.get()
        with var.scope("meddling"), stack.push("meddling"):
            assert snapshot().run(keys.key).items()[0][1] == stack.top() == "meddling"
        assert (var.get(), stack.get()) == before
        cls.finalized.append(None)

    def __del__(self):
        self.meddle()


@scenario
def finalizers_use_scopes_during_exit_and_teardown():
    warnings.simplefilter("ignore", ResourceWarning)
    local, open_scopes = threading.local(), []

    def work():
        with var.scope(Meddler()), stack.push(Meddler()):
            keys.key()
        cycle = [Meddler()]
        cycle.append(cycle)
        with hotscope.scope({var: Meddler(), stack: [Meddler()]}):
            hotscope.snapshot()
        hotscope.snapshot().run(var.scope(Meddler()).__enter__)
        # These two go with the thread.
        stack.push(Meddler()).__enter__()
        local.value = Meddler()

    gc.set_threshold(1)
    for _ in range(50):
        run_threads(work, work)
    gc.collect()
    assert len(Meddler.finalized) == 100 * 8 * 2
    assert (var.get(), stack.get()) == ("default", ())

    # And these with the interpreter.
    open_scopes.append(var.scope(Meddler()))
    open_scopes[0].__enter__()
    sys.left_open, hotscope.left_over = open_scopes, Meddler()


@scenario
def reload_and_import_again():
    def modules():
        return [name for name in sys.modules if name.partition(".")[0] == "hotscope"]

    with hotscope.save_context("options"):
        for module in (hotscope.saving, hotscope):
            importlib.reload(module)
        assert hotscope.get_save_options() == "options"

    for _ in range(3):
        for name in modules():
            del sys.modules[name]
        again = importlib.import_module("hotscope")
        same_name = again.Var("stress.var", "default")
        cached = again.trace_cache(same_name.get)
        for value in "AB":
            with same_name.scope(value), again.save_context(None):
                assert again.snapshot().run(cached) == value
                assert (
                    again.in_save_context() and again.saving.SAVE_OPTIONS.get(again.UNSET) is None
                )
        with var.scope("old"):
            assert var.get() == "old"


@scenario
def interrupts_in_a_loop_of_with_blocks():
    warnings.simplefilter("ignore", ResourceWarning)
    # An interrupt may land in the warning about a scope whose exit CPython skipped.
    sys.unraisablehook = lambda unraisable: None
    random.seed(0)
    is_armed = False

    def interrupt(number, frame):
        if is_armed:
            raise KeyboardInterrupt

    def loop():
        while True:
            with var.scope(1), stack.push(2), hotscope.save_context(None):
                pass

    signal.signal(signal.SIGALRM, interrupt)
    for _ in range(10_000):
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-5), 0.01)
            loop()
        except KeyboardInterrupt:
            is_armed = False
        assert (var.get(), stack.get(), hotscope.in_save_context()) == ("default", (), False)
    signal.setitimer(signal.ITIMER_REAL, 0)


class Stamp:
    def __init__(self, thread, step):
        self.thread, self.step, self.is_alive = thread, step, True

    def __del__(self):
        self.is_alive = False


@scenario
def eight_threads_share_everything():
    sys.setswitchinterval(1e-5)
    shared_default = hotscope.Var("stress.shared_default", Stamp(0, 0))
    shared_scope, shared_keys = var.scope("shared"), hotscope.KeyBuilder(var, shared_default)
    snapshot = var.scope("carried")(hotscope.snapshot)()
    cached = hotscope.trace_cache(maxsize=8)(lambda x: (x, var.get()))
    compiled = hotscope.specialize(hotscope.trace_cache, maxsize=3)(lambda x: (x, x and var.get()))
    barrier, declared = threading.Barrier(8), [set() for _ in range(300)]

    def work():
        me, newest = barrier.wait(), [0] * 8
        for i in range(1500):
            declared[i // 5].add(mine := hotscope.Flag(f"stress.flag{i // 5}"))
            shared_default.set_default(Stamp(me, i))
            newest[me] = i
            # Another thread may free this default just as we read it, or set a newer one.
            stamp = shared_default.get()
            assert stamp.is_alive and stamp.step >= newest[stamp.thread]
            newest[stamp.thread] = stamp.step
            with contextlib.suppress(hotscope.ScopeError), shared_scope:
                assert var.get() == "shared"
            with var.scope(value := (me + i) % 4), mine.scope():
                assert shared_keys.key().items()[0][1] == value
                assert [cached(i % 3) for _ in range(5)] == [(i % 3, value)] * 5
                assert compiled(i % 3) == (i % 3, i % 3 and value)
                assert snapshot.run(cached, 0) == (0, "carried")
            if i % 100 == me:
                shared_keys.add(mine)
                cached.cache_clear()
            assert (var.get(), mine.get()) == ("default", False)

    run_threads(*[work] * 8)
    assert {len(variables) for variables in declared} == {1}


@scenario
def hot_caches_change_beneath_their_readers():
    """Without the GIL, such hits take no lock."""
    caches = [hotscope.trace_cache(size)(lambda x: [x, var.get()]) for size in (None, 2)]
    end = time.monotonic() + 3

    def read():
        while time.monotonic() < end:
            assert all(cached(0) == [0, "default"] for cached in caches * 100)

    def change():
        while time.monotonic() < end:
            for value, cached in enumerate(caches * 20):
                with var.scope(value):
                    assert (cached(0), cached(value)) == ([0, value], [value, value])
                if value % 3 == 0:
                    cached.cache_clear()
            gc.collect(0)

    # More threads than a cache has lanes.
    run_threads(*[read] * 18, change, change)
    if hotscope.backend == "native":
        for cached in caches:
            cached.cache_clear(), cached(0)
            run_threads(*[partial(list, map(cached, [0] * 20_000)) for _ in range(20)])
            assert cached.cache_info()[:2] == (400_000, 1)


@scenario
def eight_threads_share_the_frames_of_one_context():
    sys.setswitchinterval(1e-5)
    inherited, own = (hotscope.Var(f"stress.{name}", 0, owner="context") for name in ("a", "b"))
    shared_keys = hotscope.KeyBuilder(inherited, own, var)
    cached = hotscope.trace_cache(maxsize=8)(lambda: (inherited.get(), own.get(), var.get()))
    with inherited.scope(Value()):
        parents = [contextvars.copy_context()]

    def step(me):
        value, before = inherited.get(), own.get()
        with var.scope(me):
            assert cached() == tuple(x for _, x in shared_keys.key().items()) == (value, before, me)
        with own.scope(me):
            inherited.set(value := Value())
            assert hotscope.snapshot().run(cached) == (value, me, "default")
            parents[0] = contextvars.copy_context()

    def work():
        for _ in range(1000):
            parents[0].copy().run(step, threading.get_ident())

    run_threads(*[work] * 8)
    parents.clear(), cached.cache_clear(), gc.collect()
    assert len(alive) == 0


@scenario
def a_cache_is_cleared_while_threads_of_one_context_hit_it():
    many = [hotscope.Var(f"stress.many{i}", 0, owner="context") for i in range(46)]
    cached = hotscope.trace_cache(lambda: sum(variable.get() for variable in many))
    shared_keys, end = hotscope.KeyBuilder(*many), time.monotonic() + 3

    def hit():
        assert cached() == 1

    def repeat(action, count, afterwards=int):
        while time.monotonic() < end:
            for _ in range(count):
                action()
            afterwards()

    # Making keys holds the lock of the bindings, which the threads share.
    chores = [(hit, 200), (shared_keys.key, 200), (hit, 20, cached.cache_clear)] * 4
    with many[0].scope(1):
        run_threads(*[partial(contextvars.copy_context().run, repeat, *chore) for chore in chores])


@scenario
def threads_share_a_keyed_cache():
    from support.arrays import Array

    @hotscope.trace_cache(4, key=hotscope.signature_of)
    def compile_for(tree):
        return tree["x"][0].shape, var.get()

    class Wrapper:
        pass

    def call():
        size, mode = random.randrange(6), random.randrange(2)
        leaves = [Array(size) for _ in range(20)]
        with var.scope(mode):
            tree = {"x": leaves, "again": leaves[3], "rest": [Wrapper(), frozenset([size])]}
            assert compile_for(tree) == ((size,), mode)

    def meddle():
        compile_for.explain()
        random.choice([compile_for.cache_clear, gc.collect, register])()

    def register():
        hotscope.signature_of.register(Wrapper, lambda _: None)

    def repeat(action):
        while time.monotonic() < end:
            action()

    register()
    end = time.monotonic() + 2
    sys.setswitchinterval(1e-5)
    run_threads(*[partial(repeat, action) for action in (call, call, call, call, meddle)])
    assert compile_for.cache_info().currsize <= 4


def cap_memory():
    import resource

    if "ASAN_OPTIONS" not in os.environ:  # which reserves terabytes of addresses
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))


def refuses(error, function):
    try:
        function()
    except error as raised:
        return str(raised)
    raise AssertionError(f"no {error.__name__}")


@scenario
def variables_at_and_past_their_limit():
    from hotscope._core import core

    cap_memory()
    variables = [hotscope.Var(f"v{i}", 0) for i in range(65_536 - len(core.registry))]
    assert "at most 65,536" in refuses(RuntimeError, lambda: hotscope.Var("one more"))
    every_key = hotscope.KeyBuilder(*variables)
    with hotscope.scope(dict.fromkeys(variables, 1)):
        snapshot, key = hotscope.snapshot(), every_key.key()
    assert len(key.diff(every_key.key())) == len(snapshot.items()) == len(variables)
    assert snapshot.run(hotscope.Var(variables[-1].name, 2).get) == 1


@scenario
def scopes_at_and_past_their_limit():
    cap_memory()
    generator = hotscope.isolated(lambda: (yield var.get()))()
    with contextlib.ExitStack() as scopes:
        for i in range(100_000):
            scopes.enter_context(stack.push(i))
            assert stack.top() == i
        snapshot = hotscope.snapshot()
        for one_more in (var.scope(1).__enter__, lambda: snapshot.run(int), generator.__next__):
            assert "100,000 scopes" in refuses(RecursionError, one_more)
        assert var.get() == "default"
    assert (stack.get(), snapshot.run(stack.get)) == ((), tuple(range(100_000)))


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
    print("passed")
