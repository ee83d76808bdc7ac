"""The names that stored pickles use. They stay here for good."""

from ._carry.pickles import (
    load_options,
    load_overlaid,
    load_propagated,
    load_snapshot,
    load_specialized,
    load_variable,
)

__all__ = [
    "load_options",
    "load_overlaid",
    "load_propagated",
    "load_snapshot",
    "load_specialized",
    "load_variable",
]
