"""Tensors, their memory, and the batches of autograd."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._C._dynamo.guards import (  # type: ignore[attr-defined]
    TensorGuards,
    _empty_strided_cpu,
    _empty_strided_cuda,
)

from strop._torch.private.operators import native_kernel


def _address_in_pytorch_2_11(x: torch.Tensor) -> int:
    return int(torch._C._data_address(x) + x.storage_offset() * x.itemsize)  # type: ignore[attr-defined]


address_of: Callable[[torch.Tensor], int] = getattr(torch.Tensor, "const_data_ptr", _address_in_pytorch_2_11)
"""`data_ptr` would clear the mark by which weights are watched."""
is_copy_on_write = torch._C._is_cow_tensor


without_torch_functions = torch._C.DisableTorchFunction


lazy_clone = torch._lazy_clone
address_of_storage = torch._C._storage_address  # type: ignore[attr-defined]


def allocator_for(device: torch.device | None) -> Callable[..., torch.Tensor]:
    """It takes a shape, strides and a type. The quick one for CUDA knows only the current device."""
    if device is None or device.type == "cpu":
        return _empty_strided_cpu  # type: ignore[no-any-return]
    if torch.cuda.device_count() == 1:
        return _empty_strided_cuda  # type: ignore[no-any-return]
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def make_copy_on_write(tensor: torch.Tensor) -> bool:
    """False for memory that PyTorch only borrows."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


@functools.cache
def _aten_library() -> torch.library.Library:
    return torch.library.Library("aten", "IMPL")


def before_lazy_clones(notice: Callable[[torch.Tensor], None]) -> None:
    original = native_kernel(torch.ops.aten._lazy_clone.default, DispatchKey.CompositeExplicitAutograd)

    def kernel(tensor: torch.Tensor) -> Any:
        notice(tensor)
        return original(tensor)

    for key in ("CPU", "CUDA"):
        _aten_library().impl("_lazy_clone", kernel, key)


def after_graph_replays(notice: Callable[[], None]) -> None:
    original = torch.cuda.CUDAGraph.replay

    @functools.wraps(original)
    def replay(graph: Any) -> None:
        original(graph)
        notice()

    torch.cuda.CUDAGraph.replay = replay  # type: ignore[method-assign, assignment]


def references_to(tensor: torch.Tensor) -> int:
    """Those of C++. All of Python's count as one."""
    return int(tensor._use_count())


def references_besides_autograd(tensor: torch.Tensor) -> int:
    """A leaf's accumulator lasts as long as any graph that leads to it. It is made here, to be sure of it."""
    if references_to(tensor) == 1 or not (tensor.requires_grad and tensor.is_leaf) or tensor.is_inference():
        return references_to(tensor)
    with torch.inference_mode(False):
        _edge = torch.autograd.graph.get_gradient_edge(tensor)
    return references_to(tensor) - 1


def references_to_storage(tensor: torch.Tensor) -> int:
    """Those of tensors, and of slices of the storage. That of Python's own storage object is left out."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)) - 1


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def storage_address(tensor: torch.Tensor) -> int | None:
    """As `storage_identity`, but for tensors of any kind, and without making an object for the storage."""
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return None if is_wrapper or not torch._C._has_storage(tensor) else torch._C._storage_address(tensor)  # type: ignore[attr-defined]


def is_plain_cpu_tensor(tensor: torch.Tensor) -> bool:
    """Whether it has an address."""
    keys = torch._C._dispatch_keys(tensor)
    return keys.has(DispatchKey.CPU) and not any(map(keys.has, _WITHOUT_ADDRESS))


_WITHOUT_ADDRESS = (DispatchKey.Python, DispatchKey.Functionalize, DispatchKey.ZeroTensor)


def tensors_in_slots(scripts: Sequence[Any]) -> Iterator[torch.Tensor]:
    """A tensor for each attribute of these TorchScript modules that is one."""
    for module in {hash(script._c): script._c for script in scripts if "_c" in vars(script)}.values():
        attributes = torch._C._jit_debug_module_iterators(module)["named_attributes"]  # type: ignore[attr-defined]
        yield from (value for _, value in attributes if isinstance(value, torch.Tensor))


def move_to_own_memory(tensor: torch.Tensor) -> None:
    """The old memory is kept, since another thread may be reading it. PyTorch 2.11 cannot move a storage, so
    there a tensor gets another, unless that would part it from a view."""
    storage: Any = tensor.untyped_storage()
    if hasattr(storage, "_swap_data_ptr_"):
        storage.strop_mapping = storage.clone()
        storage._swap_data_ptr_(storage.strop_mapping)
    elif references_to_storage(tensor) == 1:
        moved: Any = storage.clone()
        moved.strop_mapping = storage
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = tensor.new_empty(0).set_(
                moved, tensor.storage_offset(), tensor.shape, tensor.stride()
            )


def storage_identity(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else None


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def check_for_tensors_like(examples: Sequence[torch.Tensor]) -> Any:
    """A fast function that says whether others are like these in all but their data."""
    return TensorGuards(*examples, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


# The batches of autograd's own `vmap`. Each that is nested has a higher level.

_BATCH_LEVELS = 64


def remove_batch_level(value: Any, level: int) -> torch.Tensor | None:
    """The whole batch along axis 0, or None if the value is not batched at this level."""
    if not _is_batched(value):
        return None
    # Only a tensor that lacks the level is expanded to the size that is given.
    batch, other = (torch._remove_batch_dim(value, level, size, 0) for size in (1, 2))
    return batch if len(batch) == len(other) else None


def add_batch_level(batch: torch.Tensor, level: int) -> torch.Tensor:
    return torch._add_batch_dim(batch, 0, level)


def innermost_batch_level(values: Sequence[Any]) -> int | None:
    batched = filter(_is_batched, values)
    levels = (n for x in batched for n in range(_BATCH_LEVELS) if remove_batch_level(x, n) is not None)
    return max(levels, default=None)


def _is_batched(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_legacy_batchedtensor(value)
