"""A table that finds objects by identity and does not keep them alive."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

V = TypeVar("V")


class IdentityTable(Generic[V]):
    """An object that takes no weak reference is kept for good, so that its id stays its own."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[object, V]] = {}

    def get(self, owner: object) -> V | None:
        row = self._rows.get(id(owner))
        return None if row is None else row[1]

    def setdefault(self, owner: object, value: V) -> V:
        rows, address = self._rows, id(owner)
        if address in rows:
            return rows[address][1]
        try:
            keeper: object = weakref.ref(owner, lambda _: rows.pop(address, None))
        except TypeError:
            keeper = owner
        return rows.setdefault(address, (keeper, value))[1]
