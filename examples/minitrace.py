"""A tracing framework in one page. It turns a Python function into one NumPy expression."""

import functools

import numpy as np

import hotscope

VARIABLES = {}


class Tracer:
    """Stands for an array while a function is traced, and collects the code that computes it."""

    def __init__(self, code, shape):
        self.code, self.shape = code, shape

    def __matmul__(self, other):
        return Tracer(f"({self.code} @ {other.code})", self.shape[:-1] + other.shape[1:])

    def mean(self):
        # The size is now part of the code, so another shape needs another trace.
        return Tracer(f"{self.code}.sum() / {np.prod(self.shape)}", ())


class Variable:
    def __init__(self, name, value):
        self.name, self.value, self.shape = name, value, value.shape
        VARIABLES[name] = self

    @property
    def code(self):
        # A saved program runs in another process, where only the checkpoint has the value.
        if hotscope.in_save_context():
            return f"checkpoint[{self.name!r}]"
        return f"VARIABLES[{self.name!r}].value"


class Function:
    """A function of arrays that is traced once for each signature and context."""

    def __init__(self, function):
        @hotscope.trace_cache(key=hotscope.signature_of)
        @functools.wraps(function)
        def trace(*arrays):
            names = [f"x{i}" for i in range(len(arrays))]
            result = function(*map(Tracer, names, [array.shape for array in arrays]))
            source = f"lambda {', '.join(names)}: {result.code}"
            return source, eval(source)

        self.trace = trace

    def __call__(self, *arrays):
        _, compiled = self.trace(*arrays)
        return compiled(*arrays)

    def save(self, *arrays):
        """Return the program's source, and the checkpoint that it reads."""
        with hotscope.save_context(hotscope.SaveOptions()):
            source, _ = self.trace(*arrays)
        return source, {name: variable.value for name, variable in VARIABLES.items()}
