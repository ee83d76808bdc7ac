"""What the files of `torch.distributed.checkpoint`, Orbax and others say of their own save."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

_SHARD = re.compile(r"__[0-9]+_[0-9]+\.distcp")
_INDEX = re.compile(r"(__[0-9]+)?\.metadata")
_UNCOMMITTED = re.compile(rb'"commit_timestamp_nsecs":\s*null')
# Readers take a file whose name ends so to mean that the rest is there. Of two, the later one.
_MARKERS = (
    ".index",  # TensorFlow
    "/checkpoint",
    "/saved_model.pb",
    ".index.json",  # Hugging Face
    ".metadata",  # torch.distributed.checkpoint
    "/_CHECKPOINT_METADATA",  # Orbax
    "/commit_success.txt",
)


def markers_last(files: Iterable[str]) -> list[str]:
    """Order `files` so that each format's marker of a finished save follows all that it covers."""

    def position(file: str) -> tuple[int, ...]:
        ranks = [rank for rank, ending in enumerate(_MARKERS) if file.endswith(ending)]
        return (1, -file.count("/"), *ranks) if ranks else (0,)

    return sorted(files, key=position)


def check_finished(path: str, entries: Iterable[str], read: Callable[[str], bytes]) -> None:
    """Raise if the staged files and folders in `entries` show a save that has not finished."""
    shards, indices = {}, {}
    for entry in entries:
        folder, _, name = entry.replace(os.sep, "/").rpartition("/")
        if _SHARD.fullmatch(name):
            shards[folder, name] = entry
        elif _INDEX.fullmatch(name):
            indices[folder, name] = entry
        is_uncommitted = name == "_CHECKPOINT_METADATA" and _UNCOMMITTED.search(read(entry))
        if is_uncommitted or ".orbax-checkpoint-tmp" in name or name == ".metadata.tmp":
            raise _unfinished(path, entry)
    indexed = {folder for folder, _ in indices}
    for (folder, _), entry in shards.items():
        if folder not in indexed:
            raise _unfinished(path, entry)
    for (folder, name), entry in indices.items():
        # The index is a pickle, which would run code if it were loaded.
        for shard in _SHARD.findall(read(entry).decode("latin-1")) if name == ".metadata" else ():
            if (folder, shard) not in shards:
                raise FileNotFoundError(
                    f"the checkpoint's .metadata lists {shard!r}, which is missing from the "
                    f"chief's staging path, so {path!r} is unchanged. If several workers each "
                    "write a part, pass an agreement such as agree=torch_agreement() on every "
                    "worker"
                )


def _unfinished(path: str, entry: str) -> OSError:
    return OSError(
        f"{entry!r} belongs to a save that failed or has not finished, so {path!r} is unchanged. "
        "Wait for that save inside the block, where its own error will show"
    )
