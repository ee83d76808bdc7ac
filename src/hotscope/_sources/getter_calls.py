"""One call of a tracked getter, as a polled source.

A hit asks the getter again, from outside the cached call. That is no guide if the getter reads
variables that the call had bound. So where anything was bound, the values that the getter read
become its *conditions*: part of what the source is, and put in force each time that it is asked.
"""

from __future__ import annotations

import _weakref
import functools

from .._core import core
from .._core.shared import SHARED, stored
from .._core.shared.equality import SCALARS
from .._core.shared.reasons import brief, outline
from .._core.shared.recordings import listening, mark_all_uncacheable, scope_of
from .._core.shared.weak import Handle, Pin, pin_of
from .answers import UNSHARED, Incomparable, Raised, by_identity, frozen, is_large
from .arguments import Container, IteratorError, given, held, settled
from .groups import grouped
from .recordings import untracked
from .temporaries import keep_until_the_end

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Conditions = tuple[tuple[core.Variable[Any], Any], ...]

_ = core.shared.polling  # A finalizer may miss at shutdown, when nothing can be imported any more.

_MAX_HEARD = 256
_HOLDERS = Handle, Pin, Container


@stored
class Getter:
    """A function that `tracked` has wrapped."""

    def __init__(self, function: Callable[..., Any], key: Callable[[Any], object] | None) -> None:
        self.function, self.key = function, key
        self.name = str(getattr(function, "__qualname__", type(function).__qualname__))

    @functools.cached_property
    def takes_self(self) -> bool:
        """Computed late, since a getter that 0.3.0 pickled has only the attributes above."""
        names = getattr(getattr(self.function, "__code__", None), "co_varnames", ())
        return names[:1] in (("self",), ("cls",)) and not hasattr(self.function, "__self__")

    def answer(self, returned: object, latest: object = None) -> object:
        if self.key is id:
            return by_identity(returned, latest)
        if self.key is not None:
            try:
                returned = self.key(returned)
            except Exception:
                return Incomparable(f"a {type(returned).__name__} on which key= failed")
        return frozen(returned, latest)

    def call_and_report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (heard := core.getter_calls()) is None:
            return self._call_under_conditions(args, kwargs)
        try:
            returned = self.function(*args, **kwargs)
        except Exception as error:
            self._report(args, kwargs, Raised((type(error),)))
            raise
        # Code asks the same again and again, and a recording need hear only of other answers.
        call = self, *[one if type(one) is str else id(one) for one in args]
        if kwargs or (known := heard.get(call)) is None:
            read = self._report(args, kwargs, returned)
            if read is not None and read[0]._is_named_by(args):
                if len(heard) >= _MAX_HEARD:
                    heard.clear()
                heard[call] = read
        elif returned is not known[1] or self.key is not None:
            known[0]._report(self._answer_in_call(returned, known[1]))
        return returned

    def _call_under_conditions(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inner = core.Recording()
        try:
            with inner:
                try:
                    with scope_of(inner):
                        returned = self.function(*args, **kwargs)
                finally:
                    conditions = tuple((v, v._peek()) for v in _variables_read(inner))
        except Exception as error:
            self._report(args, kwargs, Raised((type(error),)), conditions, inner)
            raise
        self._report(args, kwargs, returned, conditions, inner)
        return returned

    def _report(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        returned: object,
        conditions: Conditions | None = None,
        inner: core.Recording | None = None,
    ) -> tuple[GetterCall, object] | None:
        try:
            source = self.source_for(args, kwargs, conditions)
        except IteratorError:
            _mark_uncacheable(
                f"the tracked function {self.name} was given an iterator, so the cache cannot "
                "repeat that call to check for changes; pass a tuple instead"
            )
            return None
        is_error = type(returned) is Raised
        answer = returned if is_error else self._answer_in_call(returned, source._latest)
        if inner is not None and any(r.thread != inner.thread for r in listening(SHARED)):
            # Each answer that a worker gets is a source of its own, so that each must be confirmed.
            source = _source_with((*source._identity[:-1], (answer,)))
        source._report(answer)
        return source, answer

    def _answer_in_call(self, returned: object, latest: object) -> object:
        """A call copies a large answer, or applies `key` to one, only when it first meets it."""
        if id(type(returned)) in SCALARS or not (audience := core.audience()):
            return self.answer(returned, latest)
        large = audience[0][0].notes.large
        if (known := large.get((self, id(returned)))) is not None:
            return known[1]
        answer = self.answer(returned, latest)
        if self.key is not None or is_large(answer) or type(answer) is Incomparable:
            if len(large) >= _MAX_HEARD:
                large.clear()
            large[self, id(returned)] = returned, answer
        return answer

    def source_for(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], conditions: Conditions | None = None
    ) -> GetterCall:
        """Raises `IteratorError` if there can be none."""
        first = [held(one, self.takes_self) for one in args[:1]]
        arguments = *first, *map(held, args[1:]), *map(held, kwargs.values())
        bound = conditions and tuple((variable, held(value)) for variable, value in conditions)
        return _source_with((self, arguments, tuple(kwargs), bound, None))


