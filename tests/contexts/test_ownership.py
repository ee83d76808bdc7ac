"""Who may change a context's bindings, and how long they live."""

import asyncio
import contextvars
import gc
import os
import pickle
import weakref

import pytest
from support import ROOT, Value, native_only, on_new_thread, run_python, unique_name

import hotscope
from hotscope import _pickling


def leave(scope):
    scope.__exit__(None, None, None)


def in_child(function, *args):
    return contextvars.copy_context().run(function, *args)


@pytest.mark.parametrize("kind", [hotscope.Var, hotscope.Flag, hotscope.Stack])
def test_a_variable_says_who_owns_it_and_keeps_that_owner(kind):
    assert kind(unique_name()).owner is None
    assert kind(unique_name(), propagate=False).owner == "thread"
    variable = kind(unique_name(), owner="context")
    with pytest.raises(ValueError, match="declared with owner='context'"):
        kind(variable.name)
    assert kind(variable.name, owner="context").owner == variable.owner == "context"


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"owner": "task"}, ValueError, "'thread', 'context' or None, not 'task'"),
        ({"owner": 1}, TypeError, "'thread', 'context' or None, not 1"),
        ({"owner": "context", "propagate": False}, ValueError, "propagate=False"),
    ],
)
def test_a_bad_owner_declares_nothing(keywords, error, message):
    name = unique_name()
    with pytest.raises(error, match=message):
        hotscope.Var(f"{name}.x", **keywords)
    with pytest.raises(error, match=message):

        class Options(hotscope.Config, name=name, **keywords):
            x: int = 0

    with pytest.raises(LookupError):
        hotscope.lookup(f"{name}.x")


def test_each_task_has_its_own_options():
    class Options(hotscope.Config, name=unique_name(), owner="context"):
        x: int = 0
        y: int = 0

    async def request(value):
        with options.scope(x=value):
            options.y = -value
            await asyncio.sleep(0)
            inside = options.as_dict(), options.key().items()[1][1]
        return inside, options.y

    async def main():
        return await asyncio.gather(request(1), request(2))

    options = Options()
    assert asyncio.run(main()) == [(({"x": i, "y": -i}, -i), 0) for i in (1, 2)]


def test_only_the_context_that_entered_a_scope_may_leave_it(var, threads):
    for scope in var.scope("mine"), hotscope.scope({var: "mine", threads: "mine"}):
        with scope:
            before = var.get(), threads.get()

            def trespass(scope=scope):
                with pytest.raises(hotscope.ScopeError, match=f"{var.name}.*not the context"):
                    leave(scope)
                return var.get(), threads.get()

            assert in_child(trespass) == (var.get(), threads.get()) == before
        assert (var.get(), threads.get()) == ("default", "default")


def test_a_context_takes_its_scopes_to_another_thread_unless_they_bind_the_threads_too(
    var, threads
):
    context = contextvars.Context()
    alone, mixed = var.scope("alone"), hotscope.scope({var: "mixed", threads: "mixed"})
    context.run(alone.__enter__), context.run(mixed.__enter__)
    with pytest.raises(hotscope.ScopeError, match="not the thread"):
        on_new_thread(context.run, leave, mixed)
    on_new_thread(context.run, leave, alone)
    assert (context.run(var.get), threads.get()) == ("mixed", "mixed")
    context.run(leave, mixed)
    assert (context.run(var.get), threads.get()) == ("default", "default")


def test_a_scope_that_names_no_context_variable_may_still_be_left_in_another_context(var, threads):
    with threads.scope("taken"), var.scope("another library's"):
        taken = hotscope.snapshot()
    with var.scope("outer"):
        for scope in threads.scope(1), hotscope.untracked(), taken.scope():
            scope.__enter__()
            contextvars.Context().run(leave, scope)
            assert (var.get(), threads.get()) == ("outer", "default")


