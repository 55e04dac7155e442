"""A subgraph as machine code that takes and gives PyTorch tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from strop import _core
from strop._options import Options
from strop._program import Program
from strop._tensors import ShapeOnly, dense_view, has_torch_threads
from strop._torch.subgraph import Subgraph


def _dense(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [weight.detach().resolve_neg().contiguous() for weight in weights]


def _addresses(dense: Sequence[torch.Tensor]) -> list[int]:
    return [weight.const_data_ptr() for weight in dense]


class TensorProgram(Program):
    """`values` are always those of the subgraph's symbols."""

    def __init__(
        self,
        subgraph: Subgraph,
        options: Options,
        tensors: Sequence[Any],
        values: Sequence[Any],
        weights: Sequence[torch.Tensor],
    ) -> None:
        description = subgraph.describe()
        is_plain = not (description.numbers or description.streams or description.sizes.used)
        self._late_inputs = None if is_plain else subgraph.late_inputs(description)
        dense = _dense(weights)
        has_torch_threads()
        super().__init__(
            _core.import_aten(description.to_json()),
            options,
            self.examples(tensors, values),
            _addresses(dense),
        )
        with torch.inference_mode(False):
            allocators = [
                torch.empty(0, dtype=getattr(torch, port.dtype), device="cpu").new_empty_strided
                for port in self._outputs
            ]
        ports = self._inputs  # the runner must not refer to self, since the collector cannot see through it
        self._runner = _core.TensorRunner(
            self.core,
            [getattr(torch, port.dtype) for port in self._inputs],
            lambda number, tensor: dense_view(tensor, ports[number]),
            allocators,
            has_torch_threads(),
        )

    def examples(self, tensors: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        """The inputs as a plain Program takes them. PyTorch's random numbers do not move on."""
        if self._late_inputs is None:
            return list(tensors)
        with torch.random.fork_rng(devices=[]):
            numbers, sizes = self._late_inputs(*values)
        return [*tensors, *numbers, *(ShapeOnly((size,)) for size in sizes)]

    def prepare(self, weights: Sequence[torch.Tensor]) -> None:
        dense = _dense(weights)
        self.core.prepare(_addresses(dense))

    def run(self, tensors: list[Any], values: Sequence[Any]) -> list[Any]:
        if self._late_inputs is None:
            return self._runner.run(tensors, ())
        numbers, sizes = self._late_inputs(*values)
        return self._runner.run(tensors + numbers, tuple(sizes))
