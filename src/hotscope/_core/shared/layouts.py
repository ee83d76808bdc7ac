"""Where the instances of a class keep their state, and how they compare."""

from __future__ import annotations

import _thread
import _weakref
import gc
import itertools
import sys
from collections import OrderedDict, deque
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)

from . import PACKAGE, UNSET
from .equality import TUPLE, comparison_of
from .weak import Handle, Pin, holder_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_MAX_LAYOUTS = 512
_flattened = itertools.chain.from_iterable

# These read through the base class, since a subclass's own methods may be tracked getters.
_ITEMS: dict[type, Callable[[Any], Iterable[Any]]] = {
    OrderedDict: lambda pairs: _flattened(list(OrderedDict.items(pairs))),
    dict: lambda pairs: _flattened(list(dict.items(pairs))),
    list: list.copy,
    set: lambda items: list(set.__iter__(items)),
    tuple: tuple.__iter__,
    deque: deque.__iter__,
    MappingProxyType: gc.get_referents,
    MethodType: lambda method: (method.__func__, holder_of(method.__self__)),
}
# Their attributes are at most caches. A class is only looked for once its module is imported.
_IMMUTABLE = ("enum", "Enum"), ("numbers", "Number"), ("pathlib", "PurePath")


class Layout:
    """Of one class."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.container = next((base for base in _ITEMS if issubclass(cls, base)), None)
        self.is_iterator = hasattr(cls, "__next__")
        self.is_dataclass = hasattr(cls, "__dataclass_fields__")
        self.is_tuple = comparison_of(cls) == TUPLE
        self.is_frozen = self.is_tuple or (self.is_dataclass and cls.__dataclass_params__.frozen)
        self.has_own_equality = cls.__eq__ is not object.__eq__
        # Extension types may have state that no attribute shows.
        self.is_opaque = self.container is None and any(map(_is_extension_type, cls.__mro__))

        is_ours = cls.__module__ == PACKAGE and not self.is_tuple
        is_code = issubclass(cls, (type, ModuleType, FunctionType))
        is_immutable = any(
            issubclass(cls, getattr(sys.modules.get(m), n, ())) for m, n in _IMMUTABLE
        )
        is_closed = is_ours or is_code or is_immutable or issubclass(cls, _weakref.ref)
        self.slots = () if is_closed else _slots_of(cls)
        self.dict_reader = None if is_closed else _dict_reader_of(cls)
        self.has_attributes = bool(self.slots or self.dict_reader)
        # It can be assigned to, as a tensor or a decimal context can, but no part shows that.
        sets_fields = cls.__setattr__ is not object.__setattr__ and not self.has_own_equality
        self.has_hidden_state = (
            self.is_opaque
            and not is_closed
            and (hasattr(cls, "__setitem__") or (sets_fields and not self.has_attributes))
        )
        # A leaf has no parts, and is held and compared as any value is.
        self.is_leaf = cls in (Handle, Pin) or (
            cls.__hash__ is not None
            and not (self.container or self.has_attributes or self.is_iterator)
            and not self.has_hidden_state
            and (is_immutable or self.has_own_equality or not cls.__weakrefoffset__)
        )
        # `core.plain_parts` finds all the parts.
        self.is_plain = cls in (tuple, list, dict) or (
            self.dict_reader is vars and not (self.container or self.slots)
        )


def _is_extension_type(cls: type) -> bool:
    is_native = type(vars(cls).get("__new__")) is BuiltinFunctionType or "__module__" not in vars(
        cls
    )
    return is_native and cls not in (object, SimpleNamespace) and cls.__module__ != "typing"


def _slots_of(cls: type) -> tuple[MemberDescriptorType, ...]:
    declared = [vars(base).values() for base in cls.__mro__ if "__slots__" in vars(base)]
    return tuple(slot for slot in _flattened(declared) if type(slot) is MemberDescriptorType)


def _dict_reader_of(cls: Any) -> Callable[[Any], object] | None:
    if issubclass(cls, _thread._local):
        return lambda local: _thread._local.__getattribute__(local, "__dict__")
    if not cls.__dictoffset__:
        return None
    # A proxy may have a `__dict__` or a `__getattribute__` that runs its own code.
    found = [vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)]
    builtin = [one for one in found if type(one) in (GetSetDescriptorType, MemberDescriptorType)]
    if builtin and builtin[0] is found[0] and type(cls.__getattribute__) is not FunctionType:
        return vars
    return builtin[0].__get__ if builtin else None


_layouts: dict[int, Layout] = {}


def layout_of(cls: type) -> Layout:
    if (layout := _layouts.get(id(cls))) is None:
        if len(_layouts) >= _MAX_LAYOUTS:  # Each keeps its class alive.
            _layouts.clear()
        layout = _layouts[id(cls)] = Layout(cls)
    return layout


def all_parts(thing: Any) -> tuple[Any, ...]:
    """Return the items of `thing`, then its slots, then the dict of its other attributes."""
    layout = layout_of(type(thing))
    parts = list(_ITEMS[layout.container](thing)) if layout.container else []
    for slot in layout.slots:
        try:
            parts.append(slot.__get__(thing))
        except AttributeError:
            parts.append(UNSET)
    if layout.dict_reader is not None:
        parts.append(layout.dict_reader(thing))
    return tuple(parts)


def no_parts(thing: object) -> tuple[Any, ...]:
    return ()
