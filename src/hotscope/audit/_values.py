"""Describing the program's values without running any of its code, not even a `repr` or an `==`."""

from __future__ import annotations

import enum
import gc
import itertools
import marshal
import re
import sys
import types
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from .._frameworks.arrays import torch_contents

# How a value shows by default, which tells no secret; and in full, which tells it from any other.
Leaf = tuple[str, str]
# By the path to each part of a result, such as "[0].name".
Fingerprint = dict[str, Leaf]
Parts = Iterable[tuple[str, Any]]

# Set by --show-values.
shows_all = False

_WIDTH = 80
MOST_PARTS = 500
_MOST_ITEMS = 64
_MOST_ELEMENTS = 100_000
_MOST_CHARACTERS = 1000
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
# Extension types whose `repr` says all about them, and calls nothing. The first are no secrets.
_NUMBERS = {"builtins.int", "builtins.float", "builtins.complex", "decimal.Decimal", "torch.dtype"}
_PLAIN = {
    *("builtins.str", "builtins.bytes", "builtins.bytearray", "array.array"),
    *(f"datetime.{name}" for name in ("date", "timedelta", "timezone")),
    *("zoneinfo.ZoneInfo", "torch.device"),
}
_mro_of = vars(type)["__mro__"].__get__
_vars_of = vars(type)["__dict__"].__get__
_name_of = vars(type)["__name__"].__get__


def text_of(leaf: Leaf) -> str:
    return leaf[shows_all]


def leaf_of(value: object) -> Leaf:
    return _split(value)[0]


def fingerprint(
    result: object, objects: dict[str, object] | None = None, most_parts: int = MOST_PARTS
) -> Fingerprint:
    """Describe the first parts of `result`, breadth first. `objects` gets them, by their paths."""
    leaves, seen, todo = {}, set(), [("", result)]
    for path, value in todo:
        leaves[path], parts = _split(value)
        if parts and len(todo) < most_parts and id(value) not in seen:
            seen.add(id(value))
            todo += [(path + step, part) for step, part in parts]
    if objects is not None:
        objects.update(todo)
    return leaves


def holds(result: object, thing: object) -> bool:
    """Return whether `result` may keep `thing` alive."""
    seen: set[int] = set()
    todo = [result]
    for value in todo:
        if value is thing or len(seen) > _MOST_ELEMENTS:
            return True
        if id(value) not in seen and not issubclass(type(value), (type, types.ModuleType)):
            seen.add(id(value))
            is_function = type(value) is types.FunctionType
            todo += (
                [part for _, part in _split(value)[1]] if is_function else gc.get_referents(value)
            )
    return False


class _Layout:
    """What is the same for all instances of a class. It does not refer to the class."""

    def __init__(self, cls: type) -> None:
        self.name = _name_of(cls)
        self.kind = ""
        self.base = 0  # the place in the MRO of the class that `kind` names
        self.members: list[tuple[int, str]] = []
        self.dict_owner: int | None = None
        # It has fields in C, which only the collector can list.
        self.is_extension = False
        for i, base in enumerate(_mro_of(cls)):
            members = _vars_of(base)
            name = f"{vars(type)['__module__'].__get__(base)}.{_name_of(base)}"
            if not self.kind and (name in _NUMBERS or name in _PLAIN or name in _READERS):
                self.kind, self.base = name, i
            if base is not object and type(members.get("__new__")) is types.BuiltinFunctionType:
                self.is_extension = True
            if self.dict_owner is None and type(members.get("__dict__")) in _C_DESCRIPTORS:
                self.dict_owner = i
            self.members += [
                (i, name)
                for name, member in list(members.items())
                if type(member) is types.MemberDescriptorType
                and (not name.endswith("__") or name in ("__func__", "__self__"))
            ]


_C_DESCRIPTORS = types.GetSetDescriptorType, types.MemberDescriptorType
_layouts: dict[int, tuple[object, _Layout]] = {}


def _layout_of(cls: type) -> _Layout:
    if (row := _layouts.get(id(cls))) is None:
        forget, address = _layouts.pop, id(cls)
        row = _layouts[address] = weakref.ref(cls, lambda _: forget(address, None)), _Layout(cls)
    return row[1]