_sources: dict[int, _weakref.ref[GetterCall]] = {}


def _source_with(identity: tuple[Any, ...]) -> GetterCall:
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


def _mark_uncacheable(reason: str) -> None:
    mark_all_uncacheable([(recording, SHARED) for recording in listening(SHARED)], reason)


def _variables_read(recording: core.Recording) -> Iterable[core.Variable[Any]]:
    return dict.fromkeys(variable for source in recording.values() for variable in source._watched)


def _asker(function: Callable[..., Any], holders: Any, keywords: Any) -> Callable[[], Any]:
    """Return what calls the getter, quickly if it is a method or has only plain arguments."""
    count = len(holders) - len(keywords)

    def ask() -> Any:
        values = list(map(given, holders))
        if any(v is None and type(h) is Handle for v, h in zip(values, holders, strict=True)):
            raise ReferenceError
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    # A reference of ours to an object that may be a temporary would make it look like none.
    is_fixed = [
        type(one) not in _HOLDERS or (type(one) is Pin and bool(one.contents or one.is_lasting))
        for one in holders
    ]
    if all(is_fixed):
        fixed = list(map(given, holders))
        named = dict(zip(keywords, fixed[count:], strict=True))
        return functools.partial(function, *fixed[:count], **named)
    if keywords or type(holders[0]) is not Handle or not all(is_fixed[1:]):
        return ask
    handle, rest = holders[0], tuple(map(given, holders[1:]))
    if len(rest) == 1:
        (only,) = rest
        return lambda: ask() if (first := handle()) is None else function(first, only)
    return lambda: ask() if (first := handle()) is None else function(first, *rest)