def test_a_child_keeps_what_it_inherited_and_resets_only_its_own_sets(var, other):
    with var.scope("scope"), other.scope("scope"):
        var.set("parent's set")
        child = contextvars.copy_context()
    child.run(var.reset)
    assert (child.run(var.get), child.run(other.get)) == ("parent's set", "scope")
    child.run(var.set, "child's set")
    assert (child.run(var.get), var.get()) == ("child's set", "default")
    child.run(var.reset)
    assert child.run(var.get) == "parent's set"


def test_a_child_keeps_what_a_decorator_or_a_snapshot_bound(var):
    @var.scope("decorator's")
    def generator():
        yield contextvars.copy_context(), hotscope.snapshot()

    ((child, taken),) = generator()
    gc.collect()
    assert child.run(var.get) == taken.run(contextvars.copy_context).run(var.get) == "decorator's"


def test_a_child_keeps_a_decorators_binding_after_its_layer_is_collected_in_a_cycle(var):
    layer = hotscope._core.core.Layer(var.scope("decorator's"))
    child = layer.run(contextvars.copy_context)
    # It is younger than all that the layer holds, so the collector clears it last.
    cycle = [layer]
    cycle.append(cycle)
    del layer, cycle
    gc.collect()
    assert child.run(var.get) == "decorator's"


def test_an_isolated_generators_scopes_travel_with_it(var, other, threads):
    @hotscope.isolated
    def generator():
        with hotscope.scope({var: "own", threads: "own"}):
            yield var.get(), threads.get(), other.get()
            yield var.get(), threads.get(), other.get()
        yield var.get(), threads.get(), other.get()

    def resume(value):
        with other.scope(value):
            return next(running), var.get()

    running = generator()
    assert in_child(resume, 1) == (("own", "own", 1), "default")
    assert on_new_thread(resume, 2) == (("own", "own", 2), "default")
    assert resume(3) == (("default", "default", 3), "default")


def test_isolated_lets_the_loop_close_an_async_generator_that_holds_a_scope(var):
    closed = []

    @hotscope.isolated
    async def generator():
        with var.scope("generator's"):
            try:
                yield
            finally:
                closed.append(var.get())

    async def main():
        failures = []
        asyncio.get_running_loop().set_exception_handler(lambda _, info: failures.append(info))
        async for _ in generator():
            break
        while not closed:
            await asyncio.sleep(0)
        return var.get(), failures

    assert (asyncio.run(main()), closed) == (("default", []), ["generator's"])


@native_only
def test_a_dropped_scope_is_unbound_with_its_sets_wherever_it_was_dropped(var, other):
    scopes = [var.scope("dropped")]
    scopes[0].__enter__()
    with other.scope("kept"):
        var.set("set")
        with pytest.warns(ResourceWarning, match=var.name):
            on_new_thread(scopes.clear)
        assert (var.get(), other.get()) == ("default", "kept")


def test_other_code_may_overwrite_the_contextvar(var):
    def overwrite():
        with var.scope("bound"):
            context = contextvars.copy_context()
        for found in context:
            context.run(found.set, object())
        return context.run(var.get), context.run(var.scope("again")(var.get))

    assert contextvars.Context().run(overwrite) == ("default", "again")


def test_a_value_is_freed_with_its_scope_or_its_context(var, stack, threads):
    keys = hotscope.KeyBuilder(var, stack, threads)

    def use():
        return keys.key(), stack.get(), var.get()

    gc.disable()
    try:
        value = Value()
        reference = weakref.ref(value)
        with var.scope(value), stack.push(value):
            use()
            context = contextvars.copy_context()
        context.run(var.set, value)
        context.run(use)
        with threads.scope(value):
            use()
        del value, context
        assert reference() is None
    finally:
        gc.enable()


def test_a_context_that_was_copied_under_a_snapshot_keeps_none_of_the_threads_values(var, threads):
    with threads.scope(value := Value()), var.scope(1):
        taken = hotscope.snapshot()
    contexts = [taken.run(contextvars.copy_context), taken.scope()(contextvars.copy_context)()]
    reference = weakref.ref(value)
    del value, taken
    assert reference() is None and [context.run(var.get) for context in contexts] == [1, 1]


