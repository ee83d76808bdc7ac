"""What an option's annotation says: which values it takes, and how to read one from text."""

from __future__ import annotations

import ast
import builtins
import contextlib
import enum
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class Unresolved(str):
    """An annotation that names something which only type checkers import."""


def annotations_of(cls: type, local_names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class's own annotations, evaluated where they can be, less its `ClassVar`s."""
    if sys.version_info >= (3, 14):
        import annotationlib

        written = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        # These are evaluated late, when a later option may have hidden the type that they name.
        if any(hasattr(builtins, name) for name in written):
            written = annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
    else:
        written = vars(cls).get("__annotations__", {})
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    # An option that is named `float`, say, must not hide the type.
    inner = {name: value for name, value in vars(cls).items() if name not in written}
    names = {**module, **local_names, **inner}
    found = {name: _evaluated(annotation, names) for name, annotation in written.items()}
    return {name: kind for name, kind in found.items() if not _is_class_variable(kind)}


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    """Resolve strings and aliases, drop `Annotated` and `Final`, and make a union a tuple."""
    if isinstance(annotation, (str, typing.ForwardRef)):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        try:
            return _evaluated(eval(text, names), names)
        except Exception:
            return Unresolved(text)
    if type(annotation).__name__ == "TypeAliasType":
        try:
            return _evaluated(annotation.__value__, names)
        except NameError:
            return Unresolved(annotation.__name__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Final):
        return _evaluated(arguments[0], names)
    if origin in (typing.Union, types.UnionType):
        return tuple(
            kind for argument in arguments for kind in _members(_evaluated(argument, names))
        )
    return type(None) if annotation is None else annotation


def _members(kind: Any) -> tuple[Any, ...]:
    return kind if isinstance(kind, tuple) else (kind,)


def _is_class_variable(kind: Any) -> bool:
    if isinstance(kind, Unresolved):
        return re.match(r"\s*(\w+\.)?ClassVar\b", kind) is not None
    return kind is typing.ClassVar or typing.get_origin(kind) is typing.ClassVar


def choices_of(name: str, kind: Any) -> tuple[Any, ...] | None:
    """Return the values that a `Literal`, perhaps with `| None`, allows. None if it is neither."""
    members = _members(kind)
    for member in members:
        if isinstance(member, Unresolved) and _spells_choices(member):
            raise TypeError(
                f"cannot evaluate {str(member)!r}, the annotation of {name!r}, to learn its "
                "values; import what it names at run time"
            )
    literals = [member for member in members if member is not type(None)]
    if not literals or any(typing.get_origin(member) is not typing.Literal for member in literals):
        return None
    values = [value for literal in literals for value in typing.get_args(literal)]
    return (*values, None) if len(literals) < len(members) else tuple(values)


def _spells_choices(text: str) -> bool:
    def heads(node: ast.expr) -> set[str]:
        if isinstance(node, ast.BinOp):
            return heads(node.left) | heads(node.right)
        if not isinstance(node, ast.Subscript):
            return {ast.unparse(node)}
        head = ast.unparse(node.value).rpartition(".")[2]
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if head in ("Optional", "Union"):
            return {found for part in parts for found in heads(part)}
        return heads(parts[0]) if head in ("Annotated", "Final") else {head}

    try:
        return heads(ast.parse(text.strip(), mode="eval").body) - {"None"} == {"Literal"}
    except SyntaxError:
        return False


def parser_of(name: str, kind: Any) -> Callable[[str], Any]:
    """Return what reads a value of `kind` from text, or raises a `ValueError` that says how."""
    members = _members(kind)
    others = [member for member in members if member is not type(None)]
    if (choices := choices_of(name, kind)) is not None:
        return _one_of({_spelling(choice): choice for choice in choices})
    is_optional, only = len(others) < len(members), others[0] if len(others) == 1 else None
    none = {"None": None} if is_optional else {}
    if only is bool:
        return _one_of({**_BOOLEANS, **none})
    if isinstance(only, enum.EnumMeta):
        return _one_of({**none, **only.__members__})
    if only not in (int, float, str):
        raise TypeError(
            f"the option {name!r} has env=, but its annotation does not say how to read text; "
            "give it convert="
        )

    def parse(text: str) -> Any:
        if is_optional and text.lower() == "none":
            return None
        with contextlib.suppress(ValueError):
            return only(text)
        raise ValueError(f"expected {'an integer' if only is int else 'a number, such as 0.5'}")

    return parse


def _spelling(choice: object) -> str:
    return choice.name if isinstance(choice, enum.Enum) else str(choice)


def _one_of(values: dict[str, Any]) -> Callable[[str], Any]:
    booleans = {text: v for text, v in _BOOLEANS.items() if any(v is x for x in values.values())}

    def parse(text: str) -> Any:
        if text in values:
            return values[text]
        alike = [value for spelling, value in values.items() if spelling.lower() == text.lower()]
        if len(alike) == 1:
            return alike[0]
        if not alike and text.lower() in booleans:
            return booleans[text.lower()]
        raise ValueError(f"expected one of {', '.join(values)}")

    return parse
