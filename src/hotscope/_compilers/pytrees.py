"""`specialize` for compilers that keep a model's arrays in sight, as `equinox.filter_jit` does.

Such a compiler makes a JAX pytree of a callable that is one. If ours were a leaf in its place, a
transformation would find no arrays in it, and silently give no gradients.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._frameworks import jax as internals
from .variants import Compiler


def is_tree(thing: object) -> bool:
    """Return whether JAX looks inside `thing`."""
    trees = internals.private("tree_util")
    return hasattr(trees, "all_leaves") and not trees.all_leaves([thing])


def has_arrays(thing: object) -> bool:
    leaves = sys.modules["jax"].tree_util.tree_leaves
    return any(hasattr(leaf, "shape") for leaf in leaves(thing))


def is_model(function: Any, compiler: Compiler) -> bool:
    """Equinox's own transformations make trees of plain functions too, which hold no array."""
    return is_tree(function) and has_arrays(function) and is_tree(compiler(function))


def call(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


def for_any_model(compiler: Compiler, traced: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return what compiles a given model through `traced`, which is a wrapper of `call`."""
    return lambda model: compiler(sys.modules["jax"].tree_util.Partial(traced, model))


@functools.cache
def register(cls: Any) -> None:
    """Make `cls` a pytree with one child, `_tree`, from which `_rebuild` makes an instance."""
    sys.modules["jax"].tree_util.register_pytree_node(
        cls,
        lambda node: ((node._tree,), node._rebuild),
        lambda rebuild, children: rebuild(*children),
    )
