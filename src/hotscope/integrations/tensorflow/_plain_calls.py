"""Which calls are plain: those whose signature settles TensorFlow's choice of a trace.

A signature holds its leaves and types strongly, so it may only have those that keep nothing alive.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

from ..._frameworks import tensorflow_calls as calls
from ..._frameworks.versions import import_framework
from ..._keys.signatures import is_registered

tf = import_framework("tensorflow", "TensorFlow")

# TensorFlow types such a tensor by what it points to, which no signature shows.
_OPAQUE = tf.resource, tf.variant
# With one of these, TensorFlow does not take a named tuple apart by its fields.
_PROTOCOLS = "__tf_tracing_type__", "__wrapped__"


def is_plain(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return (
        all(map(_is_plain, (*args, *kwargs.values())))
        # TensorFlow renames other keywords, and logs that it does.
        and all(name.isidentifier() and name[0].isalpha() for name in kwargs)
        # Defaults are in no signature, so they must be unable to change.
        and all(map(_is_constant, calls.defaults_of(function)))
    )


def _is_constant(value: Any) -> bool:
    cls = type(value)
    if cls is tuple:
        return all(map(_is_constant, value))
    if cls is float:
        return bool(value == value)  # As a dict's key, one NaN is not another.
    if cls is tf.DType:
        return value not in _OPAQUE and not is_registered(cls)
    if cls is bytes:
        return not is_registered(cls)
    return value is None or cls is bool or cls is int or cls is str


def _is_plain(value: Any) -> bool:
    cls = type(value)
    if cls is tuple or cls is list:
        return all(map(_is_plain, value))
    if cls is dict:
        return all(map(_is_constant, value)) and all(map(_is_plain, value.values()))
    if is_registered(cls):
        return False
    if cls is calls.EagerTensor or cls is calls.ResourceVariable or cls is tf.TensorSpec:
        return _is_constant(value.dtype)
    if cls is calls.OwnedIterator:
        return _is_plain(value.element_spec)
    if cls is OrderedDict:
        return not vars(value) and _is_plain(dict(value))
    if _is_lasting_named_tuple(cls):
        return all(map(_is_plain, value))
    return _is_constant(value)


def _is_lasting_named_tuple(cls: type) -> bool:
    return (
        cls.__bases__ == (tuple,)
        and hasattr(cls, "_fields")
        and not cls.__dictoffset__
        and not any(hasattr(cls, name) for name in _PROTOCOLS)
        and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    )