def test_a_finalizer_may_close_a_generator_while_a_context_is_being_copied():
    code = """
        import contextvars, hotscope

        @hotscope.Var("var", owner="context").scope(1)
        def generator():
            yield

        plain, copies = contextvars.ContextVar("plain"), []
        plain.set(1)
        for i in range(4000):
            cycle = [generator()]
            cycle.append(cycle), next(cycle[0])
            copies += [contextvars.copy_context() for _ in range(i % 7)]
        print({copy[plain] for copy in copies})
    """
    assert run_python(code, env={"PYTHONMALLOC": "debug"}).stdout == "{1}\n"


def test_a_finalizer_may_be_the_first_to_change_one_in_its_context():
    code = """
        import contextvars, gc, hotscope

        var, plain = hotscope.Var("var", [], owner="context"), contextvars.ContextVar("plain")

        class Cycle:
            def __init__(self):
                self.me = self

            def __del__(self):
                var.set([])

        def work(threshold):
            plain.set(0), gc.collect(0), Cycle(), gc.set_threshold(threshold)
            for i in range(20):
                plain.set(i)
            gc.set_threshold(700)
            return plain.get(), var.get()

        assert all(contextvars.Context().run(work, n) == (19, []) for n in [*range(1, 30)] * 5)
        print("passed")
    """
    assert run_python(code, env={"PYTHONMALLOC": "debug"}).stdout == "passed\n"


def test_the_values_of_two_contexts_can_be_compared(var):
    """asgiref does, to learn what a thread has changed."""

    def values():
        with var.scope(1):
            pass
        return dict(contextvars.copy_context())

    first, second = contextvars.Context(), contextvars.Context()
    ours, theirs = first.run(values), second.run(values)
    assert ours == first.run(values)
    assert all((ours[name] != theirs[name]) is (ours[name] is not theirs[name]) for name in ours)


def test_a_finalizer_may_change_one_while_another_contextvar_is_being_set():
    code = """
        import contextvars, hotscope

        var, plain = hotscope.Var("var", [], owner="context"), contextvars.ContextVar("plain")

        class Cycle:
            def __init__(self):
                self.me = self

            def __del__(self):
                var.set([])

        for i in range(20_000):
            Cycle(), [[] for _ in range(i % 7)], plain.set(i)
            assert var.get() == []
        print(plain.get())
    """
    assert run_python(code, env={"PYTHONMALLOC": "debug"}).stdout == "19999\n"


def test_a_finalizers_change_keeps_no_ended_threads_context_alive(var):
    class Cycle:
        def __del__(self):
            var.set(None)

    def work():
        cycle, value = Cycle(), Value()
        cycle.me = cycle
        contextvars.ContextVar("plain").set(value)
        del cycle
        gc.collect()
        return weakref.ref(value)

    reference = on_new_thread(work)
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "use", ["pass", "with self.first.scope(1): pass", "self.first.set(1)", "self.plain.set(1)"]
)
@pytest.mark.parametrize("run", ["work()", "threading.Thread(target=work).start()"])
def test_a_finalizer_may_use_one_while_its_threads_context_is_being_freed(use, run):
    code = f"""
        import contextvars, os, threading, hotscope

        variables = [hotscope.Var(f"var{{i}}", 0, owner="context") for i in range(5)]

        class Late:
            first, last, write = variables[0], variables[-1], os.write
            plain = contextvars.ContextVar("plain")

            def __del__(self):
                {use}
                self.write(1, b"%d" % self.last.get())

        def work():
            for variable, value in zip(variables, [Late(), 1, 1, 1, 1]):
                variable.set(value)

        {run}
    """
    result = run_python(code, env={"PYTHONMALLOC": "debug"})
    # The main thread's goes after the modules, so hotscope's Python code may raise there.
    runs_python = hotscope.backend == "pure" or "TEST_PUBLIC_API_ONLY" in os.environ
    may_raise = run == "work()" and (runs_python or "first.set" in use)
    assert result.stdout == "0" or (may_raise and not result.stdout), result.stderr


