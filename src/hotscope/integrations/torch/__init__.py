"""Makes `torch.compile`, `torch.export`, checkpointing and the backward pass follow variables."""

from __future__ import annotations

import threading
from types import FunctionType

from hotscope.integrations._shared import import_framework

from . import _autograd, _dynamo, _reads, _scopes

__all__ = ["install"]

_lock = threading.Lock()
_installed = False


def install() -> None:
    """Make PyTorch follow variables, for the rest of the process. Calling it again is harmless.

    Reads and scopes can then be compiled, a checkpoint recomputes under the variables of its
    forward pass, and a custom `Function.backward` sees those of whoever started the backward pass.

    Raises:
        RuntimeError: This PyTorch's internals differ from those that hotscope knows. Nothing was
            changed.
    """
    global _installed
    torch = import_framework("torch", "PyTorch")
    with _lock:
        if _installed:
            return
        try:
            _dynamo.connect()
            patches = _autograd.plan(torch)
        except (AttributeError, ImportError) as error:
            raise RuntimeError(
                f"hotscope cannot be installed into PyTorch {torch.__version__}: {error}. "
                "Nothing was changed"
            ) from error
        for owner, name, replacement in (*patches, *_reads.ATTRIBUTES):
            setattr(owner, name, replacement)
        for original, stand_in in (_reads.stand_ins() | _scopes.stand_ins()).items():
            torch.compiler.substitute_in_graph(original, skip_signature_check=True)(stand_in)
            if isinstance(original, FunctionType):
                # Dynamo looks for no substitute when it calls a method that is written in Python.
                vars(original)["_torchdynamo_inline"] = stand_in
        _installed = True
