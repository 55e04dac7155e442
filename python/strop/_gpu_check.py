"""`verify` for an ONNX model on a GPU: its first results, against its own on this processor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from strop._errors import Error
from strop._tensors import dtype_name, is_torch

TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite magnitude. A whole network's rounding stays well within these."""


def _agree(got: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return len(got) == len(expected) and all(map(_agree, got, expected))
    if expected is None or got.shape != expected.shape:
        return got is expected
    a, b = (np.asarray(x.double() if is_torch(x) else x, np.float64) for x in (got, expected))
    allowed = TOLERANCES.get(dtype_name(expected), 0) * np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=allowed, equal_nan=True))


def verify_outputs(names: Sequence[str], got: Sequence[Any], reference: Callable[[], Sequence[Any]]) -> None:
    """An output that is random cannot be compared."""
    for number, (name, own, expected) in enumerate(zip(names, got, reference(), strict=True)):
        if not _agree(own, expected) and _agree(reference()[number], expected):
            raise Error(f"verify: output '{name}' differs between the GPU and the processor")
