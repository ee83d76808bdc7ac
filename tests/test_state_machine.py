"""Drives the core and a naive model with the same random operations, on three threads."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

import hotscope
from hotscope import UNSET

PLAIN = hotscope.Var("machine.plain", 0)
BARE = hotscope.Var("machine.bare")
LOCAL = hotscope.Var("machine.local", 0, propagate=False)
STACK = hotscope.Stack("machine.stack")
LOCAL_STACK = hotscope.Stack("machine.local_stack", propagate=False)
DEFAULTS = {PLAIN: 0, BARE: UNSET, LOCAL: 0, STACK: (), LOCAL_STACK: ()}
THREADS = 3

threads = st.integers(0, THREADS - 1)
numbers = st.integers(1, 9)
stacks = st.sampled_from([STACK, LOCAL_STACK])
bindings = st.tuples(st.sampled_from([PLAIN, BARE, LOCAL]), numbers) | st.tuples(
    stacks, st.lists(numbers, max_size=2).map(tuple)
)


@dataclasses.dataclass(eq=False)
class Scope:
    """A real scope, and what it does in the model."""

    real: hotscope.Scope
    binds: dict = dataclasses.field(default_factory=dict)
    pushes: dict = dataclasses.field(default_factory=dict)


def read_all():
    values = {variable: variable.get(UNSET) for variable in DEFAULTS}
    for stack in (STACK, LOCAL_STACK):
        assert stack.top(None) == (values[stack] or [None])[-1]
    return values


class Machine(RuleBasedStateMachine):
    scopes = Bundle("scopes")

    def __init__(self):
        super().__init__()
        self.pools = [ThreadPoolExecutor(1) for _ in range(THREADS)]
        self.open = [[] for _ in range(THREADS)]
        self.defaults = dict(DEFAULTS)
        for variable, default in DEFAULTS.items():
            variable.set_default(default)

    def teardown(self):
        for thread, pool in enumerate(self.pools):
            for scope in list(self.open[thread]):
                self.leave(thread, scope)
            assert self.on(thread, read_all) == self.defaults
            pool.shutdown()

    def on(self, thread, function, *args):
        return self.pools[thread].submit(function, *args).result(timeout=60)

    def expected(self, scopes):
        values = dict(self.defaults)
        for scope in scopes:
            values.update(scope.binds)
            for stack, item in scope.pushes.items():
                values[stack] += (item,)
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

    def enter_new(self, thread, scope):
        self.enter(thread, scope)
        return scope

    @rule(thread=threads, scope=scopes)
    def enter(self, thread, scope):
        if self.is_open(scope):
            with pytest.raises(RuntimeError, match="already open"):
                self.on(thread, scope.real.__enter__)
        else:
            self.on(thread, scope.real.__enter__)
            self.open[thread].append(scope)

    @rule(thread=threads, scope=scopes)
    def leave(self, thread, scope):
        if scope in self.open[thread]:
            self.on(thread, scope.real.__exit__, None, None, None)
            self.open[thread].remove(scope)
        else:
            with pytest.raises(RuntimeError, match="cannot leave"):
                self.on(thread, scope.real.__exit__, None, None, None)

    @rule(thread=threads, position=st.integers(0, 20))
    def leave_one_of_its_own(self, thread, position):
        if scopes := self.open[thread]:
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


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=100, stateful_step_count=40)
