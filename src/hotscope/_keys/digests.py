"""Digests of keys, which users store. Format 1 never changes; tests/data/digests.txt pins it.

A digest is the SHA-256 of `hotscope key 1`, a NUL, and the encoding of a tuple of (name, value)
pairs in the order of the names. Each value is encoded as its tag, a colon, the length of its body
in decimal, another colon, and the body. The body of a value with parts is their encodings in turn.
The reads of tracked getters follow those pairs, in the order of their encodings.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import pathlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from .._core.shared import UNSET
from .._core.shared.contents import ContentsOf
from .._core.shared.copies import Copy
from .._core.shared.equality import TUPLE, comparison_of
from .._core.shared.trees import Frozen, tree_of
from .._sources.answers import Kept, Raised

_PREFIX = b"hotscope key 1\0"
_PATHS: dict[type, str] = {
    pathlib.PosixPath: "Path",
    pathlib.WindowsPath: "Path",
    pathlib.PurePosixPath: "PurePosixPath",
    pathlib.PureWindowsPath: "PureWindowsPath",
}
# Where versions of Python or NumPy differ in what they call a class.
_RENAMED_MODULES = {"pathlib._local": "pathlib"}
_RENAMED = {("numpy", "bool_"): ("numpy", "bool")}


class _NotCoveredError(Exception):
    pass


def digest_of(tokens: Iterable[tuple[Any, Any]]) -> str:
    named, tracked = {}, set()
    for source, token in tokens:
        try:
            if hasattr(source, "_name_in_digest"):
                getter, *arguments = source._name_in_digest()
                call = _of_parts("tracked", *_home_of(getter), *arguments)
                tracked.add(_tagged("tuple", call + _encoded(token)))
            elif type(source) is not ContentsOf:  # The variable's own value covers that.
                named[source.name] = _tagged("tuple", _encoded(source.name) + _encoded(token))
        except _NotCoveredError as error:
            raise TypeError(
                f"the value of {source.name!r} has no digest: {error}. {_remedy_for(source)}"
            ) from None
    pairs = [*map(named.__getitem__, sorted(named)), *sorted(tracked)]
    return hashlib.sha256(_PREFIX + _tagged("tuple", b"".join(pairs))).hexdigest()


def _remedy_for(source: object) -> str:
    if hasattr(source, "_name_in_digest"):
        return (
            "Track a function that can be imported by its name, and pass it only strings, numbers "
            "or tuples. If it returns anything else, give tracked a key= that maps that to these"
        )
    if bound_by := getattr(source, "_bound_by", None):
        return f"Give {bound_by} a frozen dataclass, such as a SaveOptions"
    return (
        "Declare the variable with key=, a function that maps its values to strings, numbers or "
        "tuples"
    )


def _tagged(tag: str, body: bytes) -> bytes:
    return b"%s:%d:%s" % (tag.encode(), len(body), body)


def _of_parts(tag: str, *parts: object) -> bytes:
    return _tagged(tag, b"".join(map(_encoded, parts)))


_BUILTINS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: _tagged("None", b""),
    type(UNSET): lambda _: _tagged("UNSET", b""),
    bool: lambda value: _tagged("bool", b"%d" % value),
    int: lambda value: _tagged("int", b"%x" % value),
    # hex() is exact, keeps the sign of a zero, and drops that of a NaN, which depends on the CPU.
    float: lambda value: _tagged("float", value.hex().encode()),
    complex: lambda value: _of_parts("complex", value.real, value.imag),
    str: lambda value: _tagged("str", value.encode("utf-8", "surrogatepass")),
    bytes: lambda value: _tagged("bytes", value),
    tuple: lambda value: _of_parts("tuple", *value),
    frozenset: lambda value: _tagged("frozenset", b"".join(sorted(map(_encoded, value)))),
}


def _encoded(value: Any) -> bytes:
    cls = type(value)
    if isinstance(value, type):
        return _of_parts("class", *_home_of(value))
    if cls in _BUILTINS:
        return _BUILTINS[cls](value)
    if isinstance(value, enum.Enum):
        # A combination of flags, or what `_missing_` made, has no name that is its own for good.
        is_named = not isinstance(value, enum.Flag) and cls.__members__.get(value._name_) is value
        return (
            _of_parts("enum", cls, value._name_)
            if is_named
            else _of_parts("enum value", cls, value._value_)
        )
    if cls in _PATHS:
        return _of_parts(_PATHS[cls], value.as_posix())
    if cls is Copy:
        return _encoded(tree_of(value))
    if cls is Kept:
        return _encoded(value.value)
    if cls is Frozen:  # The order of a set's items differs between processes.
        is_set = issubclass(value[0], set)
        return _of_parts("frozen", value[0], frozenset(value[1:]) if is_set else value[1:])
    if cls is Raised:
        return _of_parts("raised", *value)
    if comparison_of(cls) == TUPLE:
        return _of_parts("namedtuple", cls, *value)
    if "__dataclass_params__" in vars(cls):
        return _of_dataclass(value)
    return _of_library_value(value)


def _of_dataclass(value: Any) -> bytes:
    cls = type(value)
    if not (cls.__dataclass_params__.frozen and cls.__dataclass_params__.eq):
        raise _NotCoveredError(f"{cls.__qualname__} is not a frozen dataclass with eq=True")
    code = getattr(cls.__eq__, "__code__", None)
    if code is None or code.co_filename != "<string>":  # which is where generated methods are from
        raise _NotCoveredError(
            f"{cls.__qualname__} defines its own __eq__, so its fields may not identify it"
        )
    names = [field.name for field in dataclasses.fields(value) if field.compare]
    return _of_parts("dataclass", cls, *[(name, getattr(value, name)) for name in names])


def _of_library_value(value: Any) -> bytes:
    cls = type(value)
    if cls is _loaded("decimal", "Decimal"):
        return _of_parts("Decimal", *value.as_tuple())
    if cls is _loaded("fractions", "Fraction"):
        return _of_parts("Fraction", value.numerator, value.denominator)
    if cls is _loaded("torch", "dtype"):
        return _of_parts("torch.dtype", value.__reduce__())
    if isinstance(value, _loaded("numpy", "dtype")):
        return _of_parts("numpy.dtype", *_parts_of_dtype(value))
    is_numpy_scalar = isinstance(value, _loaded("numpy", "generic")) and cls is value.dtype.type
    if is_numpy_scalar and value.dtype.kind in "biufc":
        numbers = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
        return _of_parts("numpy.number", _name_of_scalar(cls), *map(_exact, numbers))
    raise _NotCoveredError(f"digest() does not support the type {cls.__qualname__}")


def _loaded(module: str, name: str) -> Any:
    """Return the class if its module is imported, or else what nothing is an instance of."""
    return getattr(sys.modules.get(module), name, ())


def _name_of_scalar(cls: type) -> str:
    return cls.__name__.rstrip("_")  # NumPy 2 renamed bool_ to bool


def _exact(number: Any) -> object:
    if number.dtype.kind != "f":
        return int(number)
    is_a_double = float(number) == number or number != number
    return float(number) if is_a_double else number.as_integer_ratio()


def _parts_of_dtype(dtype: Any) -> tuple[object, ...]:
    if dtype.subdtype is not None:
        return "subarray", *dtype.subdtype
    if dtype.names is not None:
        fields = [(name, *dtype.fields[name]) for name in dtype.names]
        return "structure", _name_of_scalar(dtype.type), dtype.itemsize, *fields
    if dtype.kind not in "biufcmMOSUV":
        raise _NotCoveredError(
            f"the dtype {dtype.name} has parameters that digest() does not support"
        )
    return _name_of_scalar(dtype.type), dtype.str


def _home_of(cls: Any) -> tuple[str, str]:
    if cls is types.NoneType:
        return "types", "NoneType"
    module, name = getattr(cls, "__module__", None) or "", getattr(cls, "__qualname__", "")
    found = _found(module, name)
    if not isinstance(cls, type):  # A getter's name may lead to its wrapper.
        found = getattr(found, "fget", found)
        found = found if found is cls else getattr(found, "__wrapped__", None)
    if module in ("__main__", "__mp_main__") or found is not cls:
        raise _NotCoveredError(f"another process could not import {module}.{name}")
    return _RENAMED.get((module, name)) or (_RENAMED_MODULES.get(module, module), name)


def _found(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found
