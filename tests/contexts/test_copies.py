"""A change never shows in a copy of the context, though the native core makes most in place."""

import contextvars
import os
import sys
import sysconfig

import pytest
from support import native_only

import hotscope

# With more variables, CPython's mapping has more levels, and other kinds of node.
CROWDS = [0, 1, 15, 40, 63, 300]


def in_crowded_contexts(size, function):
    """The variables are new each time, since their addresses decide the shape of the mapping."""
    crowds = [[contextvars.ContextVar(str(i)) for i in range(size)] for _ in range(20)]
    for crowd in crowds:
        context = contextvars.Context()
        for variable in crowd:
            context.run(variable.set, [])
        context.run(function)


def ours():
    (found,) = [variable for variable in contextvars.copy_context() if variable.name == "hotscope"]
    return found


def filled_with(items):
    context = contextvars.Context()
    for variable, value in items:
        context.run(variable.set, value)
    return context


def copy():
    context = contextvars.copy_context()
    return lambda: context


def copy_that_has_changed():
    context = contextvars.copy_context()
    context.run(contextvars.ContextVar("theirs").set, 1)
    return lambda: context


def copy_of_what_has_changed():
    context = contextvars.copy_context()
    contextvars.ContextVar("mine").set(1)
    return lambda: context


def iterator():
    items = contextvars.copy_context().items()
    return lambda: filled_with(items)


def dictionary():
    values = dict(contextvars.copy_context())
    return lambda: filled_with(values.items())


def token():
    kept = ours().set(ours().get())
    return lambda: filled_with([(kept.var, kept.old_value)])


@pytest.mark.parametrize("size", CROWDS)
@pytest.mark.parametrize(
    "keep", [copy, copy_that_has_changed, copy_of_what_has_changed, iterator, dictionary, token]
)
def test_what_was_kept_of_a_context_stays_as_it_was(var, size, keep):
    def check():
        var.set("before")
        before = keep()
        with var.scope("inside"):
            inside = keep()
        var.set("after")
        assert (before().run(var.get), inside().run(var.get)) == ("before", "inside")
        assert var.get() == "after"

    in_crowded_contexts(size, check)


@pytest.mark.parametrize("size", CROWDS)
def test_a_change_in_a_copy_leaves_the_original(var, size):
    def check():
        var.set("original")
        context = copy_that_has_changed()()
        context.run(var.set, "copy")
        assert (var.get(), context.run(var.get)) == ("original", "copy")

    in_crowded_contexts(size, check)


def test_an_older_copy_does_not_report_to_a_miss(var, other):
    var.set(0)
    older = contextvars.copy_context()
    cached = hotscope.trace_cache(lambda: older.run(other.get))
    assert cached() == other.scope(1)(cached)() == "default"
    assert cached.cache_info().misses == 1


@native_only
@pytest.mark.skipif(
    "TEST_PUBLIC_API_ONLY" in os.environ
    or sysconfig.get_config_var("Py_GIL_DISABLED")
    or sys.version_info >= (3, 16),
    reason="this build always sets the ContextVar",
)
@pytest.mark.parametrize("size", CROWDS[:-1])
def test_a_context_that_nothing_shares_changes_in_place(var, size):
    def check():
        var.set(0)
        holder = id(ours().get())
        with var.scope(1):
            assert id(ours().get()) == holder

    in_crowded_contexts(size, check)
