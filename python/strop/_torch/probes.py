"""Runs PyTorch's real kernels on made-up tensors, to learn what tracing does not know about them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from strop._torch import private
from strop._torch.private import pytree
from strop._torch.sizes import hint_of

SHORT_AXIS = 4


@dataclasses.dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tensor.dtype, tuple(map(hint_of, tensor.shape)), tuple(map(hint_of, tensor.stride())))

    @property
    def order(self) -> list[int]:
        """All axes, outermost first. One of size 1 lies within a longer one of the same stride."""
        return sorted(range(len(self.shape)), key=lambda axis: (-self.strides[axis], self.shape[axis] == 1))

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis in self.order if self.shape[axis] != 1]

    @property
    def is_contiguous(self) -> bool:
        return all(self.strides[axis] == math.prod(self.shape[axis + 1 :]) for axis in self.long_axes)

    @property
    def is_dense(self) -> bool:
        """At the example's sizes. Asking the traced tensor would make the trace depend on them."""
        order = self.long_axes
        return all(
            self.strides[axis] == math.prod(self.shape[inner] for inner in order[place + 1 :])
            for place, axis in enumerate(order)
        )

    def lies_like(self, other: "Layout") -> bool:
        return (
            self.is_dense
            and other.is_dense
            and (self.shape, self.long_axes) == (other.shape, other.long_axes)
        )

    def filled(self, value: int, shorten: bool) -> torch.Tensor:
        shape = [min(size, SHORT_AXIS) for size in self.shape] if shorten else self.shape
        if shorten:
            stored = [size if stride else 1 for size, stride in zip(shape, self.strides, strict=True)]
            dense = torch.empty_permuted(stored, self.order, dtype=self.dtype, device="cpu")
            return dense.fill_(value).expand(shape)
        return torch.full((self.span,), value, dtype=self.dtype, device="cpu").as_strided(shape, self.strides)

    @property
    def span(self) -> int:
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


def is_on_cpu(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_nested
    )


def example_of(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return Layout.of(leaf)
    if isinstance(leaf, torch.SymInt):
        return hint_of(leaf)
    if isinstance(leaf, torch.SymFloat | torch.SymBool):
        return leaf.node.pytype(leaf.node.hint or 0)
    return None if isinstance(leaf, torch.Generator) else leaf


def probe(op: Any, structure: Any, examples: Sequence[Any], shorten: bool) -> Any:
    """The results for these leaves of `(args, kwargs)`, or else the error that the kernel raises."""
    value = int(torch.Tag.pointwise in op.tags)  # 1 is a valid divisor, and 0 a valid index
    with private.on_real_tensors(), torch.random.fork_rng(devices=[]):
        real = [leaf.filled(value, shorten) if isinstance(leaf, Layout) else leaf for leaf in examples]
        args, kwargs = pytree.tree_unflatten(real, structure)
        try:
            return op(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            return error
