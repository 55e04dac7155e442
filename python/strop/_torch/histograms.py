"""Decompositions that PyTorch lacks: `histogram` and `histogramdd`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from strop._errors import UnsupportedError


def _bin_edges(
    x: Tensor, bins: Sequence[int], range: Sequence[float] | None = None, **_unused: Any
) -> list[Tensor]:
    """Equal bins for each column. Those of the range are spaced from both ends, as `linspace` does it."""
    if x.dtype not in (torch.float32, torch.float64) or min(bins) < 1:
        raise UnsupportedError("only bins of float32 and float64 are implemented")
    edges = []
    for axis, (column, count) in enumerate(zip(x.reshape(-1, len(bins)).unbind(1), bins, strict=True)):
        given = range[2 * axis : 2 * axis + 2] if range else (0, 1)
        low, high = column.aminmax() if column.numel() and not range else (x.new_full((), y) for y in given)
        low = torch.ops.strop.checked(low, low.isfinite() & high.isfinite() & (low <= high))
        low, high = low - 0.5 * (low == high), high + 0.5 * (low == high)
        steps, width = torch.arange(count + 1, device=x.device), (high - low) / count
        edges.append(
            torch.where(steps < (count + 1) // 2, low + width * steps, high - width * (count - steps))
        )
    return edges


def _counts_in_bins(
    x: Tensor, bins: Sequence[Tensor], weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """The last bin of each column includes its upper edge."""
    if any(each.dtype != x.dtype for each in (*bins, *(() if weight is None else (weight,)))):
        raise UnsupportedError("mixed types are not implemented")
    rows, shape = x.reshape(-1, len(bins)), [edges.shape[0] - 1 for edges in bins]
    places, is_inside, volumes = (
        rows.new_zeros(rows.shape[0], dtype=torch.int64),
        rows.new_ones(()) > 0,
        x.new_ones(()),
    )
    for column, edges, count in zip(rows.T.contiguous(), bins, shape, strict=True):
        places = places * count + (torch.searchsorted(edges, column, right=True) - 1).clamp(0, count - 1)
        is_inside, volumes = (
            is_inside & (edges[0] <= column) & (column <= edges[-1]),
            volumes[..., None] * edges.diff(),
        )
    terms = torch.where(is_inside, 1 if weight is None else weight.flatten(), 0).double()
    counts = terms.new_zeros(math.prod(shape)).index_add(0, places, terms).view(shape)
    return (counts / counts.sum() / volumes if density else counts).to(x.dtype)


def _counts_in_equal_bins(
    x: Tensor, bins: Sequence[int], range: Sequence[float] | None = None, **rest: Any
) -> Tensor:
    return _counts_in_bins(x, _bin_edges(x, bins, range), **rest)


def _histogram(
    x: Tensor, bins: Any = 100, range: Sequence[float] | None = None, **rest: Any
) -> tuple[Tensor, Tensor]:
    edges = bins.clone() if isinstance(bins, Tensor) else _bin_edges(x, [bins], range)[0]
    return _counts_in_bins(x, [edges], **rest), edges


HISTOGRAMS: dict[str, Callable[..., Any]] = {
    "aten.histogram.bin_ct": _histogram,
    "aten.histogram.bins_tensor": _histogram,
    "aten._histogramdd_bin_edges.default": _bin_edges,
    "aten._histogramdd_from_bin_cts.default": _counts_in_equal_bins,
    "aten._histogramdd_from_bin_tensors.default": _counts_in_bins,
}
