"""`verify` for an ONNX model on a GPU: its first results, against its own on this processor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from strop._errors import Error
from strop._tensors import dtype_name, is_torch

TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite magnitude. A whole network's rounding stays well within these."""

_REPEATS = 16
_NUDGE = 1e-3  # of the tolerance, and so a few of the last bits of a float32
_TIMES_THE_SPREAD = 8


def _leaves(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_doubles(x: Any) -> Any:
    return np.asarray(x.double() if is_torch(x) else x, np.float64)


def _gap(got: Any, expected: Any) -> float:
    """The largest difference of two outputs. It is infinite if their shapes, NaNs or infinities differ."""
    ours, theirs = ([_as_doubles(x) for x in _leaves(each)] for each in (got, expected))
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return np.inf
    gap = 0.0
    for a, b in zip(ours, theirs, strict=True):
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gap = max(
            gap, np.nan_to_num(np.abs(a[differs] - b[differs]), nan=np.inf, posinf=np.inf).max(initial=0)
        )
    return gap


def _allowed(expected: Any) -> float:
    def for_one(x: Any) -> float:
        values = np.abs(_as_doubles(x))
        return TOLERANCES.get(dtype_name(x), 0) * float(values[np.isfinite(values)].max(initial=0))

    return max(map(for_one, _leaves(expected)), default=0)


def _nudged(value: Any, random: np.random.Generator) -> Any:
    if isinstance(value, list):
        return [_nudged(x, random) for x in value]
    if not hasattr(value, "dtype") or dtype_name(value) not in ("float32", "float64"):
        return value
    factors = 1 + _NUDGE * TOLERANCES[dtype_name(value)] * random.uniform(-1, 1, value.shape)
    return value * value.new_tensor(factors) if is_torch(value) else np.asarray(value * factors, value.dtype)


def _repeats(
    inputs: Sequence[Any], reference: Callable[[Sequence[Any]], Sequence[Any]]
) -> Iterator[Sequence[Any]]:
    random = np.random.default_rng(0)
    for _ in range(_REPEATS):
        yield reference([_nudged(x, random) for x in inputs])


def verify_outputs(
    names: Sequence[str],
    inputs: Sequence[Any],
    got: Sequence[Any],
    reference: Callable[[Sequence[Any]], Sequence[Any]],
) -> None:
    """An output may also differ by a few times what the reference's own does when its inputs change in their
    last bits. That allows for sums that cancel, and for random numbers."""
    expected = reference(inputs)
    gaps = {i: gap for i, own in enumerate(got) if (gap := _gap(own, expected[i])) > _allowed(expected[i])}
    for again in _repeats(inputs, reference) if gaps else ():
        gaps = {i: gap for i, gap in gaps.items() if gap > _TIMES_THE_SPREAD * _gap(again[i], expected[i])}
        if not gaps:
            return
    for number in gaps:
        raise Error(
            f"verify: output '{names[number]}' differs between the GPU and the processor; "
            "verify=False skips this"
        )
