"""Batched gradients, as `is_grads_batched` and a vectorized Jacobian ask for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from strop._torch import private


def for_each_in_batch(function: Callable[[list[Any]], Sequence[Any]], inputs: list[Any]) -> Sequence[Any]:
    """What `function` gives for inputs of which some may be batched, by one call for each member."""
    level = private.innermost_batch_level(inputs)
    if level is None:
        return function(inputs)
    batches = [private.remove_batch_level(x, level) for x in inputs]
    count = next(len(batch) for batch in batches if batch is not None)

    def member(given: Any, batch: torch.Tensor | None, number: int) -> Any:
        if batch is None:
            return given
        return batch[number] if count else batch.new_zeros(batch.shape[1:])  # which tells the results' shapes

    results = [
        for_each_in_batch(function, [member(x, batch, n) for x, batch in zip(inputs, batches, strict=True)])
        for n in range(max(count, 1))
    ]
    return [
        private.add_batch_level(torch.stack(members)[:count], level)
        if isinstance(members[0], torch.Tensor)
        else members[0]
        for members in zip(*results, strict=True)
    ]
