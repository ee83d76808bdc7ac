import contextlib
import gc
import inspect
import itertools
import random
import weakref

import pytest
from support import Value, both_owners, native_only, on_new_thread, thread_owner_only, unique_name

import hotscope

pytestmark = both_owners


def leave(scope):
    scope.__exit__(None, None, None)


def test_an_exception_passes_through_and_unbinds(var):
    with pytest.raises(KeyError), var.scope("bound"):
        raise KeyError
    assert var.get() == "default"


def test_a_mapping_binds_all_or_nothing(var, flag, stack):
    with hotscope.scope({var: 1, flag: True, stack: [2]}):
        assert (var.get(), flag.get(), stack.get()) == (1, True, (2,))
    with pytest.raises(TypeError, match=flag.name), hotscope.scope(lambda: {var: 1, flag: 2}):
        pass
    assert (var.get(), flag.get(), stack.get()) == ("default", False, ())


@pytest.mark.parametrize("count", [0, 1, 8, 9, 200])
def test_a_mapping_may_have_any_size(count):
    variables = [hotscope.Var(unique_name(), None, propagate=i % 3 > 0) for i in range(count)]
    with hotscope.scope({variable: i for i, variable in enumerate(variables)}):
        assert [variable.get() for variable in variables] == list(range(count))
    assert [variable.get() for variable in variables] == [None] * count


@pytest.mark.parametrize("bindings", [None, [1], {"name": 1}, lambda: None])
def test_scope_says_what_it_needs(bindings):
    with pytest.raises(TypeError, match="variables"), hotscope.scope(bindings):
        pass


def test_a_function_gives_the_bindings_on_each_entry(var):
    doubled = hotscope.scope(lambda: {var: var.get() * 2})
    for start in (1, 5):
        with var.scope(start), doubled:
            assert var.get() == start * 2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_each_scope_removes_its_own_binding(var, stack, order):
    scopes = [(var.scope(i), stack.push(i)) for i in range(3)]
    for scope in itertools.chain(*scopes):
        scope.__enter__()
    remaining = [0, 1, 2]
    for i in order:
        leave(scopes[i][0])
        leave(scopes[i][1])
        remaining.remove(i)
        assert stack.get() == tuple(remaining)
        assert var.get() == (remaining[-1] if remaining else "default")


def test_leaving_on_another_thread_changes_neither(var):
    scope = var.scope("mine")

    def trespass():
        with var.scope("theirs"):
            with pytest.raises(hotscope.ScopeError, match=f"{var.name}.*not the {var.owner}"):
                leave(scope)
            return var.get()

    with scope:
        assert on_new_thread(trespass) == "theirs"
        with pytest.raises(hotscope.ScopeError, match=f"not the {var.owner}"):
            on_new_thread(leave, scope)
        assert var.get() == "mine"
    assert var.get() == "default"


@pytest.mark.parametrize("form", ["single", "mapping", "function"])
def test_a_scope_is_reusable_but_not_reentrant(var, form):
    scope = {
        "single": var.scope(1),
        "mapping": hotscope.scope({var: 1}),
        "function": hotscope.scope(lambda: {var: 1}),
    }[form]
    for _ in range(2):
        with scope:
            for enter in (scope.__enter__, lambda: on_new_thread(scope.__enter__)):
                with pytest.raises(hotscope.ScopeError, match=f"{var.name}.*already open"):
                    enter()
            assert var.get() == 1
        with pytest.raises(hotscope.ScopeError, match="not open"):
            leave(scope)
        assert var.get() == "default"


def test_a_scope_works_with_exit_stack(var):
    with contextlib.ExitStack() as stack:
        stack.enter_context(var.scope(1))
        assert var.get() == 1
    assert var.get() == "default"


def test_scope_methods_check_their_arguments(var):
    scope = var.scope(1)
    for call in (
        lambda: scope.__enter__(1),
        lambda: scope.__enter__(x=1),
        scope.__exit__,
        hotscope.Scope.__enter__,
        hotscope.Scope,
    ):
        with pytest.raises(TypeError):
            call()
    assert var.get() == "default"


def test_a_decorator_opens_a_fresh_scope_per_call(stack):
    @stack.push("x")
    def recurse(depth, *, extra=0):
        """Doc."""
        return recurse(depth - 1) if depth else stack.get()

    assert recurse(2) == ("x",) * 3
    assert stack.get() == ()
    assert (recurse.__name__, recurse.__doc__) == ("recurse", "Doc.")
    assert str(inspect.signature(recurse)) == "(depth, *, extra=0)"


