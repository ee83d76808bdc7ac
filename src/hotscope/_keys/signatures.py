"""`signature_of`, and the rule that each type has in it."""

from __future__ import annotations

import _collections  # type: ignore[import-not-found]
import dataclasses
import functools
import inspect
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._core import core
from .._core.shared import exported, signature_rules
from .._core.shared.identity import IdentityTable
from .._core.shared.signatures import Reader, Rule
from .._core.shared.weak import holder_of
from . import arrays
from .parameters import Parameters

T = TypeVar("T")

_BUILT_IN = tuple, list, dict, int, float, str, bool, type(None), object
_ANONYMOUS = Parameters()
# What a subclass stores, which its own `__iter__` or `__getitem__` may not show.
_ITEMS: dict[type, Reader] = {
    OrderedDict: lambda value: dict(OrderedDict.items(value)),
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
}

_registered: dict[type, Callable[[Any], object]] = {}
_numbers_by_type: IdentityTable[int] = IdentityTable()
_numbers_by_rule: dict[tuple[object, ...], int] = {}


@exported
def signature_of(*args: Any, **kwargs: Any) -> Hashable:
    """Return a hashable summary of the arguments, which leaves out the data of their arrays.

    Use it as `trace_cache(key=signature_of)`, or call it to make keys for your own cache.

    It looks inside tuples, lists, dicts, their subclasses and dataclasses, and records their types
    and the order of their items. For an array it records metadata such as the type, shape, dtype,
    device and layout, and whether the same array object appears more than once. Any other value is
    compared by type and value, like an ordinary argument of a `trace_cache` function.

    To support another class and its subclasses, call `signature_of.register(cls, function)`. The
    signature then uses `function(instance)` in place of each instance.

    Raises:
        TypeError: A value is unhashable. The message says where in the arguments it is.
        ValueError: A container contains itself, containers are nested more than 200 deep, or the
            signature would have more than 4,000,000 parts, which is about 300,000 arrays.
        RuntimeError: A list or dict changed size while it was being read.
    """
    return core.signature(args, kwargs)


def register(cls: type[T], function: Callable[[T], object]) -> None:
    """Make `signature_of` use `function(instance)` for each instance of `cls` or a subclass."""
    global _numbers_by_type
    if not isinstance(cls, type):
        raise TypeError(f"signature_of.register takes a class first, not {cls!r}")
    if any(cls is other for other in _BUILT_IN):
        raise ValueError(
            f"signature_of.register cannot change how the built-in type {cls.__name__} is "
            "compared; register a subclass"
        )
    if not callable(function):
        raise TypeError(f"signature_of.register takes a function second, not {function!r}")
    # A signature does not keep the instance, whose address a later one may get.
    _registered[cls] = holder_of if function is id else function
    _numbers_by_type = IdentityTable()
    core.note_new_rule()


signature_of.register = register  # type: ignore[attr-defined]


def is_registered(cls: type) -> bool:
    """Return whether a user's function decides what counts of `cls`."""
    return any(issubclass(cls, other) for other in _registered.copy())


def rule_number_of(cls: type) -> int:
    known = _numbers_by_type
    number = known.get(cls)
    return known.setdefault(cls, _number_of(_rule_of(cls))) if number is None else number


def _number_of(rule: Rule | None) -> int:
    if rule is None:
        return 0
    # A registered function need not be hashable. The list keeps it, and so its id, for good.
    readers = [reader if isinstance(reader, str) else id(reader) for reader in rule.readers]
    name = rule.is_array, id(rule.shortcut), rule.names, *readers
    if name not in _numbers_by_rule:
        start = len(signature_rules)
        signature_rules.append(rule)
        # Another thread may have appended too.
        added = (i for i in range(start, len(signature_rules)) if signature_rules[i] is rule)
        _numbers_by_rule.setdefault(name, next(added))
    return _numbers_by_rule[name]


def _rule_of(cls: type) -> Rule | None:
    registered = {id(other): function for other, function in _registered.copy().items()}
    for base in cls.__mro__:
        if id(base) in registered:
            return Rule(True, (registered[id(base)],), None, ("",))
    fields: dict[str, Reader]
    if issubclass(cls, tuple) and _is_named_tuple(cls):
        fields = {f".{name}": name for name in cls._fields} | _attributes(cls)  # type: ignore[attr-defined]
    elif builtin := next((base for base in _ITEMS if issubclass(cls, base)), None):
        fields = {"": _ITEMS[builtin]} | _attributes(cls)
    elif dataclasses.is_dataclass(cls):
        fields = _dataclass_fields(cls)
    elif kind := arrays.kind_of(cls):
        fields = kind.fields | (_attributes(cls) if kind.has_attributes else {})
        return Rule(kind.is_array, tuple(fields.values()), kind.shortcut, tuple(fields))
    else:
        return None
    return Rule(False, tuple(fields.values()), None, tuple(fields))


def _is_named_tuple(cls: type[tuple[Any, ...]]) -> bool:
    names = getattr(cls, "_fields", None)
    if type(names) is not tuple or not names:
        return False
    return all(isinstance(getattr(cls, name, None), _collections._tuplegetter) for name in names)


def _attributes(cls: type) -> dict[str, Reader]:
    """The fields for what a subclass may hold besides, such as a unit or a default factory."""
    fields: dict[str, Reader] = {
        f".{name}": name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.endswith("__")
    }
    return fields | {".__dict__": _own_dict} if cls.__dictoffset__ else fields


def _own_dict(value: object) -> object:
    """A dict whose keys are its attributes may be its own `__dict__`."""
    attributes = vars(value)
    return None if attributes is value else attributes


def _dataclass_fields(cls: Any) -> dict[str, Reader]:
    names = [field.name for field in dataclasses.fields(cls)]
    fields: dict[str, Reader] = {f".{name}": name for name in names}
    # Only a hash and a generated `==` say that the fields are all of it.
    code = getattr(cls.__eq__, "__code__", None)
    if cls.__hash__ is not None and code is not None and code.co_filename == "<string>":
        return fields
    fields |= _attributes(cls)
    if ".__dict__" in fields:
        for base in cls.__mro__:
            names += [n for n, v in vars(base).items() if isinstance(v, functools.cached_property)]
        fields[".__dict__"] = _attributes_other_than(frozenset(names))
    return fields


@functools.cache  # so that classes that are alike share a rule
def _attributes_other_than(names: frozenset[str]) -> Reader:
    return lambda value: {name: item for name, item in vars(value).items() if name not in names}


def parameters_of(
    function: Callable[..., Any], key: Callable[..., Any], is_weak: bool, maxsize: int | None
) -> Parameters:
    if key is not signature_of:
        return Parameters(maxsize=maxsize)
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # An annotation may name what is not defined yet.
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    try:
        parameters = list(inspect.signature(function, **options).parameters.values())
    except (TypeError, ValueError):  # as for many builtins
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    others = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return Parameters(tuple(names), others, int(is_weak), maxsize, are_walked=True)


def refusal(
    parameters: Parameters | None, problem: str, tokens: list[Any], value: object
) -> Exception:
    """Return the error for a core to raise, where its `tokens` so far end."""
    return (parameters or _ANONYMOUS).refusal(problem, tokens, value)


def describe(signature: core.Signature) -> str:
    return _ANONYMOUS.describe(signature)
