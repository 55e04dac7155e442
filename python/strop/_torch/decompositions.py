"""Decompositions that PyTorch lacks, of single operators."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from strop._errors import UnsupportedError


def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    axes = [axis for axis in range(v.ndim) if axis != dim]
    wide, direction = grad.to(norms.dtype), v.to(norms.dtype) / norms
    along = (wide * direction).sum(axes, keepdim=True) if axes else wide * direction
    return (g / norms * (wide - direction * along)).to(v.dtype), along.to(g.dtype)


def _nextafter(x: Tensor, towards: Tensor) -> Tensor:
    dtype = torch.result_type(x, towards)
    if dtype.itemsize < 4:
        raise UnsupportedError(f"{dtype} is not implemented")
    x, towards = torch.broadcast_tensors(x.to(dtype), towards.to(dtype))
    whole = torch.int32 if dtype.itemsize == 4 else torch.int64
    largest = torch.iinfo(whole).max
    bits, goal = x.view(whole), towards.view(whole)
    # Comparing bits keeps denormals apart, whatever a kernel does with those.
    size, goal_size, is_other_sign = bits & largest, goal & largest, (bits ^ goal) < 0
    step = torch.where(is_other_sign | (goal_size < size), bits - 1, bits + 1)
    moved = torch.where(size == 0, goal & ~largest | 1, step)
    result = torch.where((bits == goal) | (size | goal_size == 0), goal, moved).view(dtype)
    return torch.where(x.isnan() | towards.isnan(), math.nan, result)


def _require_no_generator(generator: Any) -> None:
    if generator is not None:
        raise UnsupportedError("a generator is not implemented")


def _multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    _require_no_generator(generator)
    rows = weights.double()
    is_valid = ((rows >= 0) & (rows < math.inf)).all(-1) & (rows > 0).any(-1)
    rows = torch.ops.strop.checked(rows, is_valid)
    if replacement:
        totals = rows.cumsum(-1)
        draws = torch.rand(*rows.shape[:-1], count, dtype=rows.dtype, device=rows.device) * totals[..., -1:]
        return torch.searchsorted(totals, draws, right=True).clamp(max=rows.shape[-1] - 1)
    races: Tensor = rows / -torch.log1p(-torch.rand_like(rows)).clamp(max=-1e-300)
    return races.argmax(-1, keepdim=True) if count == 1 else races.topk(count)[1]


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """A denormal float64 is raised first, and the others are none once they are widened."""
    wide = x.double()
    is_tiny = wide.abs() < 2.0**-900
    bits = torch.where(is_tiny, wide * 2.0**100, wide).view(torch.int64)
    exponent = (bits >> 52 & 0x7FF) - 1022
    mantissa = (bits - (exponent << 52)).view(torch.float64)
    is_plain = wide.isfinite() & (wide != 0)
    return torch.where(is_plain, mantissa, wide).to(x.dtype), torch.where(
        is_plain, exponent - 100 * is_tiny, 0
    ).int()


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the most frequent values, and where it last occurs."""
    if x.ndim == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, origins = x.movedim(dim, -1).sort(stable=True)
    places = torch.arange(values.shape[-1], device=x.device)
    starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1)[0]
    end = (places - starts).argmax(-1, keepdim=True)
    value, origin = (y.gather(-1, end).movedim(-1, dim) for y in (values, origins))
    return (value, origin) if keepdim else (value.squeeze(dim), origin.squeeze(dim))


def _fractional_max_pool(
    x: Tensor, kernel: Sequence[int], sizes: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = len(sizes)
    planes = x.shape[:-rank]
    samples = samples[: x.shape[0] if len(planes) == 2 else 1].reshape(*planes, 1, rank)
    places = torch.zeros(*planes, 1, 1, dtype=torch.int64, device=x.device)  # [plane..., result, tap]
    for axis, (size, taps, count) in enumerate(zip(x.shape[-rank:], kernel, sizes, strict=True)):
        sample = samples[..., axis if rank == 3 else 1 - axis]
        pace = torch.full_like(sample, size - taps) / max(count - 1, 1)
        numbers = torch.arange(count, device=x.device)
        starts = ((numbers + sample) * pace).long() - (sample * pace).long()
        starts = torch.where(numbers == count - 1, size - taps, starts)
        own = starts[..., None, :, None, None] + torch.arange(taps, device=x.device)
        places = (places[..., None, :, None] * size + own).flatten(-2).flatten(-3, -2)
    values, winners = x.flatten(-rank).gather(-1, places.flatten(-2)).view_as(places).max(-1, keepdim=True)
    return values.view(*planes, *sizes), places.gather(-1, winners).view(*planes, *sizes)


def _segment_reduce(
    data: Tensor,
    how: str,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
    **_indices: Any,
) -> Tensor:
    if offsets is None:
        assert lengths is not None
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
        is_valid = (lengths >= 0) & (offsets[..., -1:] == data.shape[axis])
        offsets = offsets if unsafe else torch.ops.strop.checked(offsets, is_valid)
    later, axis = [1] * (data.ndim - offsets.ndim), offsets.ndim - 1
    count = offsets.shape[-1] - 1
    positions = torch.arange(data.shape[axis], device=data.device).expand(*offsets.shape[:-1], -1)
    owners = torch.searchsorted(offsets.long(), positions, right=True)  # the first and the last are spare
    start = {"max": -math.inf, "min": math.inf, "prod": 1}.get(how, 0) if initial is None else initial
    wide = data.to(torch.promote_types(data.dtype, torch.float32))
    totals = wide.new_full((*data.shape[:axis], count + 2, *data.shape[axis + 1 :]), start)
    combine = {"max": "amax", "min": "amin", "mean": "sum"}.get(how, how)
    totals = totals.scatter_reduce(axis, owners.view(*owners.shape, *later).expand_as(data), wide, combine)
    totals = totals.narrow(axis, 1, count)
    sizes = offsets.diff().view(*offsets.shape[:-1], count, *later).clamp(min=int(initial is not None))
    return (totals / sizes if how == "mean" else totals).to(data.dtype)


def _rrelu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[Tensor, Tensor]:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()
    _require_no_generator(generator)
    slopes = torch.where(x <= 0, torch.rand_like(x) * (upper - lower) + lower, 1)
    return x * slopes, slopes


def _fft_frequencies(n: int, d: float = 1.0, *, is_half: bool = False, **kinds: Any) -> Tensor:
    steps = torch.arange(n // 2 + 1 if is_half else n, device=kinds.get("device"))
    signed = steps if is_half else torch.where(2 * steps < n, steps, steps - n)
    return signed.to(kinds.get("dtype") or torch.get_default_dtype()) * (1 / (n * d))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "aten._weight_norm_interface_backward.default": _weight_norm_backward,
    "aten.fft_fftfreq.default": _fft_frequencies,
    "aten.fft_rfftfreq.default": functools.partial(_fft_frequencies, is_half=True),
    "aten.fractional_max_pool2d.default": _fractional_max_pool,
    "aten.fractional_max_pool3d.default": _fractional_max_pool,
    "aten.frexp.Tensor": _frexp,
    "aten.mode.default": _mode,
    "aten.rrelu_with_noise_functional.default": _rrelu,
    "aten.segment_reduce.default": _segment_reduce,
    "aten.multinomial.default": _multinomial,
    "aten.nextafter.default": _nextafter,
}