@native_only
@pytest.mark.skipif("TEST_PUBLIC_API_ONLY" in os.environ, reason="it cannot clear CPython's cache")
def test_an_earlier_finalizers_read_leaves_no_freed_frame_for_a_later_one():
    code = """
        import contextvars, os, threading, hotscope

        variables = [hotscope.Var(f"var{i}", 0, owner="context") for i in range(5)]
        plain, local = contextvars.ContextVar("plain"), threading.local()

        class Early:
            def __del__(self):
                variables[-1].get()

        class Late:
            def __del__(self):
                plain.set(1)
                os.write(1, b"%d" % variables[-1].get())

        def work():
            for variable, value in zip(variables, [Late(), 1, 1, 1, 1]):
                variable.set(value)
            local.early = Early()

        threading.Thread(target=work).start()
    """
    assert run_python(code, env={"PYTHONMALLOC": "debug"}).stdout == "0"


def test_a_finalizer_may_set_one_at_shutdown():
    code = """
        import os, hotscope

        class Late:
            def __del__(self, var=hotscope.Var("var", owner="context"), write=os.write):
                var.set(b"set")
                write(1, var.get())

        late = Late()
    """
    assert run_python(code).stdout == "set"


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_scope_or_a_miss_leaves_the_very_value_that_it_found(var, is_bound):
    """pytest-asyncio undoes what seems to have changed in a fixture, and all that came after."""

    def ours():
        (value,) = [x for v, x in contextvars.copy_context().items() if v.name == "hotscope"]
        return value

    def check():
        var.scope(0)(var.get)()
        if is_bound:
            var.set(1)
        before = ours()
        for work in var.scope(2)(var.get), hotscope.trace_cache(var.get):
            assert in_child(lambda work=work: (work(), ours()))[1] is before

    contextvars.Context().run(check)


def test_an_older_copy_does_not_report_to_a_miss(var, other):
    var.set(0)
    older = contextvars.copy_context()
    cached = hotscope.trace_cache(lambda: older.run(other.get))
    assert cached() == other.scope(1)(cached)() == "default"
    assert cached.cache_info().misses == 1


def test_a_cycle_through_a_context_is_collected(var):
    value = Value()
    value.context = contextvars.Context()
    value.context.run(var.set, value)
    value.context.run(hotscope.KeyBuilder(var).key)
    reference = weakref.ref(value)
    del value
    gc.collect()
    assert reference() is None


def test_many_variables_and_deep_scopes_are_bound_and_freed():
    variables = [hotscope.Var(unique_name(), -1, owner="context") for _ in range(300)]

    def bind():
        scopes = [variables[i * 7 % 300].scope(i) for i in range(300)]
        scopes += [variables[0].scope(i) for i in range(20_000)]
        for scope in scopes:
            scope.__enter__()
        child = contextvars.copy_context()
        for scope in reversed(scopes):
            leave(scope)
        return [child.run(variables[i * 7 % 300].get) for i in range(300)]

    assert bind() == [19_999, *range(1, 300)]


@pytest.mark.parametrize("way", ["scope", "set", "snapshot", "cache"])
def test_memory_stays_flat_when_each_task_starts_the_next(var, other, stack, way):
    count = 100_000 if (way, hotscope.backend) == ("scope", "native") else 4_000
    tracemalloc, sizes = pytest.importorskip("tracemalloc", exc_type=ImportError), []

    def start_next(i, done):
        done.task = asyncio.create_task(step(i + 1, done))

    async def step(i, done):
        if i in (count - 3_000, count):
            gc.collect()
            tracemalloc.start()
            sizes.append(tracemalloc.get_traced_memory()[0])
        if i == count:
            done.seen = var.get(), other.get(), stack.get()
            done.set()
        elif way == "set":
            var.set(i)
            start_next(i, done)
        else:
            with var.scope(i):
                wrap = {"cache": hotscope.trace_cache, "snapshot": hotscope.propagate}.get(way)
                (wrap(start_next) if wrap else start_next)(i, done)

    async def main():
        done = asyncio.Event()
        with other.scope("root's"), stack.push("root's"):
            start_next(0, done)
            await done.wait()
        return done.seen

    try:
        assert asyncio.run(main()) == (count - 1, "root's", ("root's",))
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150_000