def _split(value: Any) -> tuple[Leaf, Parts]:
    cls = type(value)
    if value is None or cls is bool or cls is float:
        return (text := repr(value), text), ()
    if issubclass(cls, type):
        return ("<class>", f"<class {_name_of(value)}>"), ()
    if issubclass(cls, types.ModuleType):
        return (
            "<module>",
            f"<module {vars(types.ModuleType)['__dict__'].__get__(value).get('__name__')}>",
        ), ()
    layout, mro = _layout_of(cls), _mro_of(cls)
    attributes = _attributes(value, layout, mro)
    base, hidden = mro[layout.base], f"<{layout.name}>"
    if issubclass(cls, enum.Enum):
        return (text := f"{layout.name}.{dict(attributes).get('._name_')}", text), ()
    if layout.kind in _NUMBERS:
        is_huge = base is int and int.bit_length(value) > 1000
        text = _cut(int.__format__(value, "#x") if is_huge else base.__repr__(value))
        return (text, text + hidden * (cls is not base)), attributes
    if layout.kind in _PLAIN:
        return (hidden, _cut(_ADDRESS.sub("0x", base.__repr__(value)))), attributes
    if layout.kind:
        leaf, parts = _READERS[layout.kind](value, base, layout.name)
        return leaf, [*parts, *attributes]
    if layout.is_extension:
        named = {id(cls), *(id(part) for _, part in attributes)}
        if layout.dict_owner is not None:
            named.add(id(_dict_of(value, mro[layout.dict_owner])))
        fields = [part for part in gc.get_referents(value) if id(part) not in named]
        attributes = [*attributes, *((f".<{i}>", f) for i, f in enumerate(fields[:_MOST_ITEMS]))]
    return (hidden, hidden), attributes


def _dict_of(value: object, owner: type) -> Any:
    return _vars_of(owner)["__dict__"].__get__(value)


def _attributes(value: object, layout: _Layout, mro: tuple[type, ...]) -> Parts:
    found = []
    for i, name in layout.members:
        try:
            found.append((f".{name}", _vars_of(mro[i])[name].__get__(value)))
        except (AttributeError, LookupError):
            continue
    if layout.dict_owner is not None:
        own = list(dict.items(_dict_of(value, mro[layout.dict_owner])))
        found += [(f".{name}", item) for name, item in own[:MOST_PARTS] if type(name) is str]
    return found


def _cut(text: str) -> str:
    if len(text) <= _WIDTH:
        return text
    return f"{text[: _WIDTH - 12]}... {zlib.crc32(text.encode(errors='replace')):08x}"


