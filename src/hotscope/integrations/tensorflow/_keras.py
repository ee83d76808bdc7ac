"""Puts hotscope's path functions and its probe behind tf_keras' `distributed_file_utils`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

from ..._frameworks.tensorflow_patches import Patch, replace, unsupported, with_copies
from ...distributed import Worker, _paths
from ...distributed._storage import LocalStorage, Storage, StrPath, is_url, join
from ...preemption import on_gcp, support_on_demand_checkpoint_callback

_MODULE = "tf_keras.src.distribute.distributed_file_utils"


def is_in_use() -> bool:
    # Exactly the spellings that TensorFlow takes.
    is_chosen = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    return "tf_keras" in sys.modules or (is_chosen and bool(importlib.util.find_spec("tf_keras")))


class _GFileStorage:
    """Keras writes to URLs through TensorFlow, which needs no fsspec and has schemes of its own."""

    def __init__(self) -> None:
        self._gfile = sys.modules["tensorflow"].io.gfile

    def make_directory(self, path: str) -> None:
        self._gfile.makedirs(path)

    def is_link(self, path: str) -> bool:
        return path.startswith("file://") and os.path.islink(path.removeprefix("file://"))

    def remove_directory(self, path: str) -> None:
        if path.startswith("file://"):
            LocalStorage().remove_directory(path.removeprefix("file://"))
        elif self._gfile.isdir(path):
            self._gfile.rmtree(path)


def _storage_for(path: str) -> Storage:
    return _GFileStorage() if is_url(path) else LocalStorage()


def _worker_of(strategy: Any) -> Worker:
    """As tf_keras has it: an evaluator writes in place, and no role is in a scratch name."""
    if isinstance(strategy, Worker):
        return strategy
    extended = (strategy or sys.modules["tensorflow"].distribute.get_strategy()).extended
    if not extended._in_multi_worker_mode() or extended.should_checkpoint:
        return Worker()
    return Worker("worker", int(extended._task_id), rank=None, is_chief=False)


def write_dirpath(dirpath: StrPath, strategy: Any) -> StrPath:
    return _paths.prepare(os.fspath(dirpath), _worker_of(strategy), _storage_for) or dirpath


def write_filepath(filepath: StrPath, strategy: Any) -> str:
    # Keras also passes folders, such as "./", whose last name is empty.
    folder, name = os.path.split(filepath)
    scratch = _paths.prepare(folder, _worker_of(strategy), _storage_for)
    return os.fspath(filepath) if scratch is None else join(scratch, name)


def remove_temp_dirpath(dirpath: StrPath, strategy: Any) -> None:
    _paths.remove(os.fspath(dirpath), _worker_of(strategy), _storage_for)


def remove_temp_dir_with_filepath(filepath: StrPath, strategy: Any) -> None:
    remove_temp_dirpath(os.path.dirname(filepath), strategy)


def plan() -> list[Patch]:
    try:
        module = importlib.import_module(_MODULE)
    except ImportError as error:
        raise unsupported(f"its tf_keras has no module {_MODULE}") from error
    replacements = {
        "write_dirpath": write_dirpath,
        "write_filepath": write_filepath,
        "remove_temp_dirpath": remove_temp_dirpath,
        "remove_temp_dir_with_filepath": remove_temp_dir_with_filepath,
        "_on_gcp": on_gcp,
        "support_on_demand_checkpoint_callback": support_on_demand_checkpoint_callback,
    }
    return [
        copy
        for name, replacement in replacements.items()
        for copy in with_copies(replace(module, name, replacement), "tf_keras")
    ]
