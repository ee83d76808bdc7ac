"""What an option's annotation says: which values it takes, and how to read one from text.

`typing` is slow to import, so plain classes and their unions do without it. A `Config` of plain
classes alone, with no `env`, does without this module too.
"""

from __future__ import annotations

import sys
import types

from .._core.shared import BOOLEANS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_NOT_OPTIONS = "ClassVar", "TypeAlias"


class Unresolved(str):
    """An annotation that names something which only type checkers import."""


class _Choices(list["Any"]):
    """The values of a `Literal`."""


def kinds_of(
    cls: type, written: Mapping[str, Any], local_names: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the annotations of the class's own options, evaluated where they can be."""
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    # An option that is named `float`, say, must not hide the type.
    outer = {**module, **local_names}
    names = outer | {name: value for name, value in vars(cls).items() if name not in written}
    found = {}
    for name, annotation in written.items():
        if not _is_no_option(kind := _evaluated(annotation, names)):
            found[name] = kind
        elif name in vars(cls):
            names[name] = vars(cls)[name]
    return found


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    """Return the option's kind: a class, `_Choices`, another type, or a tuple for a union."""
    written = getattr(annotation, "__forward_arg__", annotation)
    try:
        hint = eval(written, names) if isinstance(written, str) else written
        members = hint.__args__ if isinstance(hint, types.UnionType) else (hint,)
        if all(isinstance(member, type) for member in members):
            return members if len(members) > 1 else hint
        return _kind_of(hint, names, {})
    except Exception:
        return Unresolved(written)


def _kind_of(annotation: Any, names: dict[str, Any], parameters: dict[int, Any]) -> Any:
    """`typing` resolves strings and drops `Annotated`, but leaves `Final` and aliases."""
    import typing

    holder = type("Holder", (), {"__annotations__": {"option": annotation}})
    # With one dict for both, `typing` would reuse what a string meant in another class.
    hint = typing.get_type_hints(holder, {}, names)["option"]
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if _is_alias(origin):
        given = [_kind_of(argument, names, parameters) for argument in arguments]
        own = dict(zip(map(id, origin.__type_params__), given, strict=False))
        return _kind_of(origin.__value__, names, own)
    if origin is typing.Final and arguments:
        return _kind_of(arguments[0], names, parameters)
    if origin is typing.Literal:
        return _Choices(value for argument in arguments for value in _values_of(argument, names))
    if origin is typing.Union or origin is types.UnionType:
        return tuple(k for a in arguments for k in _members(_kind_of(a, names, parameters)))
    return parameters.get(id(hint), hint)


def _is_alias(hint: object) -> bool:
    """By name, since `typing_extensions` has a class of its own."""
    return type(hint).__name__ == "TypeAliasType"


def _values_of(argument: Any, names: dict[str, Any]) -> list[Any]:
    """An argument of `Literal` may be an alias of another."""
    if not _is_alias(argument):
        return [argument]
    members = _members(_kind_of(argument, names, {}))
    return [value for m in members for value in (m if isinstance(m, _Choices) else [None])]


def _members(kind: Any) -> tuple[Any, ...]:
    return kind if isinstance(kind, tuple) else (kind,)


def _is_no_option(kind: Any) -> bool:
    if isinstance(kind, Unresolved):
        return kind.partition("[")[0].rpartition(".")[2].strip() in _NOT_OPTIONS
    is_special = getattr(kind, "__module__", None) in ("typing", "typing_extensions")
    return is_special and getattr(kind, "__name__", None) in _NOT_OPTIONS


def choices_of(name: str, kind: Any) -> tuple[Any, ...] | None:
    """Return the values that a `Literal`, perhaps with `| None`, allows. None if it is neither."""
    if isinstance(kind, Unresolved) and "Literal" in kind and _spells_choices(kind):
        raise TypeError(
            f"cannot evaluate {str(kind)!r}, the annotation of {name!r}, to find its allowed "
            "values. Import the names that it uses at run time, not only under TYPE_CHECKING"
        )
    members = _members(kind)
    literals = [member for member in members if member is not type(None)]
    if not literals or not all(isinstance(member, _Choices) for member in literals):
        return None
    values = [value for literal in literals for value in literal]
    return (*values, None) if len(literals) < len(members) else tuple(values)


def _spells_choices(text: str) -> bool:
    import ast

    def heads(node: ast.expr) -> set[str]:
        if isinstance(node, ast.Call) and node.args:  # the `repr` of a `ForwardRef`
            return heads(node.args[0])
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return heads(ast.parse(node.value.strip(), mode="eval").body)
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
        return _one_of({**BOOLEANS, **none})
    if _is_enum(only):
        return _one_of({**none, **getattr(only, "__members__", {})})
    if only not in (int, float, str):
        raise TypeError(
            f"the option {name!r} has env=, but hotscope cannot parse an environment variable "
            "into its annotated type; pass convert=, a function that parses the text"
        )

    def parse(text: str) -> Any:
        if is_optional and text.lower() == "none":
            return None
        try:
            return only(text)
        except ValueError:
            wanted = "an integer" if only is int else "a number, such as 0.5"
            raise ValueError(f"expected {wanted}") from None

    return parse


def _is_enum(kind: object) -> bool:
    return isinstance(kind, getattr(sys.modules.get("enum"), "EnumMeta", ()))


def _spelling(choice: Any) -> str:
    return str(choice.name) if _is_enum(type(choice)) else str(choice)


def _one_of(values: dict[str, Any]) -> Callable[[str], Any]:
    booleans = {text: v for text, v in BOOLEANS.items() if any(v is x for x in values.values())}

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
