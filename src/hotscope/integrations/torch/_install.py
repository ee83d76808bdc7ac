"""Applying the patches that the modules beside this one plan."""

from __future__ import annotations

import threading
from types import FunctionType
from typing import Any

from ..._compilers.following.follower import trial_variable
from ..._frameworks import torch as internals
from ..._frameworks import versions
from ..._sources.recordings import untracked
from . import _autograd, _dynamo, _reads, _scopes, _trials

_lock = threading.Lock()
_installed = False
# The trials that made an earlier call give up, after it had made substitutions.
_failed: list[str] = []


def install() -> None:
    """Patch PyTorch to work with hotscope's variables, for the rest of the process.

    Afterwards, `torch.compile` and `torch.export` can trace code that reads variables and opens
    scopes. Activation checkpointing recomputes with the values that the forward pass had. Backward
    hooks and custom `Function.backward` methods see the values of the code that started the
    backward pass. Calling this again is harmless.

    Raises:
        RuntimeError: This version of PyTorch is too old, has internals that hotscope does not
            recognize, or is untested and fails hotscope's self-test. PyTorch then works as before.
    """
    global _installed
    torch = versions.import_framework("torch", "PyTorch")
    version = str(torch.__version__)
    versions.require_version("PyTorch", version, internals.OLDEST)
    with _lock:
        if _installed:
            return
        versions.require_trials("PyTorch", version, internals.TESTED, _failed)
        try:
            _dynamo.connect()
            patches = *_autograd.plan(torch), *_dynamo.patches()
        except (AttributeError, ImportError) as error:
            raise RuntimeError(
                f"hotscope cannot be installed into PyTorch {version}: {error}. Nothing was changed"
            ) from error
        undo = [(owner, name, vars(owner).get(name)) for owner, name, _ in patches]
        _apply(torch, patches)
        if not versions.is_tested(version, internals.TESTED):
            with untracked():
                _failed.extend(versions.failing(_trials.trials(torch, trial_variable())))
        if _failed:
            _dynamo.disconnect()
            for owner, name, original in undo:
                delattr(owner, name) if original is None else setattr(owner, name, original)
        versions.require_trials("PyTorch", version, internals.TESTED, _failed)
        _installed = True


def _apply(torch: Any, patches: tuple[_autograd.Patch, ...]) -> None:
    for owner, name, replacement in (*patches, *_reads.ATTRIBUTES):
        setattr(owner, name, replacement)
    for original, polyfill in (_reads.polyfills() | _scopes.polyfills()).items():
        torch.compiler.substitute_in_graph(original, skip_signature_check=True)(polyfill)
        if isinstance(original, FunctionType):
            # Dynamo looks for no substitute when it calls a method that is written in Python.
            vars(original)["_torchdynamo_inline"] = polyfill
