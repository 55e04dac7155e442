"""A subgraph as machine code that takes and gives PyTorch tensors."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch

from strop import _core, _gpu_memory
from strop._options import Options
from strop._program import Program
from strop._tensors import Port, ShapeOnly, dense_view, has_torch_threads
from strop._torch import cuda, private
from strop._torch.blueprint import Blueprint, blueprint_of, is_read_in_part
from strop._torch.describe import Description
from strop._torch.storage import as_stored, from_stored
from strop._torch.subgraph import Subgraph
from strop._torch.weights import addresses_of, snapshots_of

_ZERO_POINT_TYPES = (torch.uint8, torch.int8, torch.int32, torch.int64)
_GPU_ALIGNMENT = 16

Run = Callable[[list[Any], list[Any]], list[Any]]
"""From the tensors and the symbols' values to the outputs."""


def dense_weights(weights: Sequence[torch.Tensor], device: torch.device | None = None) -> list[torch.Tensor]:
    """On the host, or else on that GPU."""

    def copied(x: torch.Tensor) -> torch.Tensor:
        return torch.empty(x.shape, dtype=x.dtype, device=device or "cpu").copy_(x.detach())

    return [x if _is_dense(x, device) else copied(x) for x in weights]


def _is_dense(weight: torch.Tensor, device: torch.device | None = None) -> bool:
    is_there = (
        weight.device == device and private.address_of(weight) % _GPU_ALIGNMENT == 0
        if device
        else weight.is_cpu
    )
    return is_there and weight.is_contiguous() and not weight.is_neg() and not weight.is_conj()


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


def _describe(
    subgraph: Subgraph, options: Options, weights: Sequence[torch.Tensor], live: bool
) -> tuple[Description, dict[int, torch.Tensor]]:
    """The description, and by position the copies of weights that the program may read in place. If the
    weights are `live`, they may be prepared again, so the code assumes none of their values, and each call
    must be one of a model that still has them."""
    is_here = options.runs_here and not options.is_for_gpu and not options.connected
    pairs = enumerate(zip(subgraph.weights, weights, strict=True))
    lasting = {
        i: weight for i, (node, weight) in pairs if is_here and is_read_in_part(node) and _is_dense(weight)
    }
    uniform = {} if live else _uniform_zero_points(subgraph, weights)
    description = subgraph.describe(uniform, [subgraph.weights[i] for i in lasting])
    return description, {} if live else dict(zip(lasting, snapshots_of(list(lasting.values())), strict=True))


def _with_late_inputs(
    runner: _core.TensorRunner, blueprint: Blueprint, tensors: list[Any], values: list[Any]
) -> list[Any]:
    if blueprint.is_random and blueprint.device:
        cuda.require_no_capture(
            torch.device(blueprint.device), "random numbers", "each replay would repeat them"
        )
    numbers, sizes = blueprint.late_inputs(values)
    return runner.run(tensors + numbers, sizes)


def _run_encoded(run: Run, types: Sequence[str | None], tensors: list[Any], values: list[Any]) -> list[Any]:
    results = run(list(map(as_stored, tensors)), values)
    return [from_stored(x, name) if name else x for x, name in zip(results, types, strict=True)]


