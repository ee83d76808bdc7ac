"""What is read of arrays by private names."""

from __future__ import annotations

from operator import methodcaller
from typing import Any

tensorflow_shape = methodcaller("_shape_tuple")


def jax_layout(array: Any) -> object:
    if array.is_deleted():  # The private name would crash.
        return None
    try:
        return array._pjrt_layout
    except Exception:  # Its backend may have no layouts, which the public names allow for.
        return array.format if hasattr(type(array), "format") else array.layout


def torch_contents(torch: Any, tensor: Any, most: int) -> tuple[str, list[Any]]:
    """Describe a tensor, and list its first elements, unseen by any mode or subclass."""
    base, elements = torch._C.TensorBase, []
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if tensor.is_nested:
            return "nested tensors", []
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
        if is_plain and tensor.is_cpu and torch._C._has_storage(tensor):
            if tensor.layout is torch.strided and base.numel(tensor) <= most:
                elements = base.flatten(base.detach(tensor)).tolist()
        return f"{tuple(tensor.shape)}, {tensor.dtype}, {tensor.device}", elements
