"""Makes `torch.compile`, `torch.export`, checkpointing and the backward pass follow variables."""

from ._install import install

__all__ = ["install"]

# So that no pickle names a private module.
install.__module__ = __name__
