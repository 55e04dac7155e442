"""Noticing that weights have changed, without reading them.

A pointer and a version counter miss `p.data += delta`. PyTorch's copy-on-write mark does not: any write
through PyTorch clears it. Several programs may watch one storage, so whoever finds the mark cleared gives the
storage a new generation before setting it again.
"""

import itertools
from typing import Any

import torch

_generations = itertools.count()


def _mark(tensor: torch.Tensor, storage: Any) -> None:
    if storage.is_shared() or storage.nbytes() == 0:
        return  # another process may write to it, so it counts as changed on every call
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        # Memory that PyTorch only borrows, from safetensors or NumPy, takes no mark until it is moved.
        storage._swap_data_ptr_(storage.clone())
        torch._lazy_clone(tensor.detach())


def stamp(tensor: torch.Tensor) -> tuple[int, int, tuple[int, ...]]:
    """A value that differs from an earlier one if the tensor's elements may."""
    storage: Any = tensor.untyped_storage()
    if not torch._C._is_cow_tensor(tensor) or not hasattr(storage, "strop_generation"):
        storage.strop_generation = next(_generations)
        _mark(tensor, storage)
    return storage.strop_generation, tensor.const_data_ptr(), tensor.stride()
