"""Drives the core and a naive model with the same random operations, on three threads."""

import contextvars
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support import both_owners, loaded_for, unique_name
from support.properties import SEEDED

import hotscope
from hotscope import UNSET

pytestmark = [pytest.mark.slow, pytest.mark.stress]

OWNER = globals().get("OWNER", "thread")
NAME = unique_name("machine")
PLAIN = hotscope.Var(f"{NAME}.plain", 0, owner=OWNER)
BARE = hotscope.Var(f"{NAME}.bare", owner="thread")
LOCAL = hotscope.Var(f"{NAME}.local", 0, propagate=False)
STACK = hotscope.Stack(f"{NAME}.stack", owner=OWNER)
LOCAL_STACK = hotscope.Stack(f"{NAME}.local_stack", propagate=False)


class Options(hotscope.Config, name=f"{NAME}.options", owner=OWNER):
    x: int = 0
    y: int = 0


OPTIONS = Options()
X, Y = OPTIONS.variables.values()
DEFAULTS = {PLAIN: 0, BARE: UNSET, LOCAL: 0, STACK: (), LOCAL_STACK: (), X: 0, Y: 0}
KEYS = hotscope.KeyBuilder(*DEFAULTS)
THREADS = 3

threads = st.integers(0, THREADS - 1)
numbers = st.integers(1, 9)
stacks = st.sampled_from([STACK, LOCAL_STACK])
bindings = st.tuples(st.sampled_from([PLAIN, BARE, LOCAL, X, Y]), numbers) | st.tuples(
    stacks, st.lists(numbers, max_size=2).map(tuple)
)
assignments = bindings | st.tuples(st.sampled_from(list(DEFAULTS)), st.none())
option_values = st.dictionaries(st.sampled_from("xy"), numbers)


@dataclasses.dataclass(eq=False)
class Scope:
    """A real scope, and what it does in the model."""

    real: hotscope.Scope
    binds: dict = dataclasses.field(default_factory=dict)
    pushes: dict = dataclasses.field(default_factory=dict)
    replaces: list | None = None
    # The variables that it is a boundary for without binding them, and what was set in it.
    bounds: tuple = ()
    sets: dict = dataclasses.field(default_factory=dict)

    def is_boundary_for(self, variable):
        is_snapshot_of_it = self.replaces is not None and variable.propagate
        return is_snapshot_of_it or variable in {*self.binds, *self.pushes, *self.bounds}


def frozen(scopes):
    return [dataclasses.replace(scope, sets=dict(scope.sets)) for scope in scopes]


def marker():
    return Scope(None, bounds=tuple(DEFAULTS))


def assign(scopes, variable, value):
    """Do in the model what the function that is returned does for real. None resets."""
    sets = next(scope for scope in reversed(scopes) if scope.is_boundary_for(variable)).sets
    if value is None:
        sets.pop(variable, None)
        return variable.reset
    sets[variable] = value
    return lambda: variable.set(value)


@dataclasses.dataclass(eq=False)
class Snapshot:
    real: hotscope.Snapshot
    scopes: list


@dataclasses.dataclass(eq=False)
class Generator:
    """A real generator that calls what it is sent, and the scopes that are open inside it."""

    real: object
    scopes: list


def obey():
    result = None
    while True:
        result = (yield result)()


def read_all():
    values = {variable: variable.get(UNSET) for variable in DEFAULTS}
    for stack in (STACK, LOCAL_STACK):
        assert stack.top(None) == (values[stack] or [None])[-1]
    assert OPTIONS.as_dict() == {"x": OPTIONS.x, "y": OPTIONS.y} == {"x": values[X], "y": values[Y]}
    assert [value for _, value in KEYS.key().items()] == list(cached_values()) == [*values.values()]
    return values


@hotscope.trace_cache(maxsize=16)
def cached_values():
    return [variable.get(UNSET) for variable in DEFAULTS]


