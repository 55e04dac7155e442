"""Decompositions that PyTorch lacks: `linear_cross_entropy` in chunks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strop._errors import UnsupportedError

_MOST_CHUNKS = 64


def _losses_by_chunk(
    x: Tensor,
    matrix: Tensor,
    target: Tensor,
    bias: Tensor | None,
    weight: Tensor | None,
    ignore_index: int,
    chunk: int,
    *_accumulation: Any,
) -> Tensor:
    """A linear layer and its cross entropy for each row. Only one chunk's logits exist at a time."""
    if not isinstance(x.shape[0], int) or x.shape[0] > _MOST_CHUNKS * chunk or x.dtype.itemsize < 4:
        raise UnsupportedError(
            f"only up to {_MOST_CHUNKS} chunks of fixed size and full precision are implemented"
        )
    if weight is None:
        weight = x.new_ones(matrix.shape[0])
    losses = []
    for rows, own in zip(x.split(chunk), target.split(chunk), strict=True):
        terms = torch.nn.functional.linear(rows, matrix, bias).log_softmax(1) * -weight
        if own.is_floating_point():
            losses.append((terms * own).sum(1))
        else:
            is_used = own != ignore_index
            losses.append(torch.where(is_used, terms.gather(1, (own * is_used)[:, None])[:, 0], 0))
    return torch.cat(losses)


def _loss_by_chunk(
    x: Tensor,
    matrix: Tensor,
    target: Tensor,
    bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    chunk: int,
    *rest: Any,
) -> tuple[Tensor, ...]:
    """The last three arguments ask for gradients, which would be the other results."""
    if any(rest[-3:]) or label_smoothing:
        raise UnsupportedError("its gradients and label smoothing are not implemented")
    losses = _losses_by_chunk(x, matrix, target, bias, weight, ignore_index, chunk)
    count: Any = x.shape[0]
    if not target.is_floating_point():
        is_used = target != ignore_index
        count = (is_used if weight is None else weight[torch.where(is_used, target, 0)] * is_used).sum()
    loss = losses.sum() / count if reduction == "mean" else losses.sum()
    return loss, x.new_empty(0, 0), x.new_empty(0, 0), x.new_empty(0)


CHUNKED_LOSSES: dict[str, Callable[..., Any]] = {
    "torch_nn._linear_cross_entropy_batch_chunked.default": _loss_by_chunk,
    "torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default": _losses_by_chunk,
}
