"""Writing a checkpoint so that a kill at any moment leaves the old one or the new one."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import Any, Literal, TypeVar, overload

from . import _background, _open_files, _processes, _staging, _tasks
from ._atomic_local import LocalTarget
from ._atomic_remote import RemoteTarget
from ._blocks import Block
from ._rounds import Agreement, Phase, Rounds
from ._storage import RemoteStorage, StrPath, as_text, is_url, like, split
from ._worker import Worker
from ._writers import worker_of

P = TypeVar("P", bound=pathlib.PurePath)
Agree = Agreement | Literal[False] | None


@overload
def atomic_write(
    path: P, strategy: Any = None, *, agree: Agree = None
) -> contextlib.AbstractContextManager[P]: ...
@overload
def atomic_write(
    path: str, strategy: Any = None, *, agree: Agree = None
) -> contextlib.AbstractContextManager[str]: ...
@overload
def atomic_write(
    path: StrPath, strategy: Any = None, *, agree: Agree = None
) -> contextlib.AbstractContextManager[StrPath]: ...
def atomic_write(
    path: StrPath, strategy: Any = None, *, agree: Agree = None
) -> contextlib.AbstractContextManager[Any]:
    """Write a file or directory so that a crash leaves either the old version or the new one.

        with atomic_write("model.pt") as staging:
            torch.save(state, staging)

    The context manager gives a temporary *staging path*, next to `path` and with the same suffix.
    Create the file or directory there. If the block succeeds, what the chief wrote is flushed to
    storage and replaces `path`, and what other workers wrote is discarded.

    At the end of the block, hotscope waits for any background saves of
    `torch.distributed.checkpoint` or Orbax that the block started. You must close all files, and
    finish all other work that the block started, before it ends.

    Args:
        path: A local path or a URL.
        strategy: Which worker this process is: a `Worker`, such as `current_worker()`, or a
            `tf.distribute` strategy. See `write_dirpath` for what `None` means.
        agree: Required if `strategy` is a `Worker` in a job of several. Pass `False` if the chief
            writes the complete checkpoint. If each worker writes a part, pass an agreement such as
            `hotscope.preemption.torch_agreement()`. All workers then share one staging directory,
            which replaces `path` once all have succeeded. If one fails, all raise.

    Raises:
        OSError: The checkpoint could not be stored, or the block left it empty or incomplete.
        ValueError: `path` does not end in a name, `strategy` or `agree` is missing in a job of
            several workers, or the workers of an agreement do not have exactly one chief.
        TypeError: An argument has the wrong type.
        RuntimeError: Another worker failed.
    """
    if agree is None and isinstance(strategy, Worker) and strategy._may_have_peers:
        raise ValueError(
            f"{strategy.role} {strategy.index} is one of several workers, and only the chief's "
            f"copy of {str(path)!r} would be kept. Pass agree=False if the chief writes the "
            "complete checkpoint, or an agreement such as agree=torch_agreement() if each worker "
            "writes a part. If no other process writes this path, pass strategy=Worker()"
        )
    if agree is None or agree is False:
        return _write_alone(path, strategy)
    if not callable(agree):
        raise TypeError(
            f"agree must be False or an agreement, such as torch_agreement(), not {agree!r}"
        )
    return _write_together(path, strategy, agree)


def _target_of(path: StrPath) -> LocalTarget | RemoteTarget:
    text = as_text(path)
    remote = RemoteStorage(text) if is_url(text) else None
    if remote is not None and remote.is_local:
        text = remote.inner_path(text)
    folder, name = split(text)
    if name in ("", os.curdir, os.pardir) or folder.endswith("://"):
        raise ValueError(f"{text!r} does not end in the name of a file or a directory to write")
    if remote is None or remote.is_local:
        return LocalTarget(folder, name, remote.forget_copies if remote else None)
    return RemoteTarget(remote, folder, name)


@contextlib.contextmanager
def _running_body(path: StrPath, prefix: str) -> Iterator[Block]:
    """Raise at the end if work that the body began in this process is unfinished."""
    _background.install()
    _open_files.install()
    _tasks.install()
    block = Block(str(path), prefix)
    with contextlib.closing(block):
        yield block
        if block.is_open:
            block.finish()


@contextlib.contextmanager
def _write_alone(path: StrPath, strategy: Any) -> Iterator[Any]:
    worker, target, process = worker_of(strategy), _target_of(path), os.getpid()
    with target.write(worker) as prefix:
        earlier = _processes.running()
        with _running_body(path, prefix) as block:
            yield like(path, target.staging(prefix))
        if os.getpid() == process:
            _processes.check(block, earlier)


@contextlib.contextmanager
def _write_together(path: StrPath, strategy: Any, agree: Agreement) -> Iterator[Any]:
    phases = Phase.STAGED, Phase.FOUND, Phase.WRITTEN, Phase.SYNCED, Phase.COMMITTED
    rounds, process = Rounds(agree, f"write {str(path)!r}", *phases), os.getpid()
    with rounds.reporting_failure(), contextlib.ExitStack() as commit:
        target, token = _target_of(path), None
        if worker_of(strategy).is_chief:
            # Under one name whatever the chief's role, so that the token is all that others need.
            token = _staging.token_of(commit.enter_context(target.write(Worker(), is_shared=True)))
        # Again, so that the others have stopped writing before the chief discards their files.
        with rounds.reporting_failure():
            prefix = _staging.prefix_of(Worker(), _token_of_sole_chief(rounds, token))
            if not target.has_shared_staging(prefix):
                raise OSError(
                    f"this worker cannot see the chief's staging directory for {str(path)!r}. "
                    "With agree=, all workers must pass the same path, on storage that they share"
                )
            earlier = _processes.running()
            rounds.synchronize()
            with _running_body(path, prefix) as block:
                yield like(path, target.staging(prefix))
            if os.getpid() != process:  # A child that was forked in the body leaves the rest to us.
                return
            # Workers cannot tell their own files and processes from each other's, so all first end.
            rounds.synchronize()
            _processes.check(block, earlier)
            target.sync(prefix)
            rounds.synchronize()
        commit.close()
        rounds.synchronize()


def _token_of_sole_chief(rounds: Rounds, token: int | None) -> int:
    limit = _staging.TOKEN_LIMIT
    # The largest token, and the smallest. Both come to 0 if there is none.
    highest, lowest = rounds.synchronize(*((0, 0) if token is None else (token + 1, limit - token)))
    if highest - 1 != limit - lowest:
        rounds.end()
        count = "several" if highest else "none"
        raise ValueError(
            "atomic_write with agree= needs exactly one chief among the workers, but there are "
            f"{count}. Have each process pass its own Worker, such as current_worker()"
        )
    return highest - 1
