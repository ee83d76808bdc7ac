"""The names that stored pickles use. They stay here for good."""

from ._carry.pickles import load_propagated, load_snapshot, load_variable

__all__ = ["load_propagated", "load_snapshot", "load_variable"]
