"""Flax 0.12's flags and logical axis rules, which a bare `jax.jit` then follows.

It is Flax's users who call `jax.jit`, so `specialize` would need a change to each of their
programs. `follow` needs none, but it cannot poll a getter: JAX must be told of each change. So the
rules move into a variable, and the flags, which stay where they are, get a copy in one.
"""

import hotscope
from hotscope.integrations.jax import follow
from ports import replaces


def as_tuples(rules):
    return tuple(map(as_tuples, rules)) if isinstance(rules, (list, tuple)) else rules


class Axes(hotscope.Config, name="flax.axes"):
    rules: tuple = hotscope.option((), key=as_tuples)


axes, flags = Axes(), hotscope.Var("flax.flags", ())
follow(axes, flags)


@replaces("flax.configurations")
def _(stock):
    def update(config, name_or_holder, value, /, write=stock.Config.update):
        write(config, name_or_holder, value)
        flags.set_default(tuple(config._values.items()))

    stock.Config.update = update
    flags.set_default(tuple(stock.config._values.items()))


@replaces("flax.core.spmd")
def _(stock):
    stock._axis_rules = axes
    stock.logical_axis_rules = lambda rules: axes.scope(rules=rules)
