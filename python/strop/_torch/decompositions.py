"""Decompositions that PyTorch lacks, but for those of whole layers."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strop._errors import UnsupportedError


def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    axes = [axis for axis in range(v.ndim) if axis != dim]
    wide, direction = grad.to(norms.dtype), v.to(norms.dtype) / norms
    along = (wide * direction).sum(axes, keepdim=True) if axes else wide * direction
    return (g / norms * (wide - direction * along)).to(v.dtype), along.to(g.dtype)


def _nextafter(x: Tensor, towards: Tensor) -> Tensor:
    dtype = torch.result_type(x, towards)
    if dtype.itemsize < 4:
        raise UnsupportedError(f"{dtype} is not implemented")
    x, towards = torch.broadcast_tensors(x.to(dtype), towards.to(dtype))
    whole = torch.int32 if dtype.itemsize == 4 else torch.int64
    largest = torch.iinfo(whole).max
    bits, goal = x.view(whole), towards.view(whole)
    # Comparing bits keeps denormals apart, whatever a kernel does with those.
    size, goal_size, is_other_sign = bits & largest, goal & largest, (bits ^ goal) < 0
    step = torch.where(is_other_sign | (goal_size < size), bits - 1, bits + 1)
    moved = torch.where(size == 0, goal & ~largest | 1, step)
    result = torch.where((bits == goal) | (size | goal_size == 0), goal, moved).view(dtype)
    return torch.where(x.isnan() | towards.isnan(), math.nan, result)


def _multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    if generator is not None:
        raise UnsupportedError("a generator is not implemented")
    rows = weights.double()
    is_valid = ((rows >= 0) & (rows < math.inf)).all(-1) & (rows > 0).any(-1)
    rows = torch.ops.strop.checked(rows, is_valid)
    if replacement:
        totals = rows.cumsum(-1)
        draws = torch.rand(*rows.shape[:-1], count, dtype=rows.dtype, device=rows.device) * totals[..., -1:]
        return torch.searchsorted(totals, draws, right=True).clamp(max=rows.shape[-1] - 1)
    races = rows / -torch.log1p(-torch.rand_like(rows)).clamp(max=-1e-300)
    return races.argmax(-1, keepdim=True) if count == 1 else races.topk(count)[1]


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "aten._weight_norm_interface_backward.default": _weight_norm_backward,
    "aten.multinomial.default": _multinomial,
    "aten.nextafter.default": _nextafter,
}
