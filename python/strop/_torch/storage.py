"""Complex and float8 tensors as the types that a program takes: see `src/import/aten/storage.h`."""

import functools
from typing import Any

import torch

from strop._tensors import dtype_name
from strop._torch import private


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def is_encoded(tensor: torch.Tensor) -> bool:
    return tensor.is_complex() or is_float8(tensor.dtype)


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    return tensor.detach().view(torch.uint8) if is_float8(tensor.dtype) else tensor


def from_stored(tensor: torch.Tensor, name: str) -> torch.Tensor:
    """It does not count as a view."""
    dtype = getattr(torch, name)
    return (torch.view_as_complex(tensor) if dtype.is_complex else tensor.view(dtype)).detach()


@functools.cache
def _saturates(dtype: torch.dtype) -> bool:
    """Whether a number that is too large becomes the largest, which depends on PyTorch's version."""
    with private.outside_dispatch_modes():
        return bool(torch.tensor(1e9, device="cpu").to(dtype).float().isfinite())


def describe_elements(tensor: torch.Tensor) -> dict[str, Any]:
    is_e4m3 = tensor.dtype == torch.float8_e4m3fn
    return {"dtype": dtype_name(tensor)} | ({"saturates": _saturates(tensor.dtype)} if is_e4m3 else {})
