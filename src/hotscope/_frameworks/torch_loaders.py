"""The private parts of PyTorch's `DataLoader` that the preemption guard uses.

Nothing here imports PyTorch.
"""

from __future__ import annotations

import functools
import queue
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

Function = Callable[[], object]


def wrap_setting_of_handlers(wrapper: Callable[[Function], None]) -> None:
    """If this process becomes a loader's worker, it will set its handlers through `wrapper`."""
    module: Any = sys.modules.get("torch.utils.data._utils.signal_handling")
    if module is not None:
        stock = module._set_worker_signal_handlers
        module._set_worker_signal_handlers = functools.partial(wrapper, stock)


def running_workers(objects: Iterable[Any]) -> Iterator[tuple[Any, Callable[[Function], None]]]:
    """Yield the workers of the loaders' iterators among `objects`, each with a way to call in it.

    A worker makes the call on its main thread, after the batches that it was asked for already.
    """
    if (module := sys.modules.get("torch.utils.data.dataloader")) is None:
        return
    for each in objects:
        if issubclass(type(each), module._MultiProcessingDataLoaderIter):
            # One that failed to start lacks the attribute.
            if not getattr(each, "_shutdown", True):
                for worker, requests in zip(each._workers, each._index_queues, strict=False):
                    yield worker, functools.partial(_send, requests)


def _send(requests: Any, function: Function) -> None:
    requests.put(_Call(function))


class _Call:
    """A request that is carried out as it is unpickled."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self._function,)


def _call(function: Function) -> NoReturn:
    function()
    raise queue.Empty  # The worker then waits for its next request, as after a time-out.
