"""Works out which reads a call depends on. The cores do the work; this is how.

Take two cached functions, called while `a` is bound and `c` is not:

    @trace_cache                      @trace_cache
    def outer():                      def inner():
        with b.scope(2):                  with d.scope(4):
            return inner()                    return a.get(), b.get(), c.get(), d.get()

Each miss opens a *recording*, one *level* above the last, and each binding is stamped with the
level at which it was made. A default has level 0. So the thread holds:

    level 2     recording of inner, then d = 4
    level 1     recording of outer, then b = 2
    level 0     a = 1, and the default of c

A read is told to the nearest recording alone, which keeps it if the answer's level is below its
own. So inner keeps a, b and c. When it ends it *hands up* what it kept, and outer applies the same
test, which leaves a and c. A hit on inner would have told outer of the same three. No read
visits more than one recording at a time, so its cost is the same at any depth.

Three things complicate this.

- **Some reads have parts.** If a call pushes onto a stack and then reads it, the answer's level
  is the call's own, yet the items beneath came from outside. A recording that cannot keep such a
  read keeps the parts that lie outside it. Derived values work the same way.

- **A snapshot carries the recordings that were listening**, so reads on other threads count. A
  thread can then have several nearest recordings, its *audience*, and each hears only of what its
  own caller could have bound. One that came with a snapshot does not hear of the worker's
  `propagate=False` bindings, and one that a snapshot hides does not hear of the snapshot's. Both
  still hear of the defaults. `untracked()` mutes the audience.

- **Recordings need not end in order.** One that has ended passes what it is told on to its own
  audience. One that ends before a recording inside it first takes what that has read so far.
  One that may have missed a read, or whose source gave two answers, is marked uncacheable, and
  its result is not kept.
"""

from __future__ import annotations

from .._core import core
from .._core.shared import EVERYTHING, exported


@exported
def untracked() -> core.Scope:
    """Return a context manager, also usable as a decorator, that hides reads from enclosing caches.

    A cached function does not depend on what it reads inside this scope. Use it for state that does
    not affect the result, such as a log level.
    """
    return core.computed_scope("untracked", None, None)


def has_bindings_inside(recording: core.Recording) -> bool:
    """Return whether this thread may have bound anything since `recording` began."""
    if core.audience() != ((recording, EVERYTHING),):
        return True
    return any(head is not None and head.level >= recording.level for head in core.heads())
