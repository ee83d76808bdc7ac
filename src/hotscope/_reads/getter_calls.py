"""One call of a tracked getter, as a polled source.

A hit asks the getter again, from outside the cached call. That is no guide if the getter reads
variables that the call had bound. So where anything was bound, the values that the getter read
become its *conditions*: part of what the source is, and put in force each time that it is asked.
"""

from __future__ import annotations

import _weakref
import functools

from .._core import core
from .._core.shared import SHARED
from .._core.shared.reasons import brief, outline
from .._core.shared.recordings import listening, scope_of, spoil_all
from .._core.shared.weak import is_held_weakly
from .answers import Raised, Unhashable, frozen
from .recordings import untracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Conditions = tuple[tuple[core.Variable[Any], Any], ...]

_MAX_HEARD = 256


class _Identity:
    """An argument that counts by identity. `get()` returns it."""

    __slots__ = ("address", "get")

    def __init__(self, thing: object, is_weak: bool) -> None:
        self.address = id(thing)
        self.get: Callable[[], Any] = _weakref.ref(thing) if is_weak else lambda: thing

    def __hash__(self) -> int:
        return self.address

    def __eq__(self, other: Any) -> bool:
        return type(self.get) is type(other.get) and self.get() is other.get()


def _held(argument: object) -> object:
    cls = type(argument)
    if cls is str or cls is int or argument is None:
        return argument
    if is_held_weakly(argument):
        return _Identity(argument, is_weak=True)
    try:
        core.hash_value(argument)
    except Exception:
        return _Identity(argument, is_weak=False)
    return argument


def _given(held: Any) -> Any:
    return held.get() if type(held) is _Identity else held


def _is_weak(held: Any) -> bool:
    return type(held) is _Identity and type(held.get) is _weakref.ref


class Getter:
    """A function that `tracked` has wrapped."""

    def __init__(self, function: Callable[..., Any], key: Callable[[Any], object] | None) -> None:
        self.function, self.key = function, key
        self.name = str(getattr(function, "__qualname__", type(function).__qualname__))

    def answer(self, returned: object) -> object:
        if self.key is not None:
            try:
                returned = self.key(returned)
            except Exception:
                return Unhashable(returned)
        return frozen(returned)

    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        heard = core.getter_calls()
        if heard is not None and not kwargs:
            # A recording keeps only a call's first answer, and code asks the same again and again.
            call = self, *[one if type(one) is str else id(one) for one in args]
            if call in heard:
                return self.function(*args)
            if len(heard) >= _MAX_HEARD:
                heard.clear()
        inner = core.Recording() if heard is None else None
        try:
            if inner is None:
                returned = self.function(*args, **kwargs)
            else:
                with inner:
                    try:
                        with scope_of(inner):
                            returned = self.function(*args, **kwargs)
                    finally:
                        conditions = tuple((v, v._peek()) for v in _variables_read(inner))
        except Exception as error:
            self._report(args, kwargs, Raised((type(error),)), inner and conditions, inner)
            raise
        self._report(args, kwargs, self.answer(returned), inner and conditions, inner)
        if heard is not None and not kwargs:
            heard[call] = args  # Keeps those addresses from being used again.
        return returned

    def _report(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        answer: object,
        conditions: Conditions | None,
        inner: core.Recording | None,
    ) -> None:
        is_on_worker = inner is not None and any(
            r.thread != inner.thread for r in listening(SHARED)
        )
        # Each answer that a worker gets is a source of its own, so that each must be confirmed.
        source = self.source_for(args, kwargs, conditions, (answer,) if is_on_worker else None)
        if type(answer) is Unhashable:
            spoil_all(
                [(recording, SHARED) for recording in listening(SHARED)],
                f"{self.name} returned {answer!r}; give tracked a key= that says what to compare",
            )
        core.report(source, answer)

    def source_for(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        conditions: Conditions | None = None,
        on_worker: tuple[object] | None = None,
    ) -> GetterCall:
        held = tuple(map(_held, (*args, *kwargs.values())))
        bound = conditions and tuple((variable, _held(value)) for variable, value in conditions)
        identity = self, held, tuple(kwargs), bound, on_worker
        # The table has only hashes, so that it keeps no argument alive, even through a cycle. If a
        # call gets two sources, a cache merely asks twice.
        number = core.hash_value(identity)
        while (reference := _sources.get(number)) and (source := reference()) is not None:
            if core.same(source._identity, identity):
                return source
            number += 1
        source = GetterCall(identity)
        _sources[number] = _weakref.ref(source, functools.partial(_sources.pop, number))
        return source