class Machine(RuleBasedStateMachine):
    scopes = Bundle("scopes")
    snapshots = Bundle("snapshots")
    generators = Bundle("generators")
    # What each thread works in: nothing, or a context, which makes it a request.
    contexts = (None,) * THREADS

    def __init__(self):
        super().__init__()
        self.pools = [ThreadPoolExecutor(1) for _ in range(THREADS)]
        self.open = [[marker()] for _ in range(THREADS)]
        self.defaults = dict(DEFAULTS)
        self.running = []
        for variable, default in DEFAULTS.items():
            variable.set_default(default)

    def teardown(self):
        for generator in self.running:
            generator.real.close()
        for thread, pool in enumerate(self.pools):
            for scope in self.open[thread][1:]:
                self.leave(thread, scope)
            for variable in DEFAULTS:
                self.on(thread, variable.reset)
            assert self.on(thread, read_all) == self.defaults
            pool.shutdown()

    def on(self, thread, function, *args):
        if self.contexts[thread] is not None:
            function, args = self.contexts[thread].run, (function, *args)
        return self.pools[thread].submit(function, *args).result(timeout=60)

    def expected(self, scopes):
        values = dict(self.defaults)
        for scope in scopes:
            if scope.replaces is not None:
                carried = self.expected(scope.replaces)
                values.update({v: value for v, value in carried.items() if v.propagate})
            values.update(scope.binds)
            for stack, item in scope.pushes.items():
                values[stack] += (item,)
            values.update(scope.sets)
        return values

    def is_open(self, scope):
        return any(scope in scopes for scopes in self.open)

    @invariant()
    def every_thread_agrees_with_the_model(self):
        for thread in range(THREADS):
            assert self.on(thread, read_all) == self.expected(self.open[thread])

    @rule(target=scopes, thread=threads, binding=bindings)
    def bind(self, thread, binding):
        variable, value = binding
        return self.enter_new(thread, Scope(variable.scope(value), {variable: value}))

    @rule(target=scopes, thread=threads, stack=stacks, item=numbers)
    def push(self, thread, stack, item):
        return self.enter_new(thread, Scope(stack.push(item), pushes={stack: item}))

    @rule(target=scopes, thread=threads, pairs=st.lists(bindings, max_size=4), lazy=st.booleans())
    def bind_several(self, thread, pairs, lazy):
        mapping = dict(pairs)
        return self.enter_new(
            thread, Scope(hotscope.scope(mapping.copy if lazy else mapping), mapping)
        )

    @rule(target=scopes, thread=threads, values=option_values)
    def open_options(self, thread, values):
        binds = {OPTIONS.variables[name]: value for name, value in values.items()}
        return self.enter_new(thread, Scope(OPTIONS.scope(**values), binds, bounds=(X, Y)))

    @rule(thread=threads, assignment=assignments)
    def set_or_reset(self, thread, assignment):
        self.on(thread, assign(self.open[thread], *assignment))

    @rule(thread=threads, values=option_values)
    def update_options(self, thread, values):
        for name, value in values.items():
            assign(self.open[thread], OPTIONS.variables[name], value)
        self.on(thread, lambda: OPTIONS.update(**values))

    @rule(thread=threads)
    def reset_options(self, thread):
        for variable in (X, Y):
            assign(self.open[thread], variable, None)
        self.on(thread, OPTIONS.reset)

    @rule(source=threads, thread=threads, only=st.sets(st.integers(0, 3)), assignment=assignments)
    def propagate_only_and_set(self, source, thread, only, assignment):
        chosen = [[PLAIN, BARE, STACK, X][i] for i in sorted(only)]
        captured = {variable: self.expected(self.open[source])[variable] for variable in chosen}
        inside = [*self.open[thread], marker(), Scope(None, captured)]
        action = assign(inside, *assignment)
        task = self.on(
            source, lambda: hotscope.propagate(lambda: action() or read_all(), only=chosen)
        )
        assert self.on(thread, task) == self.expected(inside)

    def enter_new(self, thread, scope):
        self.enter(thread, scope)
        return scope

    @rule(thread=threads, scope=scopes)
    def enter(self, thread, scope):
        if self.is_open(scope):
            with pytest.raises(hotscope.ScopeError, match="already open"):
                self.on(thread, scope.real.__enter__)
        else:
            self.on(thread, scope.real.__enter__)
            scope.sets.clear()
            self.open[thread].append(scope)

    @rule(thread=threads, scope=scopes)
    def leave(self, thread, scope):
        if scope in self.open[thread]:
            self.on(thread, scope.real.__exit__, None, None, None)
            self.open[thread].remove(scope)
        else:
            with pytest.raises(hotscope.ScopeError, match="cannot leave"):
                self.on(thread, scope.real.__exit__, None, None, None)

    @rule(thread=threads, position=st.integers(0, 20))
    def leave_one_of_its_own(self, thread, position):
        if scopes := self.open[thread][1:]:
            self.leave(thread, scopes[position % len(scopes)])

    @rule(thread=threads, binding=bindings)
    def raise_inside_a_scope(self, thread, binding):
        variable, value = binding

        @variable.scope(value)
        def fail():
            raise KeyError(read_all())

        with pytest.raises(KeyError) as caught:
            self.on(thread, fail)
        assert caught.value.args[0] == {**self.expected(self.open[thread]), variable: value}

    @rule(thread=threads, binding=bindings | st.just((BARE, UNSET)))
    def set_default(self, thread, binding):
        variable, value = binding
        assert self.on(thread, variable.set_default, value) == self.defaults[variable]
        self.defaults[variable] = value

    @rule(target=snapshots, thread=threads)
    def take_snapshot(self, thread):
        return Snapshot(self.on(thread, hotscope.snapshot), frozen(self.open[thread]))

    @rule(target=scopes, thread=threads, snapshot=snapshots)
    def enter_snapshot(self, thread, snapshot):
        return self.enter_new(thread, Scope(snapshot.real.scope(), replaces=snapshot.scopes))

    @rule(thread=threads, snapshot=snapshots, binding=bindings)
    def run_under_snapshot_and_leave_a_scope_open(self, thread, snapshot, binding):
        variable, value = binding
        left_open = variable.scope(value)
        seen = self.on(thread, snapshot.real.run, lambda: left_open.__enter__() or read_all())
        inside = [Scope(None, replaces=snapshot.scopes), Scope(None, {variable: value})]
        assert seen == self.expected(self.open[thread] + inside)

    @rule(target=generators, thread=threads, binding=st.none() | bindings)
    def start_generator(self, thread, binding):
        decorator = hotscope.isolated if binding is None else binding[0].scope(binding[1])
        generator = Generator(
            decorator(obey)(), [marker(), Scope(None, dict([binding] if binding else []))]
        )
        self.on(thread, next, generator.real)
        self.running.append(generator)
        return generator

    def resume(self, thread, generator, action):
        """Run `action` in the generator, whose model already shows the effect."""
        result, seen = self.on(thread, generator.real.send, lambda: (action(), read_all()))
        assert seen == self.expected(self.open[thread] + generator.scopes)
        return result

    @rule(thread=threads, generator=generators, stack=stacks, item=numbers)
    def push_in_generator(self, thread, generator, stack, item):
        generator.scopes.append(scope := Scope(stack.push(item), pushes={stack: item}))
        self.resume(thread, generator, scope.real.__enter__)

    @rule(thread=threads, generator=generators, assignment=assignments)
    def set_or_reset_in_generator(self, thread, generator, assignment):
        self.resume(thread, generator, assign(generator.scopes, *assignment))

    @rule(thread=threads, generator=generators, snapshot=snapshots)
    def enter_snapshot_in_generator(self, thread, generator, snapshot):
        generator.scopes.append(scope := Scope(snapshot.real.scope(), replaces=snapshot.scopes))
        self.resume(thread, generator, scope.real.__enter__)

    @rule(thread=threads, generator=generators, position=st.integers(0, 20))
    def leave_in_generator(self, thread, generator, position):
        """The scope is the generator's own, or one of the thread that resumes it."""
        if scopes := self.open[thread][1:] + generator.scopes[2:]:
            scope = scopes[position % len(scopes)]
            (generator.scopes if scope in generator.scopes else self.open[thread]).remove(scope)
            self.resume(thread, generator, lambda: scope.real.__exit__(None, None, None))

    @rule(target=snapshots, thread=threads, generator=generators)
    def take_snapshot_in_generator(self, thread, generator):
        real = self.resume(thread, generator, hotscope.snapshot)
        return Snapshot(real, frozen(self.open[thread] + generator.scopes))


@both_owners
def test_the_core_and_the_model_agree(each_owner):
    limits = settings(SEEDED, max_examples=100, stateful_step_count=60)
    run_state_machine_as_test(loaded_for(__file__, each_owner)["Machine"], settings=limits)


@pytest.mark.parametrize("in_requests", [True, False])
def test_they_agree_on_variables_with_no_owner(in_requests):
    """The requests come first, so that the plain threads find what requests have bound."""

    class Unowned(loaded_for(__file__, None)["Machine"]):
        def __init__(self):
            if in_requests:
                self.contexts = [contextvars.Context() for _ in range(THREADS)]
            super().__init__()

    limits = settings(SEEDED, max_examples=50, stateful_step_count=60)
    run_state_machine_as_test(Unowned, settings=limits)
