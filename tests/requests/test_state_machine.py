"""Requests that take turns on one thread, and work that they hand to another, against a model."""

import contextvars
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import unique_name
from support.properties import SEEDED

import hotscope

pytestmark = [pytest.mark.slow, pytest.mark.stress]

THREAD = 0
actors, requests, numbers = st.integers(0, 3), st.integers(1, 3), st.integers(1, 3)
names = st.sampled_from(["x", "y", "stack"])


@dataclasses.dataclass
class Scope:
    real: object = None
    binds: dict = dataclasses.field(default_factory=dict)
    pushes: tuple = ()
    bounds: tuple = ()
    sets: dict = dataclasses.field(default_factory=dict)


def bottom():
    return Scope(bounds=("x", "y", "stack"))


def value_for(name, number):
    return (number,) if name == "stack" else number


class Machine(RuleBasedStateMachine):
    """Each run has variables of its own, so that requests come to bind them at any point."""

    def __init__(self):
        super().__init__()

        class Options(hotscope.Config, name=unique_name()):
            x: int = 0
            y: int = 0

        self.options = Options()
        self.variables = {**self.options.variables, "stack": hotscope.Stack(unique_name())}
        self.keys = hotscope.KeyBuilder(*self.variables.values())
        self.defaults = {"x": 0, "y": 0, "stack": ()}
        self.thread, self.worker = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.worker.submit(int).result()
        self.contexts = [None, *(contextvars.Context() for _ in range(3))]
        # What each actor inherited, and its own scopes.
        self.inherited, self.open = [[] for _ in range(4)], [[bottom()] for _ in range(4)]
        self.cached = hotscope.trace_cache(lambda way: getattr(self, way)())

    def teardown(self):
        for actor in range(4):
            self.leave_all(actor)
        self.thread.shutdown(), self.worker.shutdown()

    def on(self, actor, function, *args):
        run = () if actor == THREAD else (self.contexts[actor].run,)
        return self.thread.submit(*run, function, *args).result(60)

    def values(self):
        return {name: variable.get() for name, variable in self.variables.items()}

    def under_own_scopes(self):
        with self.variables["x"].scope(9), self.variables["stack"].push(9):
            return self.cached("values")

    def in_a_copy_on_the_worker(self):
        return self.worker.submit(contextvars.copy_context().run, self.values).result(60)

    def in_a_new_context(self):
        return contextvars.Context().run(self.values)

    def under_a_snapshot_on_the_worker(self):
        return self.worker.submit(hotscope.propagate(self.under_own_scopes)).result(60)

    def own_scopes(self, actor):
        return [] if actor == THREAD else self.inherited[actor] + self.open[actor]

    def fold(self, scopes):
        values = dict(self.defaults)
        for scope in scopes:
            values.update(scope.binds)
            values["stack"] += scope.pushes
            values.update(scope.sets)
        return values

    def expected(self, actor, *more):
        return self.fold([*self.open[THREAD], *self.own_scopes(actor), *more])

    @invariant()
    def each_actor_agrees_with_the_model(self):
        def read():
            assert self.variables["stack"].top(None) == (self.values()["stack"] or [None])[-1]
            assert [value for _, value in self.keys.key().items()] == [*self.values().values()]
            assert self.options.as_dict().items() <= self.values().items()
            return self.values(), self.cached("values")

        for actor in range(4):
            assert self.on(actor, read) == (self.expected(actor),) * 2

    @rule(actor=actors, way=st.sampled_from(["under_own_scopes", "under_a_snapshot_on_the_worker"]))
    def cache_a_call_that_binds(self, actor, way):
        inside = Scope(binds={"x": 9}, pushes=(9,))
        assert self.on(actor, self.cached, way) == self.expected(actor, inside)

    @rule(actor=actors)
    def cache_work_that_sees_only_one_side(self, actor):
        in_copy = self.on(actor, self.cached, "in_a_copy_on_the_worker")
        assert in_copy == self.fold(self.own_scopes(actor))
        assert self.on(actor, self.cached, "in_a_new_context") == self.expected(THREAD)

    def enter(self, actor, scope):
        self.on(actor, scope.real.__enter__)
        self.open[actor].append(scope)

    @rule(actor=actors, name=names, number=numbers)
    def bind(self, actor, name, number):
        value = value_for(name, number)
        self.enter(actor, Scope(self.variables[name].scope(value), {name: value}, bounds=(name,)))

    @rule(actor=actors, item=numbers)
    def push(self, actor, item):
        real = self.variables["stack"].push(item)
        self.enter(actor, Scope(real, pushes=(item,), bounds=("stack",)))

    @rule(actor=actors, values=st.dictionaries(st.sampled_from("xy"), numbers))
    def open_options(self, actor, values):
        self.enter(actor, Scope(self.options.scope(**values), values, bounds=("x", "y")))

    @rule(actor=actors, name=names, number=st.none() | numbers)
    def set_or_reset(self, actor, name, number):
        sets = next(scope for scope in self.open[actor][::-1] if name in scope.bounds).sets
        if number is None:
            sets.pop(name, None)
            self.on(actor, self.variables[name].reset)
        else:
            sets[name] = value_for(name, number)
            self.on(actor, self.variables[name].set, sets[name])

    @rule(actor=actors, position=st.integers(0, 20))
    def leave(self, actor, position):
        if count := len(self.open[actor]) - 1:
            self.on(actor, self.open[actor].pop(1 + position % count).real.__exit__, *[None] * 3)

    def leave_all(self, actor):
        while self.open[actor][1:]:
            self.leave(actor, 0)

    @rule(name=names, number=numbers)
    def set_default(self, name, number):
        self.defaults[name] = value_for(name, number)
        self.variables[name].set_default(self.defaults[name])

    @rule(parent=actors, child=requests)
    def start_a_request_from(self, parent, child):
        context = self.on(parent, contextvars.copy_context)
        inherited = [dataclasses.replace(s, sets={**s.sets}) for s in self.own_scopes(parent)]
        self.leave_all(child)
        self.contexts[child], self.inherited[child] = context, inherited
        self.open[child] = [bottom()]

    @rule(source=actors, request=requests, from_the_worker=st.booleans())
    def pause_inside_a_snapshot(self, source, request, from_the_worker):
        taken, values = self.on(source, hotscope.snapshot), self.expected(source)
        if from_the_worker:
            take = self.variables["y"].scope(7)(hotscope.snapshot)
            taken, values = self.worker.submit(take).result(), {**self.defaults, "y": 7}
        self.enter(request, Scope(taken.scope(), values))
        self.each_actor_agrees_with_the_model()
        self.leave(request, len(self.open[request]) - 2)


def test_the_core_and_the_model_agree():
    limits = settings(SEEDED, max_examples=100, stateful_step_count=30)
    run_state_machine_as_test(Machine, settings=limits)
