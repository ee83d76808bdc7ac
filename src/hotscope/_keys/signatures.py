"""`signature_of`, and the rule that each type has in it."""

from __future__ import annotations

import _collections  # type: ignore[import-not-found]
import dataclasses
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._core import core
from .._core.shared import exported, signature_rules
from .._core.shared.identity import IdentityTable
from .._core.shared.signatures import Reader, Rule
from . import arrays
from .parameters import Parameters

T = TypeVar("T")

_BUILT_IN = tuple, list, dict, int, float, str, bool, type(None), object
_ANONYMOUS = Parameters()

_registered: dict[type, Callable[[Any], object]] = {}
_numbers_by_type: IdentityTable[int] = IdentityTable()
_numbers_by_rule: dict[tuple[object, ...], int] = {}


@exported
def signature_of(*args: Any, **kwargs: Any) -> Hashable:
    """Return a hashable value that stands for these arguments, without the data of their arrays.

    Pass the function itself as `trace_cache(key=...)`, or call it for a cache of your own.

    It walks tuples, lists, dicts, their subclasses and dataclasses, with their types and order. An
    array counts by its type, shape, dtype, device, layout and the like, and by which arrays are one
    object. Any other value counts as an argument of `trace_cache` does.

    `signature_of.register(cls, function)` teaches it `cls` and its subclasses: what
    `function(instance)` returns is walked in place of the instance.

    Raises:
        TypeError: A value is unhashable. The message has its path.
        ValueError: A container holds itself, they nest more than 200 deep, or there are more than
            4,000,000 parts, which is about 300,000 arrays.
        RuntimeError: A list or dict changed size during the walk.
    """
    return core.signature(args, kwargs)


def register(cls: type[T], function: Callable[[T], object]) -> None:
    """Have `signature_of` walk what `function` returns, in place of each instance of `cls`."""
    global _numbers_by_type
    if not isinstance(cls, type):
        raise TypeError(f"signature_of.register takes a class first, not {cls!r}")
    if any(cls is other for other in _BUILT_IN):
        raise ValueError(f"how {cls.__name__} counts cannot be changed; register a subclass")
    if not callable(function):
        raise TypeError(f"signature_of.register takes a function second, not {function!r}")
    _registered[cls] = function
    _numbers_by_type = IdentityTable()
    core.note_new_rule()


signature_of.register = register  # type: ignore[attr-defined]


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
    elif builtin := next((base for base in (dict, list, tuple) if issubclass(cls, base)), None):
        fields = {"": builtin} | _attributes(cls)
    elif dataclasses.is_dataclass(cls):
        fields = {f".{field.name}": field.name for field in dataclasses.fields(cls)}
        if cls.__eq__ is object.__eq__ and cls.__dictoffset__:
            fields[".__dict__"] = _other_attributes
    elif kind := arrays.kind_of(cls):
        fields = kind.fields | (_attributes(cls) if kind.has_attributes else {})
        return Rule(True, tuple(fields.values()), kind.shortcut, tuple(fields))
    else:
        return None
    return Rule(False, tuple(fields.values()), None, tuple(fields))


def _is_named_tuple(cls: type[tuple[Any, ...]]) -> bool:
    names = getattr(cls, "_fields", None)
    return type(names) is tuple and all(
        isinstance(getattr(cls, name, None), _collections._tuplegetter) for name in names
    )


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


def _other_attributes(value: Any) -> object:
    """Without `==`, nothing says that the fields of a dataclass are all of it."""
    return {
        name: item for name, item in vars(value).items() if name not in value.__dataclass_fields__
    }


def parameters_of(
    function: Callable[..., Any], key: Callable[..., Any], is_weak: bool, maxsize: int | None
) -> Parameters:
    if key is not signature_of:
        return Parameters(maxsize=maxsize)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # as for many builtins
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
