"""`verify` for an ONNX model on a GPU: its first results, against its own on this processor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from strop._errors import Error
from strop._tensors import dtype_name, is_torch

TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite magnitude. A whole network's rounding stays well within these."""

_LAST_BITS = {"float64": 1e-12, "float32": 1e-6, "float16": 1e-3, "bfloat16": 8e-3}
_REPEATS = 16
_TIMES_THE_SPREAD = 8


def _leaves(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_doubles(x: Any) -> Any:
    return np.asarray(x.double() if is_torch(x) else x, np.float64)


def _gaps(got: Any, expected: Any) -> Any:
    """For each element, the difference if that is beyond the tolerance. None if their shapes differ."""
    if [x.shape for x in _leaves(got)] != [x.shape for x in _leaves(expected)]:
        return None
    parts = [np.zeros(0)]
    for own, other in zip(_leaves(got), _leaves(expected), strict=True):
        a, b = _as_doubles(own).ravel(), _as_doubles(other).ravel()
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        allowed = TOLERANCES.get(dtype_name(other), 0) * np.abs(b[np.isfinite(b)]).max(initial=0)
        parts.append(np.where(np.isclose(a, b, rtol=0, atol=allowed, equal_nan=True), 0, gaps))
    return np.concatenate(parts)


def _differ(gaps: Any) -> bool:
    return gaps is None or bool(gaps.any())


def _nudged(value: Any, random: np.random.Generator) -> Any:
    """With other last bits, unless it has only whole numbers, as a mask has."""
    if isinstance(value, list):
        return [_nudged(x, random) for x in value]
    if not hasattr(value, "dtype") or dtype_name(value) not in _LAST_BITS:
        return value
    wide = _as_doubles(value)
    if (wide == wide.round()).all():
        return value
    wide = np.asarray(wide * (1 + _LAST_BITS[dtype_name(value)] * random.uniform(-1, 1, wide.shape)))
    return value.new_tensor(wide) if is_torch(value) else wide.astype(value.dtype)


def verify_outputs(
    names: Sequence[str],
    inputs: Sequence[Any],
    got: Sequence[Any],
    reference: Callable[[Sequence[Any]], Sequence[Any]],
) -> None:
    """An output that is random cannot be compared. An element may differ by a few times what the reference's
    own does when the inputs change in their last bits, which allows for sums that cancel."""
    expected, random = reference(inputs), np.random.default_rng(0)
    suspects = {i: gaps for i, own in enumerate(got) if _differ(gaps := _gaps(own, expected[i]))}
    for _ in range(_REPEATS):
        if not suspects:
            return
        again, nudged = reference(inputs), reference([_nudged(x, random) for x in inputs])
        for i, gaps in list(suspects.items()):
            if gaps is not None and (spread := _gaps(nudged[i], expected[i])) is not None:
                gaps[gaps <= _TIMES_THE_SPREAD * spread] = 0
            if _differ(_gaps(again[i], expected[i])) or not _differ(gaps):
                del suspects[i]
    if suspects:
        name = names[min(suspects)]
        raise Error(
            f"verify: output '{name}' differs between the GPU and the processor; verify=False skips this"
        )
