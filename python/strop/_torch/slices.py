"""The sizes of slices of slices, for tracing that assumes nothing of a dynamic size.

PyTorch then writes the size of x[1:] as Max(0, n - Min(1, n)). That has n twice, so a chain of slices takes
exponential time. These forms have it once.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from strop._torch import private
from strop._torch.private import FloorDiv, Max, Min
from strop._torch.sizes import expression_of, hint_of


def _within_bounds(size: Any, rising: Callable[[Any], Any]) -> Any:
    """Applies a function that never falls to the operands of a minimum, so that minima do not nest."""
    return Min(*map(rising, size.args)) if isinstance(size, Min) else rising(size)


def _sliced_size(size: Any, start: int, end: int, step: int) -> Any:
    if isinstance(size, Max) and len(size.args) == 2 and 0 in size.args:
        size = sum(size.args)  # a slice of a negative size is empty too
    if start < 0:
        size = Min(size, -start)
    elif 0 <= end < sys.maxsize:
        size = Min(size, end)
    dropped = max(start, 0) - min(end, 0)
    return Max(0, _within_bounds(size, lambda part: FloorDiv(part - dropped + step - 1, step)))


def _slice_as_in_the_example(x: Any, dim: int, start: int, end: int, step: int) -> Any:
    """The size of x[-5:9] rises and then falls, so it has no such form. This branches on it instead."""
    size = x.shape[dim]
    first, last = size + start if size + start >= 0 else 0, end if size >= end else size
    shape, strides = list(x.shape), list(x.stride())
    shape[dim] = (last - first + step - 1) // step if last >= first else 0
    offset = x.storage_offset() + first * strides[dim]
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def _fake_slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """None where PyTorch's own form will do."""
    start, end = 0 if start is None else start, sys.maxsize if end is None else end
    if x.ndim == 0 or not all(isinstance(bound, int) for bound in (start, end, step)) or step <= 0:
        return None
    size = x.shape[dim]
    if not expression_of(size).has(Min, Max) or not size.node.has_hint():
        return None
    if start < 0 <= end < sys.maxsize:
        return _slice_as_in_the_example(x, dim, start, end, step)
    shape, strides = list(x.shape), list(x.stride())
    example = range(hint_of(size))[start:end:step]
    shape[dim] = private.size_like(size, _sliced_size(expression_of(size), start, end, step), len(example))
    first = start if start >= 0 else torch.sym_max(size + start, 0)
    offset = x.storage_offset() + first * strides[dim]
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def with_compact_slices() -> contextlib.AbstractContextManager[None]:
    return private.before_fake_kernel(torch.ops.aten.slice.Tensor, _fake_slice)