def test_a_pickled_snapshot_keeps_each_variables_owner(var, threads):
    with var.scope(1), threads.scope(2):
        loaded = pickle.loads(pickle.dumps(hotscope.snapshot()))
    assert loaded.run(lambda: (in_child(var.get), threads.get())) == (1, 2)


def test_a_stored_pickle_of_format_2_opens():
    code = f"""
        import pickle
        variable, snapshot = pickle.load(open({str(ROOT / "tests/data/format_2.pickle")!r}, "rb"))
        print(variable, variable.owner, variable.get(), snapshot.run(variable.get))
    """
    assert run_python(code).stdout == "<Var 'stored.context'> context 1 2\n"


def stand_in(version, kind="Var", default=0):
    payload = unique_name("stand_in"), "__main__", kind, True, pickle.dumps(default)
    return _pickling.load_variable(version, *payload, *["context"][: version - 1])


def test_format_1_loads_into_a_context_owned_variable(var):
    assert _pickling.load_variable(1, var.name, __name__, "Var", True, None) is var
    loaded = _pickling.load_snapshot(1, ((var, "stored"),))
    assert on_new_thread(loaded.run(contextvars.copy_context).run, var.get) == "stored"


@pytest.mark.parametrize(("version", "owner"), [(1, "context"), (2, "thread")])
def test_a_declaration_takes_over_a_stand_in_with_its_bindings_and_caches(version, owner):
    variable = stand_in(version, "Stack", ())
    cached, keys = hotscope.trace_cache(lambda: variable.get()), hotscope.KeyBuilder(variable)

    def read():
        assert variable.get() == cached() == keys.key().items()[0][1]
        assert variable.top(None) == (variable.get() or [None])[-1]
        return variable.get()

    def task():
        assert variable.owner != owner and read() == ("stored",)
        assert hotscope.Stack(variable.name, owner=owner) is variable
        with variable.push("new"):
            assert read() == ("stored", "new")
            return contextvars.Context().run(read)

    loaded = _pickling.load_snapshot(1, ((variable, ("stored",)),))
    assert read() == ()
    assert loaded.run(task) == (("stored",) if owner == "context" else ())
    assert (variable.owner, read(), loaded.run(read)) == (owner, (), ("stored",))


@pytest.mark.parametrize(
    "boundary",
    [
        "hotscope.snapshot().run(work)",
        "hotscope.snapshot().scope()(work)()",
        "hotscope.propagate(work, only=[])()",
        "next(hotscope.isolated(lambda: (yield work()))())",
    ],
)
def test_the_first_such_variable_may_be_declared_inside_a_boundary(boundary):
    code = f"""
        import hotscope
        work = lambda: hotscope.Var("first", 0, owner="context").set(1)
        {boundary}
        print(hotscope.lookup("first").get())
    """
    assert run_python(code).stdout == "0\n"


def test_a_call_that_declares_the_first_such_variable_is_not_kept():
    code = """
        import contextvars, concurrent.futures, functools, hotscope

        declare = functools.cache(lambda: hotscope.Var("first", 0, owner="context"))

        @hotscope.trace_cache
        def read():
            task = contextvars.copy_context().run, declare().get
            return concurrent.futures.ThreadPoolExecutor().submit(*task).result()

        print(read(), declare().scope(1)(read)(), read(), read(), read.cache_info().hits)
    """
    assert run_python(code).stdout == "0 1 0 0 1\n"