_sources: dict[int, _weakref.ref[GetterCall]] = {}


def _variables_read(recording: core.Recording) -> Iterable[core.Variable[Any]]:
    return dict.fromkeys(variable for source in recording.values() for variable in source._watched)


class GetterCall:
    """The source. Its value is the getter's answer, frozen."""

    _key = None
    _watched = ()
    _is_polled = True

    def __init__(self, identity: tuple[Any, ...]) -> None:
        self._identity = identity
        self._getter, self._arguments, self._keywords, self._conditions, on_worker = identity
        self._answer = self._getter.answer
        self._may_read_ahead = on_worker is None
        self._ask: Callable[[], Any] | None = None
        is_simple = self._conditions is None and self._getter.key is None
        if is_simple and not any(map(_is_weak, self._arguments)):
            args, kwargs = self._call()
            self._ask = functools.partial(self._getter.function, *args, **kwargs)

    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = tuple(map(_given, self._arguments))
        count = len(given) - len(self._keywords)
        return given[:count], dict(zip(self._keywords, given[count:], strict=True))

    def _under_conditions(self) -> core.Scope:
        steps = tuple((variable, _given(held), False) for variable, held in self._conditions or ())
        return core.computed_scope(None, None, steps)

    def _peek(self) -> object:
        if any(_is_weak(held) and held.get() is None for held in self._arguments):
            return Unhashable(None)
        if self._conditions is None:
            return self._ask_here()
        with untracked(), (inner := core.Recording()):
            with scope_of(inner), self._under_conditions():
                answer = self._ask_here()
            return Unhashable(answer) if _variables_read(inner) else answer

    def _ask_here(self) -> object:
        args, kwargs = self._call()
        try:
            returned = self._getter.function(*args, **kwargs)
        except Exception as error:
            return Raised((type(error),))
        return self._answer(returned)

    def _read(self) -> object:
        """A hit does this for the calls around it, whose conditions may differ from its own."""
        if not core.is_recording():
            return self._peek()
        answer = self._peek()
        if self._conditions is None and core.getter_calls() is not None:
            core.report(self, answer)
        elif type(answer) is not Unhashable:
            with self._under_conditions():
                try:
                    self._getter.call_and_report(*self._call())
                except Exception:
                    return answer
        return answer

    _depend = _read

    def _confirm(self, value: object) -> bool:
        return core.same(self._peek(), value)

    @property
    def name(self) -> str:
        return str(self._name(_given))

    def _label(self) -> object:
        """Return what gives the same name later, and keeps no argument alive."""
        return self._name(lambda held: outline(_given(held)))

    def _name(self, show: Callable[[Any], object]) -> _Name:
        """A method's `self` is left out, and so are the defaults at the end."""
        function, args = self._getter.function, list(self._arguments)
        named = list(zip(self._keywords, args[len(args) - len(self._keywords) :], strict=True))
        del args[len(args) - len(named) :]
        code = getattr(function, "__code__", None)
        if code and len(args) == code.co_argcount and not hasattr(function, "__self__"):
            for default in reversed(function.__defaults__ or ()):
                if _given(args[-1]) is not default:
                    break
                args.pop()
        if (
            code
            and code.co_varnames[:1] in (("self",), ("cls",))
            and not hasattr(function, "__self__")
        ):
            del args[:1]
        return _Name(
            self._getter.name,
            [*(("", show(held)) for held in args), *((f"{k}=", show(held)) for k, held in named)],
            [(f"{variable.name}=", show(held)) for variable, held in self._conditions or ()],
        )

    def _name_in_digest(self) -> tuple[object, ...]:
        conditions = tuple((variable.name, held) for variable, held in self._conditions or ())
        return self._getter.function, self._arguments, self._keywords, conditions

    def __repr__(self) -> str:
        return f"<tracked {self.name}>"


class _Name:
    def __init__(self, getter: str, *parts: list[tuple[str, object]]) -> None:
        self._getter, self._parts = getter, parts

    def __str__(self) -> str:
        arguments, conditions = (", ".join(k + brief(v) for k, v in part) for part in self._parts)
        return f"{self._getter}({arguments}){conditions and ' under '}{conditions}"
