"""Keras 3's `global_state`, and how its stateless, autocast and symbolic scopes are kept."""

import functools

import hotscope
from ports import replaces

# `clear_session` acts on all threads, so an attribute counts only in the session that set it.
session = hotscope.Var("keras.session", object(), propagate=False)
attributes = {}


def attribute(name):
    if name not in attributes:
        attributes[name] = hotscope.Var(f"keras.attribute.{name}", (None, None), propagate=False)
    return attributes[name]


def set_global_attribute(name, value):
    attribute(name).set((session.get(), value))


def get_global_attribute(name, default=None, set_to_default=False):
    owner, value = attribute(name).get()
    if value is not None and owner is session.get():
        return value
    if set_to_default:
        set_global_attribute(name, default)
    return default


@replaces("keras.src.backend.common.global_state")
def _(stock):
    clear_back_end = stock.clear_session

    @functools.wraps(clear_back_end)
    def clear_session(free_memory=True):
        session.set_default(object())
        for variable in list(attributes.values()):
            variable.reset()
        clear_back_end(free_memory)

    stock.set_global_attribute = set_global_attribute
    stock.get_global_attribute = get_global_attribute
    stock.clear_session = clear_session


def port_scope(kind, on_leaving=lambda scope: None):
    current, inside = hotscope.Var(f"keras.{kind}", None), hotscope.Flag(f"keras.in_{kind}")

    def enter(self):
        opened = hotscope.scope({current: self, inside: True})
        vars(self).setdefault("_scopes", []).append(opened)
        opened.__enter__()
        return self

    def leave(self, *exc_info):
        self._scopes.pop().__exit__(*exc_info)
        if not inside.get():
            on_leaving(self)

    @replaces(f"keras.src.backend.common.{kind}_scope")
    def _(stock):
        cls = getattr(stock, f"{kind.title()}Scope")
        cls.__enter__, cls.__exit__ = enter, leave
        vars(stock).update({f"get_{kind}_scope": current.get, f"in_{kind}_scope": inside.get})


def initialize_variables(scope):
    from keras.src.backend.common.variables import initialize_all_variables

    if scope.initialize_variables:
        initialize_all_variables()


port_scope("stateless", initialize_variables)
port_scope("autocast")
port_scope("symbolic")
