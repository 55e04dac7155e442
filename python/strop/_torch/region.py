"""The part of an ATen graph that one program computes."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import torch

from strop import _core
from strop._options import Options
from strop._program import Program
from strop._tensors import ShapeOnly, has_torch_threads
from strop._torch.weights import stamp


def _addresses(dense: Sequence[torch.Tensor]) -> list[int]:
    return [weight.const_data_ptr() for weight in dense]


def _dense(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [weight.detach().resolve_neg().contiguous() for weight in weights]


class Region:
    """Compiles on its first call, when it has real weights to prepare and real inputs to tune on."""

    def __init__(self, description: str, options: Options) -> None:
        self.program: Program | None = None
        self.observed: list[Sequence[Any]] | None = None
        """If it is a list, each call's inputs are added to it."""
        self._description = description
        self._options = dataclasses.replace(options, threads=options.threads or torch.get_num_threads())
        self._stamps: list[Any] = []
        self._lock = threading.Lock()

    def run(self, tensors: Sequence[Any], sizes: Sequence[int], weights: Sequence[torch.Tensor]) -> list[Any]:
        """With the weights that the first call had."""
        inputs = [*tensors, *(ShapeOnly((size,)) for size in sizes)]
        if self.program is None:
            has_torch_threads()
            dense = _dense(weights)
            self.program = Program(
                _core.import_aten(self._description), self._options, inputs, _addresses(dense)
            )
        if self.observed is not None:
            self.observed.append(inputs)
        return self.program(inputs, True)

    def run_live(
        self, tensors: Sequence[Any], sizes: Sequence[int], weights: Sequence[torch.Tensor]
    ) -> list[Any]:
        """With the weights as they are now."""
        with self._lock:  # another thread may call the same graph with another module's weights
            stamps = [stamp(weight) for weight in weights]
            if self.program is not None and stamps != self._stamps:
                self._stamps = []
                dense = _dense(weights)
                self.program.core.prepare(_addresses(dense))
            self._stamps = stamps
            return self.run(tensors, sizes, weights)
