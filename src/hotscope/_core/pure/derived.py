"""Values that are computed from variables, and that a cache sees as one read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from ..shared import CARRIED
from . import recordings
from .audiences import audience, is_recording
from .frames import Contexts
from .listeners import tell
from .memos import Memo
from .reads import DerivedRead
from .recordings import Recording
from .store import current_thread
from .variables import Variable, named


@final
class Derived:
    """A source whose value is `compute()`, which reads only `variables`. Snapshots carry them.

    A call that has bound none of them depends on the value. Any other depends on the reads that
    computed it.
    """

    _is_polled = False

    def __init__(
        self,
        name: str,
        variables: tuple[Variable[Any], ...],
        compute: Callable[[], Any],
        key: Callable[[Any], object] | None = None,
    ) -> None:
        self.name = name
        self._watched = variables
        self._key = key
        self._compute = compute
        self._memo = Memo(variables)

    def _peek(self) -> Any:
        return _current(self).value

    def _read(self) -> Any:
        if Contexts.in_use and any(variable._may_be_in_context for variable in self._watched):
            return self._compute()  # Its reads are recorded one by one.
        read = _current(self)
        if is_recording():
            tell(audience(), read)
        return read.value

    def as_function(self, module: str, name: str, doc: str) -> Callable[[], Any]:
        """Return `_read` as a function of `module` with its own name and doc."""
        return named(lambda: self._read(), module, name, doc)


def _current(derived: Derived) -> DerivedRead:
    read: DerivedRead = derived._memo.get(lambda: _compute(derived))
    if read.parts is None and is_recording():
        derived._memo.forget(current_thread())
        read = derived._memo.get(lambda: _compute(derived))
    return read


def _compute(derived: Derived) -> DerivedRead:
    if not is_recording():
        read = DerivedRead(derived, derived._compute(), 0, CARRIED)
        read.parts = None
        return read
    bindings = filter(None, map(current_thread().slots.get, derived._watched))
    level = max((binding.level for binding in bindings), default=0)
    while True:
        recording = Recording()
        recordings.start(recording, ())
        try:
            try:
                recordings.listen(recording)
                read = DerivedRead(derived, derived._compute(), level, CARRIED)
            finally:
                recordings.finish(recording)
        except BaseException:
            recordings.finish(recording)
            # The error depends on what was read, and the caller may catch it.
            for part in recordings.reads_of(recording):
                tell(audience(), part)
            raise
        if recording.why_uncacheable is None:
            read.parts = recordings.reads_of(recording)
            return read
