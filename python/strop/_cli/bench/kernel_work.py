"""What a microbenchmark must move and compute. Each tensor counts at its own element size."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from strop._cli.bench.kernel_cases import Case
from strop._cli.bench.sizes import Sizes
from strop._torch.private import pytree


class Work(NamedTuple):
    sol: float
    """The least bytes possible: each input is read once, and each output written once."""
    algorithmic: float
    """With the algorithm's own further passes and temporaries."""
    flops: float


def _bytes(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def work_of(case: Case, sizes: Sizes, dtype: torch.dtype, backward: bool) -> Work:
    """The backward pass mirrors the forward one: it reads a gradient for each output, and writes one for each
    float input. Its algorithm also reads the inputs again unless the case is linear, and has twice the
    multiply-adds."""
    inputs = [torch.empty(x.shape, dtype=x.dtype or dtype, device="meta") for x in case.operands(*sizes)]
    outputs = pytree.tree_leaves(case.function(*inputs))
    least = _bytes(inputs) + _bytes(outputs)
    further = case.rereads * inputs[0].nbytes + 2 * case.temporaries(*sizes) * dtype.itemsize
    flops = case.flops(*sizes) if case.flops else 0
    if not backward:
        return Work(least, least + further, flops)
    least += _bytes(outputs) + _bytes(x for x in inputs if x.is_floating_point())
    return Work(least, least + 2 * further + (0 if case.is_linear else _bytes(inputs)), 3 * flops)
