import contextlib
import gc
import weakref

import pytest
from support import Value

import hotscope
from hotscope import trace_cache, tracing
from hotscope.tracing import (
    colocate_with,
    device,
    device_stack,
    execution_context,
    graph_scope,
    init_scope,
    mark_as_unsaveable,
    replica_scope,
    strategy_scope,
    trace_scope,
    xla_scope,
)

EAGER = tracing.ExecutionContext(None, (), (), False, None, 0)


def pick(op):
    return "gpu"


def state():
    readers = ["device_stack", "colocation_stack", "variable_creators", "is_tracing", "graph_key"]
    readers += [name for name in tracing.__all__ if name.startswith("current_")]
    return {name: getattr(tracing, name)() for name in readers}


def within(scopes, function):
    with contextlib.ExitStack() as stack:
        for scope in scopes:
            stack.enter_context(scope)
        return function()


def reasons(graph):
    try:
        tracing.check_saveable(graph)
    except ValueError as error:
        return str(error).partition("cannot be saved: ")[2]
    return None


@pytest.mark.parametrize(
    ("scopes", "fields"),
    [
        ([device("a"), device(pick), colocate_with("op"), xla_scope("x", unique=True)], {}),
        ([strategy_scope("s"), device("a")], {"in_cross_replica_context": True}),
        ([device("a"), strategy_scope("s", True), replica_scope(0)], {"device_functions": ("a",)}),
        ([replica_scope(0), strategy_scope("s")], {"in_cross_replica_context": True}),
        ([graph_scope("g"), device("a"), trace_scope("f")], {"parent_graph": "g"}),
        (
            [graph_scope("g"), colocate_with("op"), device("a"), device(pick), trace_scope("f")],
            {"parent_graph": "g", "device_functions": ("a", pick), "colocation_stack": ("op",)},
        ),
        ([device(pick), strategy_scope("s"), graph_scope("g")], {"parent_graph": "g"}),
        ([xla_scope("x", unique=True), trace_scope("f"), xla_scope("y")], {}),
        ([hotscope.save_context(object())], {"variable_policy": hotscope.VariablePolicy.NONE}),
    ],
)
def test_the_execution_context(scopes, fields):
    assert within(scopes, execution_context) == EAGER._replace(**fields)
    assert execution_context() == EAGER


def test_unique_xla_contexts_and_graphs_have_numbers_of_their_own():
    def numbers(thing):
        with graph_scope(thing), xla_scope(thing, unique=True), trace_scope("f"):
            return execution_context().xla_context_id, tracing.graph_key()

    kept, unhashable = Value(), []
    assert (numbers(kept), numbers(unhashable)) == (numbers(kept), numbers(unhashable))
    xla_ids, graph_keys = zip(*[numbers(Value()) for _ in range(50)], strict=True)
    assert len({0, *xla_ids}) == len({tracing.graph_key(), *graph_keys}) == 51


@pytest.mark.parametrize(
    ("outer", "devices", "colocations"),
    [
        ([colocate_with("op"), device("a"), device(pick)], (), ()),
        ([device("a"), strategy_scope("s")], ("a",), ()),
        ([graph_scope("g"), colocate_with("op"), device("a")], (), ("op",)),
        ([trace_scope("f"), device("a"), device(pick)], ("a", pick), ()),
    ],
)
def test_what_a_trace_inherits(var, outer, devices, colocations):
    outer = [*outer, tracing.variable_creator_scope(pick), replica_scope(1), var.scope(2)]
    changes = {"device_stack": devices, "colocation_stack": colocations, "is_tracing": True}
    expected = {**within(outer, state), **changes, "current_graph": "inner"}
    assert within([*outer, trace_scope("inner")], lambda: (state(), var.get())) == (expected, 2)


OUTER = [colocate_with("op"), device("a")]
TRACES = [trace_scope("f"), strategy_scope("s"), colocate_with("inner"), xla_scope("x")]
TRACES += [tracing.variable_creator_scope(pick), trace_scope("h")]


@pytest.mark.parametrize(
    "inner",
    [[], [colocate_with("inner"), device("a")], TRACES, [*TRACES, init_scope(), trace_scope("i")]],
)
def test_init_scope_lifts_back_to_the_outermost_graph(inner):
    outer = [graph_scope("g"), *OUTER]
    expected = within(outer if TRACES[0] in inner else outer + inner, state)
    assert within([*outer, *inner, init_scope()], state) == expected


def test_init_scope_keeps_the_strategy_and_creators_when_it_lifts_to_eager():
    changes = {"is_tracing": False, "current_graph": None, "device_stack": ("a",)}
    expected = {**within(OUTER + TRACES, state), **changes}
    assert within([*OUTER, *TRACES, init_scope()], state) == expected