def _summaries(items: list[Any]) -> list[bytes]:
    """For items that get no paths of their own. They share a limit, since they may form cycles."""
    most_parts = max(8, _MOST_ELEMENTS // (len(items) or 1))
    return [b"".join(_summary(item, most_parts)) for item in items]


def _summary(item: object, most_parts: int) -> Iterator[bytes]:
    todo: list[Any] = [item]
    for value in todo:
        cls = type(value)
        if cls is str or cls is bytes:
            value = value[:_MOST_CHARACTERS]
        elif not (cls is int or cls is float):
            layout = _layout_of(cls)
            reader, base = _READERS.get(layout.kind), _mro_of(cls)[layout.base]
            if reader is _sequence or reader is _dict:
                parts = dict.items(value) if reader is _dict else base.__iter__(value)
                todo += itertools.islice(parts, most_parts - len(todo))
                value = base.__len__(value)
            elif reader is _set and most_parts > 1 and base.__len__(value) <= _MOST_ITEMS:
                value = sorted(b"".join(_summary(one, 1)) for one in list(base.__iter__(value)))
            else:
                value = layout.name if reader and reader not in _FLAT else leaf_of(value)[1]
        yield marshal.dumps(value, 2)  # That version does not depend on reference counts.


def _sized(name: str, size: int, data: Iterable[bytes] = ()) -> Leaf:
    checksum = zlib.crc32(b"".join(data))
    return (text := f"<{name} of {size}>"), text + f" {checksum:08x}" * bool(checksum)


def _items(items: list[Any], prefix: str = "") -> Parts:
    parts = [(f"{prefix}[{i}]", item) for i, item in enumerate(items[:_MOST_ITEMS])]
    if rest := items[_MOST_ITEMS:_MOST_ELEMENTS]:
        parts.append((f"{prefix}[{_MOST_ITEMS}:]", b"".join(_summaries(rest))))
    return parts


def _sequence(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    items = list(itertools.islice(base.__iter__(value), _MOST_ELEMENTS))
    return _sized(name, base.__len__(value)), _items(items)


def _set(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    items = list(itertools.islice(base.__iter__(value), _MOST_ELEMENTS))
    return _sized(name, base.__len__(value), sorted(_summaries(items))), ()


def _dict(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    pairs = list(itertools.islice(dict.items(value), _MOST_ELEMENTS))
    # A string is taken for a name. Other keys go by their place.
    parts = [
        (f"[{_cut(repr(key))}]" if type(key) is str else f".values()[{i}]", item)
        for i, (key, item) in enumerate(pairs[:_MOST_ITEMS])
    ]
    rest = [key for key, _ in pairs] + [item for _, item in pairs[_MOST_ITEMS:]]
    return _sized(name, dict.__len__(value), _summaries(rest)), parts


def _proxy(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    return _split(gc.get_referents(value)[0])


def _function(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    code = value.__code__
    cells = zip(code.co_freevars, map(gc.get_referents, value.__closure__ or ()), strict=True)
    parts = [(f".<{variable}>", contents[0]) for variable, contents in cells if contents]
    checksum = zlib.crc32(code.co_code + marshal.dumps(code.co_names, 2))
    parts += (".__defaults__", value.__defaults__), (".__code__.co_consts", code.co_consts)
    return ("<function>", f"<function {checksum:08x}>"), parts


def _builtin(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    return ("<function>", f"<function {value.__name__}>"), [(".__self__", value.__self__)]


def _time(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    data, *zone = base.__reduce_ex__(value, 4)[1]
    text = data.hex() if zone else base.__repr__(value)  # The zone's `repr` may be the program's.
    return (f"<{name}>", text), zip([".tzinfo"], zone, strict=False)


def _numpy_array(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    array = base.view(value, base)
    text = f"<{name} of {array.shape}, {array.dtype.str}>"
    # The memory of a copy would be what the next `numpy.empty` holds, as if that were reproducible.
    flat = array.ravel() if array.flags.c_contiguous else array.flat
    return (text, text), _items(flat[:_MOST_ELEMENTS].tolist(), ".flat")


def _numpy_scalar(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    item = base.item(value)
    hidden, full = ("", "") if isinstance(item, base) else leaf_of(item)
    return (f"{name}({hidden})", f"{name}({full})"), ()


def _numpy_dtype(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    return (text := f"<dtype {value.str}>", text), ()


def _tensor(value: Any, base: Any, name: str) -> tuple[Leaf, Parts]:
    description, elements = torch_contents(sys.modules["torch"], value, _MOST_ELEMENTS)
    return (text := f"<{name} of {description}>", text), _items(elements, ".flat")


# These summarize no parts, so a summary can use them without going in circles.
_FLAT = _time, _builtin, _numpy_scalar, _numpy_dtype
_READERS = {
    **dict.fromkeys(["builtins.tuple", "builtins.list", "collections.deque"], _sequence),
    **dict.fromkeys(["builtins.set", "builtins.frozenset"], _set),
    **dict.fromkeys(["datetime.datetime", "datetime.time"], _time),
    "builtins.dict": _dict,
    "builtins.mappingproxy": _proxy,
    "builtins.function": _function,
    "builtins.builtin_function_or_method": _builtin,
    "numpy.ndarray": _numpy_array,
    "numpy.generic": _numpy_scalar,
    "numpy.dtype": _numpy_dtype,
    "torch.Tensor": _tensor,
}
