"""The cores' half of `follow`, without a framework. tests/frameworks has the real ones."""

import threading

import greenlet
import pytest
from support import on_new_thread, unique_name
from support.faults import fail_by_interrupt

import hotscope
import hotscope.concurrent
from hotscope._compilers.following import notifications
from hotscope._core import core


class Listener(threading.local):
    """Keeps the last token that each thread pushed, as JAX does."""

    token = "unbound"

    def __init__(self):
        self.pushes = 0

    def push(self, token):
        self.token, self.pushes = token, self.pushes + 1

    @property
    def value(self):
        token = self.token
        return token.items()[0][1] if isinstance(token, hotscope.ContextKey) else token


def following(variable):
    listener = Listener()
    variable._needs_key = True
    notifications.follow(variable, listener.push, "unbound")
    return listener


def test_every_way_of_changing_a_value_is_pushed(var):
    listener = following(var)

    def heard():
        assert listener.value == (var.get() if var.get() != "default" else "unbound")
        return listener.value

    with var.scope(1):
        taken = hotscope.snapshot()
        var.set(2)
        assert (heard(), taken.run(heard), on_new_thread(taken.run, heard)) == (2, 1, 1)
        generator = var.scope(3)(lambda: (yield heard()))()
        assert (next(generator), heard()) == (3, 2)
        with hotscope.concurrent.isolate_greenlets():
            assert (greenlet.greenlet(heard).switch(), heard()) == ("unbound", 2)
        var.reset()
        assert heard() == 1
    scopes = [var.scope(4), var.scope(5)]
    [scope.__enter__() for scope in scopes]
    assert [scope.__exit__(None, None, None) or heard() for scope in scopes] == [5, "unbound"]


def test_followers_that_share_a_bit_stay_apart_and_others_hear_nothing(other):
    variables = [hotscope.Var(unique_name(), 0) for _ in range(70)]
    listeners = [following(variable) for variable in variables]
    with other.scope(1):
        assert {listener.pushes for listener in listeners} == {1}
    with variables[2].scope(1):
        assert [i for i, listener in enumerate(listeners) if listener.value != "unbound"] == [2]


def test_a_value_that_can_be_no_key_is_refused_before_anything_changes(var, other, stack):
    early = var.scope([])
    listeners = following(var), following(stack)
    for misuse in [
        early.__enter__,
        hotscope.scope({other: 1, var: []}).__enter__,
        stack.push([]).__enter__,
        lambda: var.set([]),
        lambda: var.set_default([]),
    ]:
        with pytest.raises(TypeError, match=f"({var.name}|{stack.name}).*key="):
            misuse()
        assert (var.get(), other.get(), stack.get()) == ("default", "default", ())
        assert [listener.value for listener in listeners] == ["unbound"] * 2


def test_a_change_in_place_reaches_a_follower_and_a_builder_once_a_new_value_is_bound():
    var = hotscope.Var(unique_name(), (), key=tuple)
    listener, keys = following(var), hotscope.KeyBuilder(var)
    with var.scope(items := [1]):
        token, key = listener.token, keys.key()
        items.append(2)
        assert listener.token is token
        with var.scope([*items]):
            assert listener.token != token and keys.key() != key
            assert listener.value == [1, 2]


def test_no_exit_raises_even_if_a_key_function_has_begun_to():
    def key(value):
        return 1 / len(divisors)

    divisors, var = [1], hotscope.Var(unique_name(), 0, key=key)
    listener = following(var)
    with var.scope(1):
        before = listener.token
        with var.scope(2):
            divisors.clear()
        assert listener.token not in (before, "unbound")
    assert listener.token == "unbound"


def test_a_binding_on_another_thread_is_found_while_it_lasts(var):
    with var.scope("own"), hotscope.concurrent.ThreadPoolExecutor(1) as pool:
        assert not core.is_bound_elsewhere(var)
        assert pool.submit(lambda: on_new_thread(core.is_bound_elsewhere, var)).result()
        assert not core.is_bound_elsewhere(var)
    on_new_thread(var.set, 1)
    assert not core.is_bound_elsewhere(var)


def test_a_change_that_a_finalizer_makes_meanwhile_has_the_last_word():
    def key(value):
        if len(calls := calls_by_value.setdefault(value, [])) == 1 and value == "outer":
            scopes.pop().__exit__(None, None, None)
        calls.append(value)
        return value

    calls_by_value, var = {}, hotscope.Var(unique_name(), "default", key=key)
    listener, scopes = following(var), [var.scope("outer")]
    scopes[0].__enter__()  # It asks for the key once to check it, and again to push it.
    assert (var.get(), listener.value) == ("default", "unbound")


# An earlier test's follower may share its bit with this one, and be interrupted in its place.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_leaves_no_outdated_token(var):
    tokens = []
    # A builtin, as JAX's setter is, so that no interrupt lands inside it.
    notifications.follow(var, tokens.append, "default")
    for step in range(80):
        scope = var.scope(step)

        def enter_and_leave(_, scope=scope):
            with scope:
                pass

        fail_by_interrupt(step, enter_and_leave, None)
        token = tokens[-1]
        value = token.items()[0][1] if isinstance(token, hotscope.ContextKey) else token
        assert type(token) is object or value == var.get()
        if var.get() != "default":  # The pure core may leave it bound.
            scope.__exit__(None, None, None)
