"""A context-owned variable beside a real ContextVar, with one value between them."""

import contextlib
import contextvars

import hotscope
from support import unique_name


class Twins:
    def __init__(self):
        self.ours = hotscope.Var(unique_name("twin"), "default", owner="context")
        self.real = contextvars.ContextVar("twin", default="default")
        self.keys = hotscope.KeyBuilder(self.ours)
        self.cached = hotscope.trace_cache(lambda: self.ours.get())

    @contextlib.contextmanager
    def scope(self, value):
        token = self.real.set(value)
        with self.ours.scope(value):
            try:
                yield
            finally:
                self.real.reset(token)

    def set(self, value):
        self.real.set(value)
        self.ours.set(value)

    def get(self):
        """Return the value, on which a read, a key, a cache and a snapshot must all agree."""
        ((_, in_key),) = self.keys.key().items()
        in_snapshot = contextvars.Context().run(hotscope.snapshot().run, self.ours.get)
        assert [self.ours.get(), in_key, self.cached(), in_snapshot] == [self.real.get()] * 4
        return self.real.get()