@pytest.mark.parametrize("hiding", [trace_scope("h"), colocate_with("op")])
def test_init_scope_keeps_the_innermost_device_stack_that_is_not_empty(hiding):
    scopes = [device("a"), trace_scope("f"), device("b"), hiding, init_scope()]
    assert within(scopes, device_stack) == ("b",)


def test_everything_is_back_after_an_exception():
    scopes = [graph_scope("g"), device("a"), strategy_scope("s"), trace_scope("f"), init_scope()]
    before = state()
    with pytest.raises(ZeroDivisionError):
        within(scopes, lambda: 1 / 0)
    assert state() == before


def test_a_finished_graph_is_freed():
    outer, inner = Value(), Value()
    with graph_scope(outer), xla_scope(outer, unique=True), trace_scope(inner):
        mark_as_unsaveable("reason")
        assert execution_context().parent_graph is outer
        assert state()["current_graph"] is inner
    alive = weakref.ref(outer), weakref.ref(inner)
    del outer, inner
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def function(body=int):
    """What a framework's `function` decorator would be."""

    @trace_cache
    def trace():
        execution_context()
        with trace_scope(graph := Value()):
            graph.result = body()
        return graph

    return trace


@pytest.mark.parametrize("outer", [[], [graph_scope("g")]], ids=["eager", "graph"])
def test_one_trace_serves_every_plain_device(outer):
    inner = function(device_stack)
    traced = function(lambda: [within([device(name)], inner) for name in "xy"])
    assert len({within([*outer, device(name)], traced) for name in "ab"}) == 1
    assert within([*outer, trace_scope("another")], inner).result == ()
    assert inner.cache_info().misses == 1


def test_a_trace_is_keyed_on_what_it_inherits_and_on_the_execution_context():
    traced = function(device_stack)
    for name in "ab":
        assert within([strategy_scope("s"), device(name)], traced).result == (name,)
    traced()
    within([hotscope.save_context(object())], traced)
    assert "VariablePolicy.NONE" in traced.explain()
    assert traced.cache_info().misses == 4


def test_the_execution_context_inside_the_calls_own_scopes_is_not_stale():
    cached = trace_cache(strategy_scope("s", per_device=True)(execution_context))
    assert [within([device(name)], cached).device_functions for name in "ab"] == [("a",), ("b",)]


def test_init_scope_makes_a_trace_depend_on_the_device_it_lifts_to():
    traced = function(init_scope()(device_stack))
    assert [within([device(name)], traced).result for name in "ab"] == [("a",), ("b",)]


def test_a_mark_reaches_the_graphs_around_it():
    outer, middle, inner, sibling = (Value() for _ in range(4))
    mark_as_unsaveable("eager")
    with graph_scope(outer), trace_scope(middle):
        with trace_scope(sibling), hotscope.save_context(None):
            mark_as_unsaveable("saving")
        with trace_scope(inner):
            mark_as_unsaveable("first")
            mark_as_unsaveable("first")
            with init_scope():
                mark_as_unsaveable("lifted")
    assert list(map(reasons, (outer, middle, inner, sibling))) == [
        "first; lifted",
        "first",
        "first",
        None,
    ]


def test_a_cache_hit_replays_its_marks():
    inner = function(lambda: mark_as_unsaveable("reason"))
    outer = function(inner)
    lifted = function(init_scope()(inner))
    assert reasons(within([hotscope.save_context(None)], outer)) is None
    assert reasons(inner()) == reasons(outer()) == "reason"
    for traced, expected in [(outer, "reason"), (lifted, None), (lifted, None)]:
        with trace_scope(caller := Value()):
            traced()
        assert reasons(caller) == expected
    assert outer.cache_info().misses == 2


@pytest.mark.parametrize(
    "scope",
    [
        device,
        strategy_scope,
        replica_scope,
        xla_scope,
        graph_scope,
        trace_scope,
        tracing.variable_creator_scope,
        mark_as_unsaveable,
    ],
)
def test_none_is_refused(scope):
    with pytest.raises(TypeError, match="None"):
        scope(None)


def test_a_mark_is_replayed_from_inside_untracked():
    traced = function(hotscope.untracked()(lambda: mark_as_unsaveable("reason")))
    for _ in range(2):
        within([trace_scope(caller := Value())], traced)
        assert reasons(caller) == "reason"


def test_graphs_that_compare_equal_share_no_entry():
    graphs = frozenset([1]), frozenset([1])
    for read in (tracing.current_graph, lambda: execution_context().parent_graph):
        cached = trace_cache(read)
        assert [within([graph_scope(graph)], cached) is graph for graph in graphs] == [True, True]


def test_one_trace_serves_every_replica():
    traced = function(execution_context)
    assert len({within([strategy_scope(Value()), replica_scope(i)], traced) for i in range(3)}) == 1