class TensorProgram(Program):
    """`values` are always those of the subgraph's symbols."""

    def __init__(
        self,
        source: Subgraph | Blueprint,
        options: Options,
        weights: Sequence[torch.Tensor],
        live: bool = True,
    ) -> None:
        copies: dict[int, torch.Tensor] = {}
        if isinstance(source, Subgraph):
            description, copies = _describe(source, options, weights, live)
            self.late_expressions = description.numbers, list(description.sizes.used)
            """Its numbers and sizes. A program from the cache has none."""
            source = blueprint_of(source, description)
        self.blueprint, self._options = source, options
        self.device = torch.device(source.device) if source.device else None
        self._packer = self.device if live and weights else None
        """The GPU that packs its weights. Those that are not live go through the host, as saving needs."""
        dense = dense_weights([copies.get(i, weight) for i, weight in enumerate(weights)], self._packer)
        super().__init__(_core.import_aten(source.description), self._core_options(), addresses_of(dense))
        borrowed = self.core.borrowed_weights()
        self._copies = [x for x in copies.values() if private.address_of(x) in borrowed]
        self._outputs = [
            port if order is None else Port.of(port.name, port.dtype, order)
            for port, order in zip(self._outputs, source.output_orders, strict=True)
        ]
        self._replaced = {
            output: given
            for output, given in enumerate(source.replaced)
            if given >= 0 and (self.device is None or given in self.core.may_replace[output])
        }
        self.run, self.run_in_place = self._new_runs()

    def _core_options(self) -> _core.CompileOptions:
        options = self._options.for_core(has_torch_threads())
        options.weights_are_on_device = self._packer is not None
        return options

    def _new_runs(self) -> tuple[Run, Run]:
        """In the second, an output that is an input's new value is written over it, and then is that
        input."""
        if self.device is not None:
            _gpu_memory.free_after(self.core)
        plain = self._with_encodings(self._new_run({}))
        return plain, self._with_encodings(self._new_run(self._replaced)) if self._replaced else plain

    def _with_encodings(self, run: Run) -> Run:
        types = self.blueprint.encoded_outputs
        return (
            functools.partial(_run_encoded, run, types)
            if self.blueprint.has_encoded_inputs or any(types)
            else run
        )

    def _new_run(self, replaced: Mapping[int, int]) -> Run:
        # The runner must not refer to self, since the collector cannot see through it.
        ports, device = self._inputs, self.device
        given = self.blueprint.is_on_host
        is_on_host = [*given, *[True] * (len(ports) - len(given))]  # as late inputs are
        helpers = _core.TensorHelpers(
            [port.name for port in ports],
            [getattr(torch, port.dtype) for port in ports],
            self._input_orders,
            [getattr(torch, port.dtype) for port in self._outputs],
            [
                list(port.order or range(rank))
                for port, rank in zip(self._outputs, self.blueprint.ranks, strict=True)
            ],
            [replaced.get(output, -1) for output in range(len(self._outputs))],
            lambda number, tensor: dense_view(tensor, ports[number], None if is_on_host[number] else device),
            private.check_for_tensors_like,
            private.allocator_for(device),
            private.address_of,
        )
        if device is not None:
            helpers.stream = functools.partial(cuda.current_stream, device)
            helpers.is_on_host, helpers.byte_type = is_on_host, torch.uint8
        runner = _core.TensorRunner(self.core, helpers, has_torch_threads())
        if self.blueprint.has_symbols or self.blueprint.is_random:
            return functools.partial(_with_late_inputs, runner, self.blueprint)
        return runner.run

    def with_weights(self, weights: Sequence[torch.Tensor]) -> Self:
        """The same code for other live weights."""
        cuda.require_earlier_call(self.device)
        other, dense = copy.copy(self), dense_weights(weights, self._packer)
        other.core = self.core.with_weights(addresses_of(dense), self._core_options())
        other.run, other.run_in_place = other._new_runs()
        return other

    def add_call_to(self, description: Description, subgraph: Subgraph) -> None:
        numbers, sizes = self.late_expressions
        operands = list(zip(subgraph.tensors, self._input_orders, strict=False))
        results = list(zip(subgraph.outputs, self.core.output_orders, strict=True))
        description.add_call(operands, numbers, self.blueprint.is_random, sizes, results)

    def _all_inputs(self, tensors: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        numbers, sizes = self.blueprint.late_inputs(values)
        return [*map(as_stored, tensors), *numbers, *(ShapeOnly((size,)) for size in sizes)]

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
        dense = dense_weights(weights)
        alive.append(dense)
        return (
            _core.import_aten(self.blueprint.description),
            addresses_of(dense),
            self.views(tensors, values, alive),
            dict(self.blueprint.layers),
        )

    def layer_of(self, operator: str) -> str:
        return self.blueprint.layers.get(operator, operator)

    def prepare(self, weights: Sequence[torch.Tensor]) -> None:
        dense = dense_weights(weights, self._packer)
        if self._packer is None:
            self.core.prepare(addresses_of(dense))
        else:
            cuda.prepare(self.core, self._packer, addresses_of(dense))
