"""`verify` for an ONNX model on a GPU: its first results, against its own on this processor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from strop._errors import Error
from strop._tensors import dtype_name, is_torch

TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite magnitude. A whole network's rounding stays well within these."""

_CANCELLATION = 3e-2  # of the tolerance
_TRIES_FOR_CHANCE = 16


def _largest(x: Any) -> float:
    """Of the finite magnitudes."""
    values = np.asarray(x.detach().cpu().double() if is_torch(x) else x, np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def least_scale(operands: Sequence[Any]) -> float:
    """A sum that cancels is as inexact as a result of this size. Large operands may be masks."""
    sizes = (_largest(x) for x in operands if hasattr(x, "dtype") and dtype_name(x) in TOLERANCES)
    return _CANCELLATION * min(filter(None, sizes), default=0)


def _agree(got: Any, expected: Any, least: float) -> bool:
    if isinstance(expected, list):
        return len(got) == len(expected) and all(
            _agree(a, b, least) for a, b in zip(got, expected, strict=True)
        )
    if expected is None or got.shape != expected.shape:
        return got is expected
    a, b = (np.asarray(x.double() if is_torch(x) else x, np.float64) for x in (got, expected))
    allowed = TOLERANCES.get(dtype_name(expected), 0) * max(_largest(b), least)
    return bool(np.allclose(a, b, rtol=0, atol=allowed, equal_nan=True))


def verify_outputs(
    names: Sequence[str], inputs: Sequence[Any], got: Sequence[Any], reference: Callable[[], Sequence[Any]]
) -> None:
    """An output that is random cannot be compared."""
    least = least_scale(inputs)
    for number, (name, own, expected) in enumerate(zip(names, got, reference(), strict=True)):
        again = (reference()[number] for _ in range(_TRIES_FOR_CHANCE))
        if not _agree(own, expected, least) and all(_agree(x, expected, 0) for x in again):
            raise Error(
                f"verify: output '{name}' differs between the GPU and the processor; verify=False skips this"
            )
