from ._core import core


def rebuild_scope(label, compute, argument):
    """A boundary was once written as (group, variable, None)."""
    if compute is None and isinstance(argument, tuple):
        argument = tuple(core.Boundary(*s[:2]) if isinstance(s[0], str) else s for s in argument)
    return core.computed_scope(label, compute, argument)
