"""Patches a module right after it runs, before any other can import names from it."""

from __future__ import annotations

import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from ._calls import hide_from_warnings

_patches: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    _patches.setdefault(name, []).append(patch)
    if name in sys.modules:
        patch(sys.modules[name])


def install() -> None:
    """A finder on `sys.meta_path` would lose to those that the program puts before it."""
    bootstrap: Any = sys.modules["_frozen_importlib"]
    stock = bootstrap._find_spec

    def _find_spec(name: str, *args: Any) -> Any:
        spec = stock(name, *args)
        if name in _patches and spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, _patches[name])
        return spec

    bootstrap._find_spec = _find_spec


class _PatchingLoader:
    def __init__(self, loader: Any, patches: list[Callable[[Any], None]]) -> None:
        self._loader, self._patches = loader, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @hide_from_warnings
    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for patch in self._patches:
            patch(sys.modules.get(module.__name__, module))


def exists(name: str) -> bool:
    """Return whether a module could be imported, without running its packages."""
    return _folders_of(name) is not None


def _folders_of(name: str) -> list[str] | None:
    """Return where the submodules of `name` are, or None if there is no such module."""
    if name in sys.modules:
        return list(getattr(sys.modules[name], "__path__", ()))
    if package := name.rpartition(".")[0]:
        finders = filter(None, map(pkgutil.get_importer, _folders_of(package) or ()))
        specs = [spec for finder in finders if (spec := finder.find_spec(name))]
    else:
        specs = list(filter(None, [importlib.util.find_spec(name)]))
    return [f for spec in specs for f in spec.submodule_search_locations or ()] if specs else None
