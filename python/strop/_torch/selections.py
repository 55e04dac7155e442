"""Writes by a mask or by indices, as selections.

PyTorch's gradient of the written value first picks elements out, and their number depends on data.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _selected(mask: Tensor, value: Tensor, x: Tensor) -> Tensor:
    return torch.empty_like(x).copy_(torch.where(mask, value, x))


def _put_by_mask(x: Tensor, indices: Sequence[Tensor | None], value: Tensor, accumulate: bool = False) -> Any:
    """x[..., mask] = value, where that is the same for every selected element."""
    *before, mask = indices or [None]
    if mask is None or mask.dtype != torch.bool or any(index is not None for index in before):
        return NotImplemented
    later = x.shape[len(before) + mask.dim() :]
    fits = x.shape[len(before) :][: mask.dim()] == mask.shape and value.dtype == x.dtype
    extra = value.shape[: max(value.dim() - len(later), 0)]
    own = value.shape[len(extra) :]
    if not (
        value.requires_grad
        and fits
        and all(size == 1 for size in extra)
        and torch.broadcast_shapes(own, later) == later
    ):
        return NotImplemented
    value = value.reshape(own)
    return _selected(mask.reshape(*mask.shape, *[1] * len(later)), x + value if accumulate else value, x)


def _fill_by_index(x: Tensor, axis: int, index: Tensor, value: Tensor) -> Any:
    if not value.requires_grad or value.dim() > 0:
        return NotImplemented
    sizes = [size if axis in (own, own - x.dim()) else 1 for own, size in enumerate(x.shape)]
    return _selected(x.new_zeros(sizes, dtype=torch.bool).index_fill(axis, index, True), value.to(x.dtype), x)


def _in_place(pure: Callable[..., Any]) -> Callable[..., Any]:
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = pure(x, *args, **kwargs)
        return result if result is NotImplemented else x.copy_(result)

    return write


SELECTIONS: dict[Any, Callable[..., Any]] = {
    aten.index_put.default: _put_by_mask,
    aten.index_put_.default: _in_place(_put_by_mask),
    aten.index_fill.int_Tensor: _fill_by_index,
    aten.index_fill_.int_Tensor: _in_place(_fill_by_index),
}
"""Each gives NotImplemented where PyTorch's own gradient serves."""
