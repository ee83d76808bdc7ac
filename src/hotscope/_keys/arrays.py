"""What counts of each library's arrays in a signature. No library is imported for it."""

from __future__ import annotations

from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from .._core.shared.signatures import Reader
from .._frameworks import arrays as private
from .._frameworks.versions import imported


class Kind(NamedTuple):
    fields: dict[str, Reader]
    # Whether it is a user's subclass, whose own attributes count too.
    has_attributes: bool = False
    shortcut: object = None  # as in a `Rule`
    is_array: bool = True


def _public(*names: str) -> dict[str, Reader]:
    return {name: name for name in names}


def _torch_shape(tensor: Any) -> tuple[int, ...]:
    shape = tuple(tensor.shape)
    # Under `torch.jit.trace` the sizes are tensors, whose values would not count.
    if shape and type(shape[0]) is not int and imported("torch").is_tensor(shape[0]):
        return tuple(map(int, shape))
    return shape


def _torch_strides(tensor: Any) -> object:
    """For a sparse or quantized tensor, whatever else says how to read its memory."""
    torch, layout = imported("torch"), tensor.layout
    if layout is torch.strided:
        if not tensor.is_quantized:
            return tensor.stride()
        if tensor.qscheme() is torch.per_tensor_affine:
            return *tensor.stride(), tensor.q_scale(), tensor.q_zero_point()
        return *tensor.stride(), tensor.qscheme(), tensor.q_per_channel_axis()
    if layout is torch.sparse_coo:
        return tensor.sparse_dim(), tensor.is_coalesced()
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        indices = tensor.col_indices()
    elif layout in (torch.sparse_csc, torch.sparse_bsc):
        indices = tensor.row_indices()
    else:
        return None
    # The number of entries is data. The shape of each, such as a block's, is not.
    return indices.dtype, indices.ndim, *_torch_shape(tensor.values())[indices.ndim :]


def _tensorflow_shape(tensor: Any) -> object:
    return None if tensor.shape.rank is None else tuple(tensor.shape.as_list())


def _tensorflow_spec(value: object) -> object:
    return imported("tensorflow").type_spec_from_value(value)


_NUMPY: dict[str, Reader] = {
    **_public("shape", "strides"),
    "writeable": attrgetter("flags.writeable"),
    "aligned": attrgetter("flags.aligned"),
    "dtype": "dtype",
}
_NUMPY_TIME = Kind({"dtype": "dtype", "value": str}, is_array=False)
_TORCH: dict[str, Reader] = {
    "shape": _torch_shape,
    "strides": _torch_strides,
    **_public("device", "dtype", "layout", "requires_grad"),
    # With either, the memory does not hold the values as they read.
    "is_conj": methodcaller("is_conj"),
    "is_neg": methodcaller("is_neg"),
}
_JAX = _public("shape", "dtype", "weak_type")
_TENSORFLOW = {"shape": _tensorflow_shape} | _public("dtype", "device")
_ANY_ARRAY: dict[str, Reader] = {"shape": attrgetter("shape"), "dtype": attrgetter("dtype")}
_OPTIONAL = "device", "strides", "layout", "requires_grad", "weak_type", "sharding"

# By the package and name of a base class. None is for one that counts by its value.
_KINDS: dict[tuple[str, str], Kind | None] = {
    # NumPy's `==` takes a minute for 60 seconds.
    ("numpy", "datetime64"): _NUMPY_TIME,
    ("numpy", "timedelta64"): _NUMPY_TIME,
    ("numpy", "generic"): None,
    # This dtype owns the strings of its array.
    ("numpy", "StringDType"): Kind(_public("coerce", "na_object"), is_array=False),
    ("numpy", "ndarray"): Kind(_NUMPY, has_attributes=True),
    ("torch", "Tensor"): Kind(_TORCH, has_attributes=True),
    ("jaxlib", "ArrayImpl"): Kind(
        _JAX | _public("sharding", "committed") | {"layout": private.jax_layout}
    ),
    ("jax", "Tracer"): Kind(_JAX | _public("aval")),
    ("tensorflow", "EagerTensor"): Kind(_TENSORFLOW | {"shape": private.tensorflow_shape}),
    ("tensorflow", "Variable"): Kind(_TENSORFLOW | _public("trainable")),
    ("tensorflow", "Tensor"): Kind(_TENSORFLOW),
    # Its spec holds no more than this, and is far slower to hash and to compare.
    ("tensorflow", "OwnedIterator"): Kind(_public("element_spec")),
    ("tensorflow", "CompositeTensor"): Kind({"spec": _tensorflow_spec}),
}


def kind_of(cls: type) -> Kind | None:
    """Return None unless `cls` is a type of array, or another of a library's that needs a rule."""
    numpy, torch = imported("numpy"), imported("torch")
    if numpy and cls is numpy.ndarray:
        is_known_abi = numpy.__version__.partition(".")[0] in ("1", "2")
        return Kind(_NUMPY, shortcut=is_known_abi or None)
    if numpy and cls is numpy.memmap:  # Its attributes only say where its data is.
        return Kind(_NUMPY)
    if torch and (cls is torch.Tensor or cls is torch.nn.Parameter):
        return Kind(_TORCH, shortcut=getattr(cls, "__dlpack_c_exchange_api__", None))
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}
    for base, kind in _KINDS.items():
        if base in bases:
            return kind

    def has(*names: str) -> bool:
        return all(hasattr(cls, name) for name in names)

    if has("__array_namespace__") or (
        has("shape", "dtype") and (has("__dlpack__") or has("device", "ndim"))
    ):
        optional = [name for name in _OPTIONAL if not callable(getattr(cls, name, None))]
        return Kind(_ANY_ARRAY | _public(*optional))
    return None
