"""The private parts of PyTorch that caches and externals use, and the versions that were tested.

Nothing here imports PyTorch. Call these only once the program has.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

OLDEST = "2.13.0"
TESTED = OLDEST, "2.14.1"


# Tracers. `hotscope._caches.tracers` says what these two return.


def trace_probes() -> list[tuple[Callable[[], object], object]]:
    torch = sys.modules["torch"]
    symbolic_tracing = vars(torch.fx._symbolic_trace)
    return [
        (torch._C._len_torch_dispatch_stack, 0),
        (torch._C._are_functorch_transforms_active, False),
        (functools.partial(symbolic_tracing.get, "CURRENT_PATCHER"), None),
    ]


def search_rules() -> list[tuple[Any, Callable[[Any], Iterable[Any] | None]]]:
    torch = sys.modules["torch"]
    fake, functional = torch._subclasses.fake_tensor, torch._subclasses.functional_tensor
    tracers = fake.FakeTensor, functional.FunctionalTensor, torch.fx.Proxy
    numbers = torch.SymBool, torch.SymFloat, torch.SymInt
    graphs = torch.fx.Graph, torch.fx.GraphModule, torch.export.ExportedProgram
    is_wrapped, is_functional = (
        torch._C._functorch.is_functorch_wrapped_tensor,
        torch._is_functional_tensor,
    )

    def parts_of_tensor(tensor: Any) -> Iterable[Any] | None:
        return None if is_wrapped(tensor) or is_functional(tensor) else gc.get_referents(tensor)

    return [
        ((tracers, numbers), lambda tracer: None),
        (graphs, lambda graph: ()),
        (torch.Tensor, parts_of_tensor),
    ]


# The settings that all threads share.


class Setting(NamedTuple):
    name: str
    # A value lists the setting only where it differs from this, which must therefore never change.
    baseline: object
    get: Callable[[], object]
    set: Callable[[Any], object]


# Each has `_get_<name>` and `_set_<name>` in `torch._C`. A tuple holds the setter's arguments.
_FLAGS = {
    "cpu_allow_fp16_reduced_precision_reduction": False,
    "cublas_allow_bf16_reduced_precision_reduction": (True, True),
    "cublas_allow_fp16_accumulation": False,
    "cublas_allow_fp16_reduced_precision_reduction": (True, True),
    "cudnn_benchmark": False,
    "cudnn_deterministic": False,
    "cudnn_enabled": True,
    "math_sdp_allow_fp16_bf16_reduction": False,
    "mkldnn_deterministic": False,
    "mkldnn_enabled": True,
}
# Each inherits from its backend's "all", and that from the generic one, unless it is set.
_FLOAT32_PRECISIONS = {
    "generic.all": "ieee",
    "cuda.all": "ieee",
    "mkldnn.all": "ieee",
    "cuda.matmul": "ieee",
    "cuda.conv": "tf32",
    "cuda.rnn": "tf32",
    "mkldnn.matmul": "ieee",
    "mkldnn.conv": "ieee",
    "mkldnn.rnn": "ieee",
}


@functools.cache
def process_settings() -> list[Setting]:
    """Return those that this version has, in the order in which they must be set."""
    torch = sys.modules["torch"]
    native = torch._C
    # These two set some of the precisions of single operations, which so come later.
    found = [
        Setting("default_dtype", torch.float32, torch.get_default_dtype, torch.set_default_dtype),
        _summary(native, "float32_matmul_precision", "highest"),
        _summary(native, "cudnn_allow_tf32", True),
        Setting(
            "deterministic_algorithms",
            (False, False),
            lambda: (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ),
            lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
        ),
    ]
    if hasattr(native, "_get_fp32_precision_getter"):
        found += [
            _precision(native, name, baseline) for name, baseline in _FLOAT32_PRECISIONS.items()
        ]
    for name, baseline in _FLAGS.items():
        get = getattr(native, f"_get_{name}", None)
        if get is not None and type(get()) is type(baseline):
            found.append(Setting(name, baseline, get, _unpacking(getattr(native, f"_set_{name}"))))
    for kernel in ("cudnn", "flash", "math", "mem_efficient"):
        if get := getattr(native, f"_get_{kernel}_sdp_enabled", None):
            setter = getattr(native, f"_set_sdp_use_{kernel}")
            found.append(Setting(f"{kernel}_attention", True, get, setter))
    return found


def _unpacking(setter: Any) -> Callable[[Any], object]:
    return lambda value: setter(*value) if isinstance(value, tuple) else setter(value)


def _summary(native: Any, name: str, baseline: object) -> Setting:
    stock = getattr(native, f"_get_{name}")

    def get() -> object:
        try:
            return stock()
        except RuntimeError:  # The operations were given different precisions, one by one.
            return baseline

    return Setting(name, baseline, get, getattr(native, f"_set_{name}"))


def _precision(native: Any, name: str, baseline: str) -> Setting:
    backend, operation = name.split(".")
    stock = native._get_fp32_precision_getter

    def get() -> object:
        precision = stock(backend, operation)
        return "ieee" if precision == "none" else precision

    def set_to(precision: str) -> None:
        native._set_fp32_precision_setter(backend, operation, "none")  # Inherit, if that will do.
        if get() != precision:
            native._set_fp32_precision_setter(backend, operation, precision)

    return Setting(f"{name}.fp32_precision", baseline, get, set_to)
