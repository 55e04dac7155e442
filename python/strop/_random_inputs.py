"""Seeded inputs, for a model that comes with none."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from strop._errors import InputError, StropWarning
from strop._tensors import numpy_type


@dataclasses.dataclass(frozen=True)
class Spec:
    """What is known of an input. Its values are at least `low`, and less than `high`."""

    shape: Sequence[int] | None = None
    dtype: str | None = None
    low: float | None = None
    high: float | None = None
    is_index: bool = False
    """Whether only some values are valid."""

    def refined(self, requested: "Spec") -> "Spec":
        """With whatever `requested` says."""
        return dataclasses.replace(
            self,
            **{
                key: value
                for key, value in vars(requested).items()
                if value is not None and key != "is_index"
            },
        )


def _integers(name: str, spec: Spec, dtype: Any, random: np.random.Generator) -> Any:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if spec.low is None and spec.high is None:
        if "mask" in name.lower():
            return np.ones(spec.shape or (), dtype)
        if spec.is_index:
            warnings.warn(
                f"input '{name}' becomes an index or a size in a way that strop cannot follow, so it is "
                "given zeros and ones: pass real values, or a 'low' and a 'high'",
                StropWarning,
                stacklevel=1,
            )
        elif dtype.itemsize == 1:  # pixels and quantized values
            return random.integers(least, most + 1, spec.shape).astype(dtype)
    low = math.ceil(spec.low or 0)
    high = min(low + 2 if spec.high is None else math.ceil(spec.high), most + 1)
    if not least <= low < high:
        raise InputError(f"input '{name}' is {dtype}, which has no value from {low} to below {high}")
    return random.integers(low, high, spec.shape, dtype=np.uint64 if low >= 0 else np.int64).astype(dtype)


def generate(name: str, spec: Spec, seed: int = 0) -> Any:
    """With no bounds, floats are normal, masks ones, bytes anything, and other integers zeros and ones."""
    if spec.shape is None:
        raise InputError(f"the model does not say what shape input '{name}' has, so it must be given")
    dtype = numpy_type(spec.dtype or "float32")
    if math.prod(spec.shape) * dtype.itemsize >= 2**47:
        raise InputError(f"input '{name}' of shape {list(spec.shape)} is so large that its size overflows")
    random = np.random.default_rng([seed, *name.encode(errors="replace")])
    if dtype.kind in "biu":
        return np.asarray(_integers(name, spec, dtype, random))
    if spec.low is None and spec.high is None:
        return np.asarray(random.standard_normal(spec.shape), dtype)
    low = min((spec.high or 0) - 1, 0) if spec.low is None else spec.low
    high = low + 1 if spec.high is None else spec.high
    return np.asarray(random.uniform(low, high, spec.shape), dtype)