class GetterCall:
    """The source. Its value is the getter's answer, frozen."""

    _key = None
    _watched = ()
    _is_polled = True
    # The last answer, which the next one is compared with before it is copied.
    _latest: object = None
    # Shortens a long key that has sources of this kind.
    _grouped = staticmethod(grouped)

    def __init__(self, identity: tuple[Any, ...]) -> None:
        self._identity = identity
        self._getter, self._arguments, self._keywords, self._conditions, on_worker = identity
        self._holders = *self._arguments, *[holder for _, holder in self._conditions or ()]
        self._handles = [holder for holder in self._holders if type(holder) is Handle]
        self._may_read_ahead = on_worker is None
        self._call_getter = _asker(self._getter.function, self._arguments, self._keywords)
        is_simple = self._conditions is None and self._getter.key is None
        self._ask = self._call_getter if is_simple else None

    @property
    def _hash_of_call(self) -> int:
        """The same for each miss, whatever objects that makes."""
        values = tuple([one for one in self._arguments if type(one) not in _HOLDERS])
        return core.hash_value((self._getter, values))

    def _is_named_by(self, args: tuple[Any, ...]) -> bool:
        """Return whether the same addresses will mean this source, for as long as a call runs."""
        return not self._keywords and all(
            type(one) is str or (type(holder) is not Container and given(holder) is one)
            for one, holder in zip(args, self._arguments, strict=True)
        )

    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = tuple(map(given, self._arguments))
        count = len(values) - len(self._keywords)
        return values[:count], dict(zip(self._keywords, values[count:], strict=True))

    def _under_conditions(self) -> core.Scope:
        steps = tuple(
            (variable, given(holder), False) for variable, holder in self._conditions or ()
        )
        return core.computed_scope(None, None, steps)

    def _answer(self, returned: object) -> object:
        answer = self._latest = self._getter.answer(returned, self._latest)
        return answer

    def _report(self, answer: object) -> None:
        if type(answer) is Incomparable:
            _mark_uncacheable(
                f"the tracked function {self._getter.name} returned {answer!r}, which the cache "
                "cannot compare; use tracked(..., key=) with a function that returns what to "
                "compare"
            )
        self._latest = answer
        core.report(self, answer)

    def _is_gone(self) -> bool:
        for handle in self._handles:  # noqa: SIM110, since a generator would slow each miss
            if handle() is None:
                return True
        return False

    def _peek(self) -> object:
        if self._is_gone():
            return Incomparable()
        if self._conditions is None:
            return self._ask_here()
        with untracked(), (inner := core.Recording()):
            with scope_of(inner), self._under_conditions():
                answer = self._ask_here()
            return Incomparable() if _variables_read(inner) else answer

    def _ask_here(self) -> object:
        try:
            returned = self._call_getter()
        except Exception as error:
            return Raised((type(error),))
        return self._answer(returned)

    def _read(self) -> object:
        """A hit does this for the calls around it, whose conditions may differ from its own."""
        answer = self._peek()
        if not core.is_recording() or self._is_gone():
            return answer
        if self._conditions is None and core.getter_calls() is not None:
            for handle in self._handles:
                if not handle.is_lasting:
                    keep_until_the_end(pin_of(handle()))
            core.report(self, answer)
        elif type(answer) is not Incomparable:
            with self._under_conditions():
                try:
                    self._getter.call_and_report(*self._call())
                except Exception:
                    return answer
        return answer

    _depend = _read

    def _confirm(self, value: object) -> bool:
        return core.same(self._peek(), value)

    def _peek_exactly(self) -> object:
        """Equal answers share a copy, but a digest tells the decimals 1.0 and 1.00 apart."""
        copy = GetterCall(self._identity)
        copy._latest = UNSHARED
        return copy._peek()

    def _settled(self, recording: core.Recording) -> GetterCall:
        """Return the source that an entry keeps for this one, once `recording` has ended."""
        holders = tuple(map(settled, self._holders))
        if Container in map(type, holders):
            recording.mark_uncacheable(
                "the call changed a container after passing it to the tracked function "
                f"{self._getter.name}"
            )
        if core.same(holders, self._holders):
            return self
        source = self._holding(holders)
        if Container in map(type, self._holders) or core.same(source._peek(), self._peek()):
            return source
        # The getter tells a temporary from its stand-in, as by a table of its own.
        pairs = zip(self._holders, holders, strict=True)
        return self._holding(tuple(pin_of(a()) if type(b) is Pin else b for a, b in pairs))

    def _holding(self, holders: tuple[Any, ...]) -> GetterCall:
        getter, arguments, keywords, conditions, on_worker = self._identity
        variables, count = [variable for variable, _ in conditions or ()], len(arguments)
        bound = conditions and tuple(zip(variables, holders[count:], strict=True))
        return _source_with((getter, holders[:count], keywords, bound, on_worker))

    @property
    def name(self) -> str:
        return str(self._name(given))

    def _label(self) -> object:
        """Return what gives the same name later, and keeps no argument alive."""
        return self._name(lambda holder: outline(given(holder)))

    def _name(self, show: Callable[[Any], object]) -> _Name:
        """A method's `self` is left out, and so are the defaults at the end."""
        function, args = self._getter.function, list(self._arguments)
        named = list(zip(self._keywords, args[len(args) - len(self._keywords) :], strict=True))
        del args[len(args) - len(named) :]
        code = getattr(function, "__code__", None)
        if code and len(args) == code.co_argcount and not hasattr(function, "__self__"):
            for default in reversed(function.__defaults__ or ()):
                if given(args[-1]) is not default:
                    break
                args.pop()
        del args[: self._getter.takes_self]
        return _Name(
            self._getter.name,
            [*(("", show(one)) for one in args), *((f"{k}=", show(one)) for k, one in named)],
            [(f"{variable.name}=", show(one)) for variable, one in self._conditions or ()],
        )

    def _name_in_digest(self) -> tuple[object, ...]:
        # Each has no digest if it is gone.
        values = [... if type(h) is Handle and h() is None else given(h) for h in self._holders]
        count, names = len(self._arguments), [v.name for v, _ in self._conditions or ()]
        conditions = tuple(zip(names, values[count:], strict=True))
        return self._getter.function, tuple(values[:count]), self._keywords, conditions

    def __repr__(self) -> str:
        return f"<tracked {self.name}>"


class _Name:
    def __init__(self, getter: str, *parts: list[tuple[str, object]]) -> None:
        self._getter, self._parts = getter, parts

    def __str__(self) -> str:
        arguments, conditions = (", ".join(k + brief(v) for k, v in part) for part in self._parts)
        return f"{self._getter}({arguments}){conditions and ' under '}{conditions}"

    def without_values(self) -> str:
        """The first string is taken for a setting's name. Other arguments may be defaults."""
        shown = [(k, value) for k, value in self._parts[0][:1] if type(value) is str]
        texts = [k + brief(value) for k, value in shown] + ["..."] * (
            len(self._parts[0]) > len(shown)
        )
        return f"{self._getter}({', '.join(texts)})"
