"""What it takes to make a framework's own caches key on some variables."""

from __future__ import annotations

import abc
import contextlib
import itertools
import sys
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from ..._core import core
from ..._core.shared.locks import RenewedLock
from ..._keys.builders import MembershipSource
from ..._sources.externals import add_note
from ..._variables import Var, with_options

_lock = RenewedLock()
_unused_epochs = itertools.count(1)


class Follower(abc.ABC):
    """Each framework has one, which lasts for the process.

    Beside the followed values, the framework's keys hold an epoch. A new one retraces everything.
    """

    title: str
    # The name of the external that the framework keys on by itself, if there is one.
    own_external: str | None = None

    def __init__(self, followed: list[Var[Any]]) -> None:
        self.followed = followed
        self.is_connected = False
        self._epoch = 0

    def connect(self) -> None:
        """Patch the framework, or raise `RuntimeError` if this version cannot follow."""
        if not self.is_connected:
            with _lock.current:
                if not self.is_connected:
                    self._connect()
                    self.is_connected = True

    def follow(self, things: Iterable[Any]) -> None:
        """Follow these variables and `Config`s, or raise."""
        with _lock.current:
            fresh = [variable for variable in _followable(things) if variable not in self.followed]
            self.connect()
            self._admit(fresh)
            for variable in fresh:
                self._add(variable)

    def follow_reads(self, sources: Iterable[Any], circumstance: str, remedy: str) -> None:
        """Follow what was read where only the framework's own caches can key on it."""
        variables: list[core.Variable[Any]] = []
        for source in sources:
            if isinstance(source, MembershipSource) or source.name == self.own_external:
                continue
            if not (found := variables_of(source)):
                raise RuntimeError(
                    f"{source.name} was read {circumstance}. {self.title} would keep using the "
                    "first value that it saw, because hotscope can add only variables to "
                    f"{self.title}'s cache keys, and this is not one. To fix this, {remedy}"
                )
            variables += [variable for variable in found if variable not in self.followed]
        try:
            if variables:
                self.follow(variables)
        except (RuntimeError, TypeError, ValueError) as error:
            add_note(
                error,
                f"hotscope tried to add a variable to {self.title}'s cache keys, as follow() "
                f"does, because it was read {circumstance}. To avoid that, {remedy}",
            )
            raise

    def _add(self, variable: Var[Any]) -> None:
        push_default = self._key_on(variable)
        variable._needs_key = True
        variable._default_followers += (lambda: self._changing_default(push_default),)
        push_default()
        self.followed.append(variable)

    @contextlib.contextmanager
    def _changing_default(self, push_default: Callable[[], object]) -> Iterator[None]:
        """A trace that spans the change could be filed under the old value, and read the new one.

        So the epoch ends if one may be running, and one that begins meanwhile gets its own.
        """
        with _lock.current:
            try:
                self._set_epoch(next(_unused_epochs))
                if self._may_trace_elsewhere():
                    self._epoch = next(_unused_epochs)
                yield
            finally:
                push_default()
                self._set_epoch(self._epoch)

    def _may_trace_elsewhere(self) -> bool:
        frame: FrameType | None
        for thread, frame in sys._current_frames().items():
            while frame is not None and thread != get_ident():
                if self._may_trace_in(frame):
                    return True
                frame = frame.f_back
        return False

    @abc.abstractmethod
    def _connect(self) -> None: ...

    @abc.abstractmethod
    def _admit(self, variables: list[Var[Any]]) -> None:
        """Raise if the framework cannot follow one of these."""

    @abc.abstractmethod
    def _key_on(self, variable: Var[Any]) -> Callable[[], object]:
        """Add `variable` to the framework's keys, and return what tells it of a new default."""

    @abc.abstractmethod
    def _set_epoch(self, epoch: int) -> None: ...

    @abc.abstractmethod
    def _may_trace_in(self, frame: FrameType) -> bool:
        """Return whether a thread with this frame may have made a key, and yet to store a trace."""


def variables_of(source: Any) -> tuple[core.Variable[Any], ...]:
    """Return the variables that decide `source`. Other libraries' state has none."""
    return (source.variable,) if isinstance(source, core.DefaultOf) else source._watched


def trial_variable() -> Var[int]:
    """Return the variable with which a framework is tried, on a version that was not tested."""
    variable = Var("hotscope.integrations.trial", 0)
    variable._is_ours = False  # or Dynamo would not trace its scopes
    return variable


def _followable(things: Iterable[Any]) -> tuple[Var[Any], ...]:
    """Return the variables among `things`, or raise if one could not be part of a key now."""
    variables = with_options(things)
    for variable in variables:
        if not isinstance(variable, core.Variable):
            raise TypeError(f"follow takes variables and Configs, not {variable!r}")
        for value in (variable._peek(), variable._get_default()):
            core.require_key(variable, value, False)
    return tuple(dict.fromkeys(variables))
