"""Attention with dropout that stores neither its scores nor its mask.

On a CPU, PyTorch spells such attention out, and saves both. The two operators here take a seed in their
place, from which each use draws the mask again. Their kernels in PyTorch serve a fallback, and draw the same
mask as `src/ops/random.cpp` does, since the other pass may be compiled.

On CUDA they serve without dropout too, in the place of several libraries' operators.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from strop._torch import private

_OPTIONS = "Tensor? attn_mask, Tensor mask_seed, float dropout_p, bool is_causal, float? scale"
_library = torch.library.Library("strop", "FRAGMENT")
_library.define(f"attend(Tensor query, Tensor key, Tensor value, {_OPTIONS}) -> (Tensor, Tensor)")
_library.define(
    "attend_backward(Tensor grad_out, Tensor out, Tensor logsumexp, Tensor query, Tensor key, Tensor value,"
    f" {_OPTIONS}) -> (Tensor, Tensor, Tensor)"
)

_MASK_BITS = 24
"""How many bits of a random word decide whether a weight is dropped."""


def _top_bits(x: Tensor, count: int) -> Tensor:
    return (x >> (64 - count)) & ((1 << count) - 1)


def _split_mix(state: Tensor, n: Tensor) -> Tensor:
    """The n-th word of SplitMix64. PyTorch's integers are signed, so its constants are less 2**64."""
    z = state + (n + 1) * (0x9E3779B97F4A7C15 - 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ _top_bits(z, 64 - shift)) * (factor - 2**64)
    return z ^ _top_bits(z, 64 - 31)


def _dropped(weights: Tensor, seed: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return weights
    places = torch.arange(weights.numel(), device=weights.device).view(weights.shape)
    words = _split_mix(_split_mix(seed, torch.tensor(0)), places)
    return weights * (_top_bits(words, _MASK_BITS) < int((1 - rate) * 2**_MASK_BITS)) / (1 - rate)


def _wide_type(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _widened(query: Tensor, *others: Tensor) -> list[Tensor]:
    """Each with as many heads as the query."""
    return [x.to(_wide_type(x)).repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (query, *others)]


def _scale_of(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _scores(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    scores = query @ key.mT * _scale_of(query, scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        return scores
    return scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask


def _weights(scores: Tensor, totals: Tensor) -> Tensor:
    """`totals` are as in `src/ops/attention.h`."""
    return (scores - totals[..., :1] - totals[..., 1:]).exp()


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor,
    rate: float,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    with private.without_autocast():
        q, k, v = _widened(query, key, value)
        scores = _scores(q, k, mask, causal, scale)
        peak = scores.amax(-1, keepdim=True)
        totals = torch.cat([peak, (scores - peak).logsumexp(-1, keepdim=True)], -1)
        totals = totals.where(peak != -math.inf, 0)  # a query that sees no key gives zeros
        result = _dropped(_weights(scores, totals), seed, rate) @ v
    return result.to(query.dtype).contiguous(), totals.contiguous()


def _attend_backward(gradient: Tensor, result: Tensor, totals: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *operands, mask, seed, rate, causal, scale = arguments
    with private.without_autocast():
        q, k, v, gradient, result = _widened(*operands, gradient, result)
        weights = _weights(_scores(q, k, mask, causal, scale), totals)
        grad_weights = _dropped(gradient @ v.mT, seed, rate) - (gradient * result).sum(-1, keepdim=True)
        grad_products = weights * grad_weights * _scale_of(q, scale)
        gradients = grad_products @ k, grad_products.mT @ q, _dropped(weights, seed, rate).mT @ gradient
    return tuple(
        each.unflatten(1, (x.shape[1], -1)).sum(2).to(x.dtype).contiguous()
        for each, x in zip(gradients, operands, strict=True)
    )


def _result_shapes(query: Tensor, _: Tensor, value: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    rows = query.shape[:-1]
    return query.new_empty(*rows, value.shape[-1]), query.new_empty(*rows, 2, dtype=_wide_type(query))


def _gradient_shapes(_gradient: Tensor, _result: Tensor, _totals: Tensor, *arguments: Any) -> Any:
    query, key, value, *_ = arguments
    return tuple(x.new_empty(x.shape) for x in (query, key, value))


def _remember(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    *tensors, rate, causal, scale = inputs
    ctx.save_for_backward(*output, *tensors)
    ctx.options = rate, causal, scale


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Any, ...]:
    by_operands = torch.ops.strop.attend_backward(gradient, *ctx.saved_tensors, *ctx.options)
    return *by_operands, None, None, None, None, None  # by the mask, the seed and the options


_library.impl("attend", _attend, "CompositeExplicitAutograd")
_library.impl("attend_backward", _attend_backward, "CompositeExplicitAutograd")
torch.library.register_fake("strop::attend", _result_shapes, lib=_library)
torch.library.register_fake("strop::attend_backward", _gradient_shapes, lib=_library)
torch.library.register_autograd("strop::attend", _backward, setup_context=_remember, lib=_library)


def _is_plain(query: Tensor, key: Tensor, value: Tensor, shares_heads: bool) -> bool:
    """Whether they are [batch, heads, length, depth], fit together, and need no broadcasting."""
    return (
        all(
            x.dim() == 4 and x.device == query.device and x.dtype == query.dtype and x.numel() > 0
            for x in (query, key, value)
        )
        and query.is_floating_point()
        and key.shape[:3] == value.shape[:3]
        and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
        and (query.shape[1] % key.shape[1] == 0 if shares_heads else query.shape[1] == key.shape[1])
    )


def attention_with_dropout(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """In the place of `scaled_dot_product_attention`, or NotImplemented."""
    is_wanted = query.is_cuda or (query.is_cpu and dropout_p > 0)
    if not (is_wanted and 0 <= dropout_p < 1) or not _is_plain(query, key, value, enable_gqa):
        return NotImplemented
    if attn_mask is not None:
        has_usual_type = attn_mask.dtype in (torch.bool, torch.float32, query.dtype)
        if is_causal or attn_mask.requires_grad or not has_usual_type:
            return NotImplemented
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    seed = (
        torch.randint(2**62, (), device=query.device)
        if dropout_p > 0
        else query.new_zeros((), dtype=torch.int64)
    )
    return torch.ops.strop.attend(query, key, value, attn_mask, seed, dropout_p, is_causal, scale)[0]
