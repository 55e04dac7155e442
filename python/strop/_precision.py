"""Lower precisions: what to say of them, and the data that they are calibrated on."""

import collections
import copy
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from strop import _core
from strop._errors import InputError, warn
from strop._tensors import is_torch

PRECISIONS = ("fp32", "int16", "bf16", "fp16", "int8", "int8-weights", "int4-weights", "auto")
USUAL_TOLERANCES = {"int8": 0.05, "auto": 0.001}
_MOST_BATCHES = 1024

Batch = tuple[tuple[Any, ...], dict[str, Any]]
"""The inputs of one call, by position and by name."""


def warn_if_no_faster(precision: str | None, core: _core.CompileOptions) -> None:
    target = core.target  # which names a device that is missing
    if precision == "int16" and core.int16_rate <= 1:
        warn(f"int16 takes more instructions than float32 on {target}, so all layers stay float32")
    if _core.is_gpu_name(target):
        return
    if precision == "bf16" and "+bf16" in target and core.bf16_rate <= 1:
        warn("Intel's processors multiply bf16 more slowly than float32, so only weights become bf16")
    if precision == "fp16" or (precision == "bf16" and "+bf16" not in target):
        warn(
            f"strop has no {precision} multiplication for {target}: weights are stored as {precision} "
            "and multiplied as float32, which is faster only where reading them takes the time, "
            "as in decoding",
        )
    if precision == "int8" and target == "aarch64":
        warn(
            "int8 takes more instructions than float32 on aarch64 without sdot: if the processor has that, "
            "choose aarch64+dotprod",
        )


def split_inputs(inputs: Any) -> Batch:
    """Of a tuple, a dict or one tensor."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves_of(item)
    else:
        yield value


def copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, tuple | list | Mapping):
        return copy.deepcopy(value, {id(leaf): copied(leaf) for leaf in leaves_of(value)})
    return value.detach().clone() if is_torch(value) else value


def read_batches(calibration: Iterable[Any]) -> list[Batch]:
    """As copies, since a loader may fill one buffer again and again."""
    batches: list[Batch] = []
    for number, (args, kwargs) in enumerate(
        map(split_inputs, itertools.islice(calibration, _MOST_BATCHES + 1))
    ):
        for name, value in [*enumerate(args), *kwargs.items()]:
            if any(hasattr(x, "shape") and bool((x != x).any()) for x in leaves_of(value)):
                raise InputError(f"calibration batch {number}: input {name!r} holds NaN")
        batches.append(copied((args, kwargs)))
    if not batches:
        raise InputError("the calibration data is empty: it needs at least one batch of the model's inputs")
    if len(batches) > _MOST_BATCHES:
        raise InputError(
            f"the calibration data has more than {_MOST_BATCHES} batches: a few dozen are enough"
        )
    return batches


def shares_of(groups: Sequence[_core.GroupSummary]) -> dict[str, float]:
    """Of the multiply-adds, for each precision that is lower than float32."""
    totals: collections.Counter[str] = collections.Counter()
    for group in groups:
        if not group.prepares:
            totals.update({name: int(count) for name, count in group.multiply_adds.items()})
    return {name: count / totals.total() for name, count in totals.most_common() if name and count}


def facts_of(calibration: _core.Calibration) -> dict[str, Any]:
    def finite(number: float) -> float:  # as JSON needs
        return min(number, sys.float_info.max)

    layers = [
        {"layer": name, "form": form, "sensitivity": finite(sensitivity)}
        for name, form, sensitivity in calibration.layers()
    ]
    return {
        "tolerance": finite(calibration.tolerance),
        "error": finite(calibration.error),
        "held_out": calibration.held_out,
        "layers": layers,
    }
