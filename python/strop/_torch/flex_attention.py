"""`flex_attention` by its definition, which fusion then makes one kernel of.

As in eager PyTorch, only the mask's function counts, and not the blocks that were made from it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from strop._torch import private


def _over_all_scores(function: Callable[..., Any], scores: int, buffers: int) -> Callable[..., Any]:
    """`function` takes that many scores, an index for each of their four axes, and the buffers."""
    for axis in reversed(range(4)):
        indices = [0 if own == axis else None for own in range(4)]
        function = torch.vmap(function, (*[0] * scores, *indices, *[None] * buffers))
    return function


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and for each query the logarithm of its total and its largest score, in base 2."""
    wide = torch.promote_types(query.dtype, torch.float32)
    group = query.shape[1] // key.shape[1]
    key, value = (x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2).to(wide) for x in (key, value))
    scores = query.to(wide) @ key.mT * scale
    indices = [torch.arange(size, device=query.device) for size in scores.shape]
    scores = _over_all_scores(score_mod, 1, len(score_buffers))(scores, *indices, *score_buffers)
    is_seen = _over_all_scores(block_mask[-1], 0, len(mask_buffers))(*indices, *mask_buffers)
    scores = torch.where(is_seen, scores.to(wide), -math.inf)
    result = private.SAFE_SOFTMAX(scores, -1) @ value
    return result.to(query.dtype), scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)
