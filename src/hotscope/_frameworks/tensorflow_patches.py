"""Replacing parts of TensorFlow, once they are known to be what we expect."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .versions import import_framework


@dataclasses.dataclass(frozen=True)
class Patch:
    owner: object
    name: str
    original: Any
    replacement: object
    after_revert: Callable[[], None] | None = None

    def apply(self) -> None:
        setattr(self.owner, self.name, self.replacement)

    def revert(self) -> None:
        setattr(self.owner, self.name, self.original)
        if self.after_revert:
            self.after_revert()


def unsupported(difference: str) -> RuntimeError:
    version = getattr(sys.modules.get("tensorflow"), "__version__", "of unknown version")
    return RuntimeError(
        f"hotscope cannot be installed into TensorFlow {version}: {difference}. Nothing was changed"
    )


def internal_module(name: str) -> ModuleType:
    """Import `tensorflow.python.<name>`."""
    import_framework("tensorflow", "TensorFlow")
    try:
        return importlib.import_module(f"tensorflow.python.{name}")
    except ImportError as error:
        raise unsupported(f"it has no module tensorflow.python.{name}") from error


def _interface(thing: Any) -> object:
    """The parameter names of a function, or those of each public method of an object."""
    if callable(thing):
        return list(inspect.signature(thing).parameters)
    return {name: _interface(getattr(thing, name)) for name in dir(type(thing)) if name[0] != "_"}


def replace(owner: Any, name: str, replacement: object) -> Patch:
    """Plan to replace an attribute by something that has the same interface."""
    where = f"{owner.__name__}.{name}"
    if not hasattr(owner, name):
        raise unsupported(f"{where} is missing")
    original = getattr(owner, name)
    if (found := _interface(original)) != (expected := _interface(replacement)):
        raise unsupported(f"{where} has the interface {found}, not {expected}")
    return Patch(owner, name, original, replacement)


def wrap(owner: Any, name: str, wrapper: Callable[[Any], object]) -> Patch:
    """Plan to replace an attribute by `wrapper(original)`."""
    return replace(owner, name, wrapper(getattr(owner, name, None)))


def with_copies(patch: Patch, package: str) -> list[Patch]:
    """Extend `patch` to the modules of `package` that imported the original by name."""
    copies = [
        dataclasses.replace(patch, owner=module)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
        and module is not patch.owner
        and getattr(module, "__dict__", {}).get(patch.name) is patch.original
    ]
    return [patch, *copies]
