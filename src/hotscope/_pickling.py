"""The names that stored pickles use. They stay here for good."""

from ._carry.pickles import (
    load_external,
    load_options,
    load_overlaid,
    load_propagated,
    load_snapshot,
    load_specialized,
    load_variable,
    load_with_externals,
)

__all__ = [
    "load_external",
    "load_options",
    "load_overlaid",
    "load_propagated",
    "load_snapshot",
    "load_specialized",
    "load_variable",
    "load_with_externals",
]
