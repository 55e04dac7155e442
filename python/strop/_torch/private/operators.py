"""Operators, their kernels, and the calling thread's modes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import forward_ad, profiler
from torch.utils._python_dispatch import (
    _disable_current_modes,
)

ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default
BATCH_NORM = torch.ops.aten._native_batch_norm_legit_functional.default
FETCH_NUMBER = torch.ops.aten._local_scalar_dense.default
PAD_CIRCULAR = torch.ops.aten._pad_circular.default
SAFE_SOFTMAX = torch.ops.aten._safe_softmax.default
INVOKE_SUBGRAPH = torch.ops.higher_order.invoke_subgraph

all_operator_names = torch._C._dispatch_get_all_op_names
outside_dispatch_modes = _disable_current_modes


def schema_of(op: Any) -> Any:
    return op._schema


def is_composite(op: Any) -> bool:
    return bool(op._can_decompose())


def unwrapped_operator(operator: Any) -> Any:
    """The overload behind the result of `torch.library.custom_op`; anything else as it is."""
    return getattr(operator, "_opoverload", operator)


def register_quantized_operators() -> None:
    import torch.ao.quantization.fx._decomposed  # noqa: F401


def python_kernels(op: Any) -> dict[Any, Callable[..., Any]]:
    return dict(op.py_kernels)


def native_kernel(op: Any, key: Any) -> Callable[..., Any]:
    """`key` must be the very one that it was registered for. Any other would give a silent fallback."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        raise RuntimeError(f"this PyTorch has no kernel of {op} for {key}")
    return functools.partial(op._op_dk, key)


def set_python_kernel(op: Any, key: Any, kernel: Callable[..., Any]) -> None:
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()


# The calling thread's modes.


def current_stream(device: torch.device) -> int:
    return int(torch._C._cuda_getCurrentRawStream(device.index or 0))


is_any_autocast_enabled = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
profiler_event = _RecordFunctionFast


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def has_hooks_on_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_recorded_or_transformed() -> bool:
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )
