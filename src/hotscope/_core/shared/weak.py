"""Holding objects by identity, and removing the entries that depend on one when it goes."""

from __future__ import annotations

import _weakref
import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .. import core


class _Dependent(_weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address", "cache", "table")

    address: int
    cache: _weakref.ref[core.Cache] | None
    table: Dependents

    def _leave(self) -> None:
        self.table.pop(self.address, None)


class Dependents(dict[int, _Dependent]):
    """Cache entries and `WeakHolder`s, which it holds weakly."""

    __slots__ = ()

    def add(self, thing: object, cache: core.Cache | None = None) -> None:
        """An entry comes with its cache."""
        dependent = _Dependent(thing, _Dependent._leave)
        dependent.address, dependent.table = id(thing), self
        dependent.cache = None if cache is None else _weakref.ref(cache)
        self[id(thing)] = dependent

    def drop(self) -> None:
        dependents = self.copy().values()
        self.clear()
        for dependent in dependents:
            if (thing := dependent()) is None:
                continue
            if dependent.cache is None:
                thing.dependents.drop()
            elif (cache := dependent.cache()) is not None:
                cache.remove(thing)


class Handle(_weakref.ref):  # type: ignore[type-arg]
    """A weak reference that compares by identity. An object has one at most."""

    __slots__ = ("address", "dependents", "is_lasting")
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__

    # On the class, since a module's globals may be gone when an object is freed at shutdown.
    by_address: dict[int, Handle] = {}  # noqa: RUF012

    address: int
    dependents: Dependents
    # The program has held the object beyond the end of a call that read it.
    is_lasting: bool

    def _drop(self) -> None:
        if self.by_address.get(self.address) is self:
            del self.by_address[self.address]
        self.dependents.drop()


def handle_of(thing: object) -> Handle:
    """Raises `TypeError` if `thing` takes no weak reference."""
    handles, address = Handle.by_address, id(thing)
    if (handle := handles.get(address)) is not None and handle() is thing:
        return handle
    handle = Handle(thing, Handle._drop)
    handle.address, handle.dependents, handle.is_lasting = address, Dependents(), False
    if handles.setdefault(address, handle)() is not thing:
        handles[address] = handle  # An interrupt kept the old one from going.
    return handles[address]


class Pin:
    """A strong reference that compares by identity. An object has one at most."""

    __slots__ = ("__weakref__", "contents", "is_lasting", "stand_in", "thing")

    def __init__(self, thing: object) -> None:
        self.thing = thing
        self.is_lasting = False  # as for a handle
        # Once nothing else is known to hold the object: a copy of it, and the pin of any earlier
        # object with the same contents.
        self.contents: object = None
        self.stand_in: Pin | None = None

    def __call__(self) -> Any:
        return self.thing


pins: dict[int, _weakref.ref[Pin]] = {}


def pin_of(thing: object) -> Pin:
    address = id(thing)
    if (reference := pins.get(address)) is None or (pin := reference()) is None:
        pin = Pin(thing)
        pins[address] = _weakref.ref(pin, functools.partial(pins.pop, address))
    return pin


def holder_of(thing: object) -> Handle | Pin:
    return handle_of(thing) if type(thing).__weakrefoffset__ else pin_of(thing)


class FirstArguments:
    """For `weak=True`. A core looks in `by_address`, and asks `handle_of` if that fails."""

    by_address = Handle.by_address

    def __init__(self, name: str) -> None:
        self._name = name

    def handle_of(self, arguments: tuple[Any, ...]) -> Handle:
        if arguments and type(arguments[0]).__weakrefoffset__:
            return handle_of(arguments[0])
        problem = (
            (f"a {type(arguments[0]).__name__} cannot be weakly referenced") if arguments else ""
        )
        raise TypeError(
            f"{self._name} is cached with weak=True, so it holds its first positional argument "
            f"weakly, but {problem or 'this call has no positional argument'}"
        )
