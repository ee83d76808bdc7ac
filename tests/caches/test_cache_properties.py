"""Generated programs give the same results with and without their caches."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import both_owners, loaded_for, on_new_thread, unique_name
from support.properties import SEEDED

import hotscope
from hotscope import UNSET

pytestmark = both_owners

OWNER = globals().get("OWNER", "thread")
NAME = unique_name("programs")
VARS = [
    hotscope.Var(f"{NAME}.a", 0, owner=OWNER),
    hotscope.Var(f"{NAME}.b"),
    hotscope.Var(f"{NAME}.local", 0, propagate=False),
]
STACK = hotscope.Stack(f"{NAME}.stack", owner=OWNER)
DEFAULTS = dict(zip([*VARS, STACK], [0, UNSET, 0, ()], strict=True))
KEYS = hotscope.KeyBuilder(VARS[0], STACK)
FUNCTIONS = 3
with VARS[1].scope("foreign"), STACK.push("foreign"):
    FOREIGN = hotscope.snapshot()

values = st.sampled_from([0, 1, True, 2])
variables = st.sampled_from(list(DEFAULTS))
assignments = st.tuples(st.sampled_from(VARS), values) | st.tuples(
    st.just(STACK), st.lists(values, max_size=1).map(tuple)
)
scopes = st.tuples(st.just("bind"), assignments) | st.tuples(st.just("push"), values)
programs = st.recursive(
    st.one_of(
        st.tuples(st.just("read"), variables),
        st.tuples(st.just("call"), st.integers(0, FUNCTIONS - 1)),
        st.tuples(st.just("set"), assignments | st.tuples(variables, st.none())),
        st.sampled_from([("key",), ("argument",), ("top",), ("list",)]),
    ),
    lambda inner: st.one_of(
        st.tuples(st.just("both"), inner, inner),
        st.tuples(st.just("if"), variables, inner, inner),
        st.tuples(st.just("with"), scopes, inner),
        st.tuples(st.sampled_from(["propagate", "only", "foreign snapshot", "generator"]), inner),
    ),
    max_leaves=6,
)
calls = st.tuples(
    st.lists(scopes, max_size=3),
    st.lists(assignments, max_size=1),
    st.integers(0, FUNCTIONS - 1),
    st.integers(0, 1),
)


def scope_of(description):
    kind, detail = description
    return detail[0].scope(detail[1]) if kind == "bind" else STACK.push(detail)


class Interpreter:
    """Runs programs. `outside_reads` is a naive account of what they read from the caller."""

    def __init__(self, bodies, decorate):
        self.outside_reads = set()
        self.bound = []
        self.has_set = False
        self.functions = [
            decorate(lambda x, body=body, rank=rank: self.run(body, x, rank))
            for rank, body in enumerate(bodies)
        ]

    def note(self, *read):
        self.outside_reads.update(set(read) - set(self.bound))

    def run(self, program, x, rank):
        match program:
            case ("read", variable):
                self.note(variable)
                return repr(variable.get(UNSET))
            case ("top",):
                self.note(STACK)
                return repr(STACK.top(None))
            case ("key",):
                self.note(VARS[0], STACK)
                return repr(KEYS.key())
            case ("set", (variable, value)):
                self.has_set = True
                return variable.reset() if value is None else variable.set(value)
            case ("only", body):
                self.note(VARS[0])
                bound, self.bound = self.bound, VARS[:1]
                result = on_new_thread(hotscope.propagate(self.run, only=VARS[:1]), body, x, rank)
                self.bound = bound
                return result
            case ("argument",):
                return x
            case ("call", callee):
                return self.functions[callee](x) if callee < rank else None
            case ("both", first, second):
                return self.run(first, x, rank), self.run(second, x, rank)
            case ("if", variable, then, otherwise):
                self.note(variable)
                return self.run(then if variable.get(None) else otherwise, x, rank)
            case ("with", scope, body):
                self.bound.append(scope[1][0] if scope[0] == "bind" else None)
                with scope_of(scope):
                    result = self.run(body, x, rank)
                self.bound.pop()
                return result
            case ("propagate", body):
                return on_new_thread(hotscope.propagate(self.run), body, x, rank)
            case ("foreign snapshot", body):
                return FOREIGN.run(self.run, body, x, rank)
            case ("generator", body):
                return next(hotscope.isolated(lambda: (yield self.run(body, x, rank)))())
            case ("list",):
                self.outside_reads.update(DEFAULTS)
                return repr(sorted(hotscope.snapshot().items()))
        raise AssertionError(program)


def situations(steps):
    """Set up each step's defaults and scopes, and yield its call inside them."""
    for variable, default in DEFAULTS.items():
        variable.set_default(default)
    for opened, defaults, index, x in steps:
        for variable, value in defaults:
            variable.set_default(value)
        stack = contextlib.ExitStack()
        for scope in opened:
            stack.enter_context(scope_of(scope))
        yield stack, index, x


def outcome(function, x):
    """The result, and what the call has set. Its sets end here."""
    return hotscope.propagate(
        lambda: (function(x), repr([v.get(UNSET) for v in DEFAULTS])), only=[]
    )()


def lazy_compiler(function):
    """Like jax.jit, it traces once for each argument and knows nothing of the context."""
    traces = {}
    return lambda x: traces[x] if x in traces else traces.setdefault(x, function(x))


bodies = st.lists(programs, min_size=FUNCTIONS, max_size=FUNCTIONS)
decorators = st.sampled_from(
    [hotscope.trace_cache, hotscope.trace_cache(maxsize=2), hotscope.specialize(lazy_compiler)]
)


@settings(SEEDED, max_examples=400)
@given(bodies, st.lists(calls, min_size=4, max_size=12), decorators)
def check_results(bodies, steps, decorate):
    plain, cached = Interpreter(bodies, lambda f: f), Interpreter(bodies, decorate)
    for scopes, index, x in situations(steps * 2):
        with scopes:
            assert outcome(cached.functions[index], x) == outcome(plain.functions[index], x)


@settings(SEEDED, max_examples=200)
@given(bodies, st.lists(calls, min_size=1, max_size=6))
def check_misses(bodies, steps):
    plain, cached = Interpreter(bodies, lambda f: f), Interpreter(bodies, hotscope.trace_cache)
    for scopes, index, x in situations(steps):
        with scopes:
            plain.outside_reads.clear()
            expected, _ = outcome(plain.functions[index], x)
            if plain.has_set:
                return
            cached.functions[index](x)
            misses = cached.functions[index].cache_info().misses
            for unread in DEFAULTS.keys() - plain.outside_reads:
                previous = unread.set_default(("changed",))
                with unread.scope(("bound",)):
                    assert cached.functions[index](x) == expected
                unread.set_default(previous)
            assert cached.functions[index].cache_info().misses == misses


@pytest.mark.slow
def test_a_cached_result_equals_the_uncached_one(each_owner):
    loaded_for(__file__, each_owner)["check_results"]()


def test_a_change_to_an_unread_variable_causes_no_miss(each_owner):
    loaded_for(__file__, each_owner)["check_misses"]()
