"""Decompositions that PyTorch lacks: the fast paths of `nn.TransformerEncoderLayer` and its attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear

_MASKS_KEYS = 1  # a mask's type, if it has a row for each sample


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    last_weight: Tensor,
    last_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As in PyTorch, any element of the mask that is not zero hides its key."""
    q, k, v = (
        linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = (q * (width // heads) ** -0.5) @ k.mT
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _MASKS_KEYS else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = linear((shares @ v).transpose(1, 2).flatten(2), last_weight, last_bias)
    if not need_weights:
        return result, None
    return result, shares.mean(1) if average else shares


def _layer(
    x: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    last_weight: Tensor,
    last_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        projections = weight, bias, last_weight, last_bias
        return _attention(x, x, x, width, heads, *projections, mask, False, mask_type=mask_type)[0]

    def feed(x: Tensor) -> Tensor:
        activation = gelu if use_gelu else torch.relu
        return linear(activation(linear(x, up_weight, up_bias)), down_weight, down_bias)

    for part, gain, shift in ((attend, first_gain, first_shift), (feed, second_gain, second_shift)):
        if norm_first:
            x = x + part(layer_norm(x, [width], gain, shift, eps))
        else:
            x = layer_norm(x + part(x), [width], gain, shift, eps)
    return x


ENCODERS: dict[str, Callable[..., Any]] = {
    "aten._native_multi_head_attention.default": _attention,
    "aten._transformer_encoder_layer_fwd.default": _layer,
}
