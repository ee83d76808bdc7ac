"""Saving a checkpoint when the job is preempted.

A *notice* is a warning, such as SIGTERM, that the job is about to be stopped. An *agreement* is an
object through which the workers of a job reach a joint decision, such as which step to save. Get
one from `torch_agreement`, `jax_agreement` or `tensorflow_agreement`, and pass it as `agree=` to
`PreemptionGuard` or `hotscope.distributed.atomic_write`.
"""

from ._agreements import jax_agreement, tensorflow_agreement, torch_agreement
from ._gcp import on_gcp, support_on_demand_checkpoint_callback
from ._guard import PreemptionGuard
from ._workers import ignore_notices

__all__ = [
    "PreemptionGuard",
    "ignore_notices",
    "jax_agreement",
    "on_gcp",
    "support_on_demand_checkpoint_callback",
    "tensorflow_agreement",
    "torch_agreement",
]

# So that no pickle names a private module.
for _public in (
    PreemptionGuard,
    ignore_notices,
    jax_agreement,
    on_gcp,
    support_on_demand_checkpoint_callback,
    tensorflow_agreement,
    torch_agreement,
):
    _public.__module__ = __name__
