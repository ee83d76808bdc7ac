from ._carry.snapshots import propagate
