"""How workers agree, on the job's own engine."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import json
from collections.abc import Callable
from typing import Any

from .._frameworks import jax
from ..distributed._rounds import Agreement

_JAX_TIMEOUT_MS = 30 * 60 * 1000  # as for a process group of PyTorch
_jax_agreements = itertools.count()
# TensorFlow counts the keys of its own collectives up from small numbers.
_tensorflow_keys = itertools.count(2**30)


@dataclasses.dataclass(eq=False)
class EngineAgreement:
    """An agreement on a framework's engine, with what a guard needs to know of that."""

    agree: Agreement
    # Another, which a thread may use whatever the job is doing. A guard borrows it.
    background: Agreement | None
    is_running: Callable[[], bool]

    def __call__(self, numbers: list[int]) -> list[int]:
        return self.agree(numbers)


def torch_agreement(group: Any = None) -> Agreement:
    """Return an agreement, to pass as `agree=`, that communicates through `torch.distributed`.

    Every rank must call this, after `init_process_group()`. By default it creates its own gloo
    groups of all ranks, so that it does not interfere with the job's collectives. If you pass a
    `group`, that group must accept CPU tensors, and a `PreemptionGuard` then synchronizes the
    workers at every step.

    Raises `RuntimeError` if `torch.distributed` is not initialized.
    """
    torch = importlib.import_module("torch")
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise RuntimeError("call torch.distributed.init_process_group() before torch_agreement()")

    def agree(group: Any, numbers: list[int]) -> list[int]:
        tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX, group)
        largest: list[int] = tensor.tolist()
        return largest

    background = None
    if group is None:
        group = torch.distributed.new_group(backend="gloo")
        background = functools.partial(agree, torch.distributed.new_group(backend="gloo"))
    return EngineAgreement(
        functools.partial(agree, group), background, torch.distributed.is_initialized
    )


def jax_agreement() -> Agreement:
    """Return an agreement, to pass as `agree=`, that communicates through `jax.distributed`.

    Every process must call this, after `jax.distributed.initialize()`. It uses JAX's coordination
    service, so it does not interfere with the devices or their collectives.

    Raises `RuntimeError` if `jax.distributed` is not initialized.
    """
    if (client := jax.coordination_client()) is None:
        raise RuntimeError("call jax.distributed.initialize() before jax_agreement()")
    return EngineAgreement(
        _new_jax_agreement(client),
        _new_jax_agreement(client),
        lambda: jax.coordination_client() is client,
    )


def _new_jax_agreement(client: Any) -> Agreement:
    rank, _ = jax.place_in_job()
    name, rounds = f"hotscope/{next(_jax_agreements)}", itertools.count()

    def agree(numbers: list[int]) -> list[int]:
        number = next(rounds)
        given, answer = f"{name}/{number}/given", f"{name}/{number}/largest"
        client.key_value_set(f"{given}/{rank}", json.dumps(numbers))
        client.wait_at_barrier(name, _JAX_TIMEOUT_MS)
        if rank == 0:
            rows = [json.loads(row) for _, row in client.key_value_dir_get(given)]
            client.key_value_set(answer, json.dumps(list(map(max, zip(*rows, strict=True)))))
            client.key_value_delete(f"{name}/{number - 1}")  # All have read that by now.
        largest: list[int] = json.loads(client.blocking_key_value_get(answer, _JAX_TIMEOUT_MS))
        return largest

    return agree


def tensorflow_agreement(strategy: Any) -> Agreement:
    """Return an agreement, to pass as `agree=`, among the workers of a `tf.distribute` strategy.

    Every worker must call this. Raises `TypeError` if `strategy` is not such a strategy.
    """
    tf = importlib.import_module("tensorflow")
    if not isinstance(strategy, tf.distribute.Strategy):
        raise TypeError(f"expected a tf.distribute strategy, not {strategy!r}")

    def gather(numbers: Any) -> Any:
        gathered = tf.distribute.get_replica_context().all_gather(numbers[None], axis=0)
        return tf.reduce_max(gathered, axis=0)

    def largest_on_replicas(numbers: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(gather, [numbers]))[0]

    agree = _trace(tf, largest_on_replicas)
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return agree
    key = next(_tensorflow_keys)
    workers = strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)
    host = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])

    def largest_on_hosts(numbers: Any) -> Any:
        # A ring of its own among the CPUs is safe beside the job's collectives, as NCCL is not.
        with tf.device(host.replace(device_type="CPU", device_index=0).to_string()):
            return tf.raw_ops.CollectiveReduceV2(
                input=numbers,
                group_size=workers,
                group_key=key,
                instance_key=key,
                ordering_token=[],
                merge_op="Max",
                final_op="Id",
                communication_hint="ring",
            )

    return EngineAgreement(agree, _trace(tf, largest_on_hosts), lambda: True)


def _trace(tf: Any, largest_of_all: Callable[[Any], Any]) -> Agreement:
    # One trace, made now, fixes the collective's key while the workers are still in step.
    collective = tf.function(largest_of_all, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.int64)
    )

    def agree(numbers: list[int]) -> list[int]:
        largest: list[int] = collective(tf.constant(numbers, tf.int64)).numpy().tolist()
        return largest

    return agree
