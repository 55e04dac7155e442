"""Whether an engine's results are the reference's."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

METRICS = ("allclose", "cosine")

_LEAST_COSINE = 0.99
_TOLERANCES = {"float64": 1e-9, "float16": 1e-2, "bfloat16": 6e-2}
_USUAL_TOLERANCE = 1e-4
_WORST_ERROR = sys.float_info.max  # JSON has no infinity
_EDGES = (0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1, np.inf)
_BAR_WIDTH = 40


@dataclasses.dataclass(frozen=True)
class Verdict:
    error: float
    """Relative in the L2 norm, of the worst output."""
    complaint: str | None = None
    histogram: dict[str, int] | None = None
    """Of the first wrong output's errors."""


def _as_floats(got: Any, expected: Any) -> tuple[Any, Any, Any]:
    """Both with zeros where either is not finite, and the places among those where they differ."""
    got, expected = got.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    odd = np.flatnonzero(~(np.isfinite(got) & np.isfinite(expected)))
    unlike = odd[(got[odd] != expected[odd]) & ~(np.isnan(got[odd]) & np.isnan(expected[odd]))]
    got[odd] = expected[odd] = 0
    return got, expected, unlike


def _histogram(errors: Any) -> dict[str, int]:
    names = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(_EDGES)]
    names[-1] = f"{_EDGES[-2]:g} or more"
    return dict(zip(names, map(int, np.histogram(errors, _EDGES)[0]), strict=True))


def _check_one(given: Any, reference: Any, metric: str) -> Verdict:
    """An element's error is relative to its own size plus the output's root mean square, so that neither an
    element near zero nor an output that is all tiny decides the matter."""
    got, expected, unlike = _as_floats(given, reference)
    size, differences = float(np.linalg.norm(expected)), np.abs(got - expected)
    error = _WORST_ERROR if unlike.size else float(np.linalg.norm(differences)) / (size or 1)
    errors = differences / (np.abs(expected) + (size / np.sqrt(max(expected.size, 1)) or 1))
    errors[unlike] = np.inf
    complaint = None
    if metric == "cosine" and size and not unlike.size:
        cosine = float(got @ expected) / (size * float(np.linalg.norm(got)) or 1)
        if cosine < _LEAST_COSINE:
            complaint = f"has a cosine of {cosine:.4f}, below {_LEAST_COSINE}"
    elif reference.dtype.kind in "biu":
        if wrong := np.count_nonzero(given != reference):
            complaint = f"differs in {wrong} of {errors.size} elements"
    else:
        tolerance = _TOLERANCES.get(reference.dtype.name, _USUAL_TOLERANCE)
        if wrong := np.count_nonzero(errors > tolerance):
            complaint = f"is off by more than {tolerance:g} in {wrong} of {errors.size} elements"
    return Verdict(error, complaint, _histogram(errors)) if complaint else Verdict(error)


def check(outputs: Sequence[Any], reference: Sequence[Any], metric: str = "allclose") -> Verdict:
    shapes = [[list(array.shape) for array in arrays] for arrays in (outputs, reference)]
    if shapes[0] != shapes[1]:
        return Verdict(_WORST_ERROR, f"its outputs have shapes {shapes[0]}, not {shapes[1]}")
    if not reference:
        return Verdict(0, "there is no output to check")
    verdicts = [_check_one(*pair, metric) for pair in zip(outputs, reference, strict=True)]
    error = max(verdict.error for verdict in verdicts)
    for number, verdict in enumerate(verdicts):
        if verdict.complaint:
            return Verdict(error, f"output {number} {verdict.complaint}", verdict.histogram)
    return Verdict(error)


def histogram_text(histogram: dict[str, int]) -> str:
    most = max(histogram.values())
    return "\n".join(
        f"  error {name:>15} {count:>10} {'#' * math.ceil(_BAR_WIDTH * count / most)}".rstrip()
        for name, count in histogram.items()
    )