def test_a_decorator_works_on_every_kind_of_method(var):
    class Owner:
        @var.scope(1)
        def plain(self):
            return var.get()

        @var.scope(2)
        @staticmethod
        def static():
            return var.get()

        @var.scope(3)
        @classmethod
        def of_class(cls):
            return var.get()

    assert (Owner().plain(), Owner().static(), Owner.of_class()) == (1, 2, 3)


@pytest.mark.parametrize("target", [3, Value])
def test_a_decorator_refuses_what_is_not_a_function(var, target):
    with pytest.raises(TypeError, match="decorates functions"):
        var.scope(1)(target)


def test_a_value_is_released_when_its_scope_ends(var, stack):
    value = Value()
    alive = weakref.ref(value)
    with var.scope(value), stack.push(value), hotscope.scope({var: value}):
        assert var.get() is stack.get()[0] is value
    del value
    assert alive() is None


def test_a_scope_in_a_cycle_with_its_value_is_collected(var):
    value = Value()
    value.exit = var.scope(value).__exit__
    alive = weakref.ref(value)
    del value
    gc.collect()
    assert alive() is None


def test_a_long_chain_of_scopes_is_freed_without_recursion(var):
    value = scope = Value()
    alive = weakref.ref(value)
    for _ in range(300_000):
        scope = var.scope(scope)
    with scope:
        assert isinstance(var.get(), hotscope.Scope)
    del value, scope
    assert alive() is None


@native_only
def test_dropping_an_open_scope_warns_and_unbinds(var):
    scope = var.scope("dropped")
    scope.__enter__()
    with var.scope("later"):
        with pytest.warns(ResourceWarning, match=var.name):
            del scope
        assert var.get() == "later"
    assert var.get() == "default"


@native_only
def test_a_scope_dropped_on_another_thread_is_unbound_on_its_own(var):
    holder = [var.scope("dropped")]
    holder[0].__enter__()
    assert var.get() == "dropped"
    with pytest.warns(ResourceWarning, match=var.name):
        on_new_thread(holder.clear)
    assert var.get() == "default"


@thread_owner_only
def test_a_scope_whose_exit_failed_stays_bound_until_it_is_dropped(var, other, recwarn):
    def leave():
        with pytest.raises(hotscope.ScopeError, match="not the thread that entered it") as raised:
            holder[0].__exit__(None, None, None)
        return raised.value

    keys, holder = hotscope.KeyBuilder(var), [var.scope("dropped")]
    plain = keys.key()
    holder[0].__enter__()
    var.set("set")
    with other.scope("later"):
        error = on_new_thread(leave)
        assert var.get() == "set" and keys.key() != plain
        on_new_thread(holder.clear)
        assert (var.get(), other.get(), keys.key()) == ("default", "later", plain)
    assert error.__traceback__ is not None


def test_a_scope_error_is_still_a_runtime_error(var):
    with pytest.raises(RuntimeError) as raised:
        var.scope(1).__exit__(None, None, None)
    assert raised.type is hotscope.ScopeError


@pytest.mark.parametrize("seed", range(10))
def test_many_scopes_may_be_left_from_far_beneath_the_others(var, other, stack, seed):
    randomly, local = random.Random(seed), hotscope.Var(unique_name(), "default", propagate=False)
    variables, keys = (var, other, local), hotscope.KeyBuilder(var, other, local, stack)
    opened, snapshots = [], []

    def expected():
        newest = {variable: value() for variable, value, _ in opened}
        items = tuple(value() for variable, value, _ in opened if variable is stack)
        return [*(newest.get(variable, "default") for variable in variables), items]

    for step in range(400):
        if step < 80 or (step < 300 and randomly.random() < 0.45) or not opened:
            variable, value = randomly.choice([*variables, stack]), Value()
            scope = stack.push(value) if variable is stack else variable.scope(value)
            scope.__enter__()
            opened.append((variable, weakref.ref(value), scope))
            del value, scope
        else:
            variable, value, scope = opened.pop(
                min(randomly.choice([0, 0, 3, 999]), len(opened) - 1)
            )
            leave(scope)
            del scope
            # A key of both owners keeps a thread's values for as long as the context's bindings.
            assert value() is None or snapshots or variable.owner != var.owner
        if seed % 2 and step % 50 == 0:
            snapshots.append((hotscope.snapshot(), expected()))
        assert [value for _, value in keys.key().items()] == expected()
    for _, _, scope in opened:
        leave(scope)
    assert (hotscope.snapshot().items(), local.get()) == ((), "default")
    assert all(taken.run(stack.get) == values[-1] for taken, values in snapshots)
