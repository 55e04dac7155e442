"""A subgraph as machine code that takes and gives PyTorch tensors."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from strop import _core
from strop._options import Options
from strop._program import Program
from strop._tensors import Port, ShapeOnly, dense_view, has_torch_threads, new_output
from strop._torch import cuda, private
from strop._torch.nodes import layer_name
from strop._torch.probes import Layout, full_order
from strop._torch.subgraph import Subgraph
from strop._torch.weights import WeightWatcher

_ZERO_POINT_TYPES = (torch.uint8, torch.int8, torch.int32, torch.int64)


def _dense(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [weight.detach().resolve_neg().contiguous().cpu() for weight in weights]


def _addresses(dense: Sequence[torch.Tensor]) -> list[int]:
    return [weight.const_data_ptr() for weight in dense]


def _uniform_zero_points(subgraph: Subgraph, weights: Sequence[torch.Tensor]) -> dict[torch.fx.Node, int]:
    """The value of each tensor of zero points that holds only one, as most do. Kernels gain by knowing it."""
    return {
        node: int(weight.min())
        for node, weight in zip(subgraph.weights, weights, strict=True)
        if weight.dtype in _ZERO_POINT_TYPES
        and any("dequantize" in str(user.target) for user in node.users)
        and weight.numel() > 0
        and weight.min() == weight.max()
    }


def _with_late_inputs(
    runner: _core.TensorRunner, late_inputs: Any, tensors: list[Any], values: list[Any]
) -> list[Any]:
    numbers, sizes = late_inputs(*values)
    return runner.run(tensors + numbers, sizes)


class TensorProgram(Program):
    """`values` are always those of the subgraph's symbols."""

    def __init__(
        self,
        subgraph: Subgraph,
        options: Options,
        weights: Sequence[torch.Tensor],
        live: bool = True,
    ) -> None:
        """If the weights are `live`, they may be prepared again, so the code assumes none of their values."""
        description = subgraph.describe({} if live else _uniform_zero_points(subgraph, weights))
        self._description = description.to_json()
        self.numbers, self.sizes = description.numbers, list(description.sizes.used)
        """The expressions that its late inputs hold."""
        self._late_inputs = subgraph.late_inputs(description)
        self.watch: WeightWatcher | None = None
        """Watches the weights that it was last prepared with, if they are live."""
        self.is_random = description.streams > 0
        dense = _dense(weights)
        self.subgraph = subgraph
        super().__init__(
            _core.import_aten(self._description), options.for_core(has_torch_threads()), _addresses(dense)
        )
        self._outputs = list(map(self._with_traced_strides, self._outputs, subgraph.outputs))
        may_replace, places = self.core.may_replace, {node: i for i, node in enumerate(subgraph.tensors)}
        self.updates = {
            output: places[subgraph.updates[node]]
            for output, node in enumerate(subgraph.outputs)
            if node in subgraph.updates and places.get(subgraph.updates[node]) in may_replace[output]
        }
        """For the outputs that can be written over an input, its number."""
        runner = self._new_runner()
        self.run: Callable[[list[Any], list[Any]], list[Any]] = runner.run
        """From the tensors and the symbols' values to the outputs."""
        self._device = cuda.device_among(subgraph.members)
        self._is_on_host = [not cuda.device_of(node.meta["val"]) for node in subgraph.tensors]
        if self._device is not None:
            self.run = functools.partial(self._run_on_device, self._device, {})
        elif subgraph.given or self.is_random:
            self.run = functools.partial(_with_late_inputs, runner, self._late_inputs)

    def _with_traced_strides(self, port: Port, node: torch.fx.Node) -> Port:
        """The program leaves axes of size 1 in their places, but eager's strides may put them elsewhere."""
        value = node.meta["val"]
        if node in self.subgraph.output_orders or not Layout.of(value).is_dense:
            return port
        return Port.of(port.name, port.dtype, full_order(value))

    def _new_runner(self) -> _core.TensorRunner:
        ports = self._inputs  # the runner must not refer to self, since the collector cannot see through it
        helpers = _core.TensorHelpers(
            [getattr(torch, port.dtype) for port in self._inputs],
            [getattr(torch, port.dtype) for port in self._outputs],
            [
                list(port.order or range(len(own.order)))
                for port, own in zip(self._outputs, self.core.outputs, strict=True)
            ],
            lambda number, tensor: dense_view(tensor, ports[number]),
            private.check_for_tensors_like,
            private.empty_strided,
        )
        return _core.TensorRunner(self.core, helpers, has_torch_threads())

    def run_in_place(self, tensors: list[Any], values: list[Any]) -> list[Any]:
        """As `run`, but an output that is an input's new value is written over it, and then is that input."""
        in_place = {
            output: tensors[number]
            for output, number in self.updates.items()
            if dense_view(tensors[number], self._inputs[number], self._device).data_ptr()
            == tensors[number].data_ptr()
        }
        if self._device is not None:
            return self._run_on_device(self._device, in_place, tensors, values)
        alive: list[Any] = []
        outputs: list[Any] = [in_place.get(number) for number in range(len(self._outputs))]

        def allocate(number: int, shape: list[int]) -> int:
            if outputs[number] is None:
                outputs[number] = new_output(shape, self._outputs[number], True)[0]
            return int(outputs[number].data_ptr())

        self.core.run(self._views(self._all_inputs(tensors, values), alive), allocate, has_torch_threads())
        return outputs

    def _all_inputs(self, tensors: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        numbers, sizes = self._late_inputs(*values)
        return [*tensors, *numbers, *(ShapeOnly((size,)) for size in sizes)]

    def _run_on_device(
        self, device: torch.device, in_place: dict[int, Any], tensors: list[Any], values: list[Any]
    ) -> list[Any]:
        if self.is_random:
            cuda.require_no_capture(device)
        places = itertools.chain(self._is_on_host, itertools.repeat(True))  # late inputs are on the host
        inputs = list(zip(self._all_inputs(tensors, values), self._inputs, places, strict=False))
        return cuda.run(self.core, device, inputs, self._outputs, in_place)

    def examples(self, tensors: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        """The inputs as a plain Program takes them. PyTorch's random numbers do not move on."""
        with torch.random.fork_rng(devices=[]):
            return self._all_inputs(cuda.on_host(tensors), values)

    def views(self, tensors: Sequence[Any], values: Sequence[Any], alive: list[Any]) -> list[Any]:
        """The examples' addresses and shapes. They are valid as long as `alive` is."""
        alive.append(self.examples(tensors, values))
        return self._views(alive[-1], alive)

    def sample(
        self, tensors: Sequence[Any], values: Sequence[Any], weights: Sequence[torch.Tensor], alive: list[Any]
    ) -> "_core._Sample":
        """What tuning needs. It is valid as long as `alive` is."""
        dense = _dense(weights)
        alive.append(dense)
        return (
            _core.import_aten(self._description),
            _addresses(dense),
            self.views(tensors, values, alive),
            self._layers,
        )

    @functools.cached_property
    def _layers(self) -> dict[str, str]:
        return {node.name: layer_name(node) for node in self.subgraph.operators}

    def layer_of(self, operator: str) -> str:
        return self._layers.get(operator, operator)

    def prepare(self, weights: Sequence[torch.Tensor]) -> None:
        dense = _dense(weights)
        self.core.prepare(_addresses(dense))
