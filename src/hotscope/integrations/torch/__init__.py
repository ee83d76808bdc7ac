"""Makes `torch.compile`, `torch.export`, checkpointing and the backward pass follow variables."""

from __future__ import annotations

import threading
from types import FunctionType
from typing import Any

from ..._frameworks import torch as internals
from ..._frameworks import versions
from ..._reads.recordings import untracked
from .._shared import import_framework, trial_variable
from . import _autograd, _dynamo, _reads, _scopes, _trials

__all__ = ["install"]

_lock = threading.Lock()
_installed = False
# Why an earlier call gave up, after it had made substitutions.
_refusal: str | None = None


def install() -> None:
    """Make PyTorch follow variables, for the rest of the process. Calling it again is harmless.

    Reads and scopes can then be compiled, a checkpoint recomputes under the variables of its
    forward pass, and a custom `Function.backward` sees those of whoever started the backward pass.

    On a version that hotscope was not tested on, it tries each of these, and gives a
    `RuntimeWarning` that names those that do not follow.

    Raises:
        RuntimeError: This PyTorch is too old, or its internals differ from those that hotscope
            knows, or its compiled code does not follow a read. PyTorch then works as before.
    """
    global _installed, _refusal
    torch = import_framework("torch", "PyTorch")
    version = str(torch.__version__)
    versions.require_version("PyTorch", version, internals.OLDEST)
    with _lock:
        if _installed:
            return
        if _refusal is not None:
            raise RuntimeError(_refusal)
        try:
            _dynamo.connect()
            patches = *_autograd.plan(torch), *_dynamo.patches()
        except (AttributeError, ImportError) as error:
            raise RuntimeError(
                f"hotscope cannot be installed into PyTorch {version}: {error}. Nothing was changed"
            ) from error
        undo = [(owner, name, vars(owner).get(name)) for owner, name, _ in patches]
        _apply(torch, patches)
        failed = []
        if not versions.is_tested(version, internals.TESTED):
            variable = trial_variable()
            with untracked():
                call = {"a read": lambda: _trials.compiled_call_follows(torch, variable)}
                if fatal := versions.failing(call):
                    _dynamo.disconnect()
                    for owner, name, original in undo:
                        delattr(owner, name) if original is None else setattr(owner, name, original)
                    _refusal = (
                        f"hotscope cannot be installed into PyTorch {version}, where compiled code "
                        f"does not follow {fatal[0]}. Reads stay graph breaks"
                    )
                    raise RuntimeError(_refusal)
                failed = versions.failing(_trials.trials(torch, variable))
        _installed = True
    versions.warn_of_failures("PyTorch", version, failed)


def _apply(torch: Any, patches: tuple[_autograd.Patch, ...]) -> None:
    for owner, name, replacement in (*patches, *_reads.ATTRIBUTES):
        setattr(owner, name, replacement)
    for original, stand_in in (_reads.stand_ins() | _scopes.stand_ins()).items():
        torch.compiler.substitute_in_graph(original, skip_signature_check=True)(stand_in)
        if isinstance(original, FunctionType):
            # Dynamo looks for no substitute when it calls a method that is written in Python.
            vars(original)["_torchdynamo_inline"] = stand_in
