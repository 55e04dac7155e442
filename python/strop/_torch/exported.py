"""`strop.compile` for PyTorch models."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from strop import _core, _profile, _report
from strop._calls import views_of
from strop._compiled import CompiledModel, in_order
from strop._errors import InputError
from strop._locks import new_lock
from strop._options import Options
from strop._program import Program
from strop._tensors import Port, ShapeOnly, dtype_name, require_type
from strop._torch import inspection, private
from strop._torch.capture import Graph, as_tensor, is_shareable
from strop._torch.cuda import device_of, keeping_random_state
from strop._torch.describe import Description, dense_in, memory_order
from strop._torch.fallback import report_failure, report_fallbacks
from strop._torch.interface import cannot_save, interface_of, tensors_among
from strop._torch.nodes import is_tensor
from strop._torch.partition import Partition, Uncompiled
from strop._torch.private import pytree
from strop._torch.region import Region
from strop._torch.saving import compile_around
from strop._torch.sizes import Formula, Symbols, expression_of
from strop._torch.weights import snapshots_of


def _overlap(a: torch.UntypedStorage, b: torch.UntypedStorage) -> bool:
    return max(a.data_ptr(), b.data_ptr()) < min(a.data_ptr() + a.nbytes(), b.data_ptr() + b.nbytes())


class _Expected(NamedTuple):
    name: str
    dtype: str | None
    """None for an input that is no tensor, and so is fixed to its example."""
    example: Any


class _Signature:
    """Holds a call to what the trace assumed: its inputs' types, sizes and constants."""

    def __init__(self, inputs: Sequence[torch.fx.Node], symbols: Symbols, takes_dynamic: bool) -> None:
        self._expected = [
            _Expected(
                node.name, dtype_name(node.meta["val"]) if is_tensor(node) else None, node.meta.get("val")
            )
            for node in inputs
        ]
        self._accepted: list[ShapeOnly] | None = None
        """The shapes of the last call that passed."""
        tensors = list(filter(is_tensor, inputs))
        sizes = [list(map(expression_of, node.meta["val"].shape)) for node in tensors]
        description = Description(symbols)
        for node, shape in zip(tensors, sizes, strict=True):
            description.add_shape(node.name, shape)
        for guard in symbols.guards():
            description.add_check(guard)
        places = {
            size: (i, axis)
            for i, shape in enumerate(sizes)
            for axis, size in enumerate(shape)
            if size.is_Symbol
        }
        derived = [size for size in description.sizes.used if not any(size in shape for shape in sizes)]
        for size in derived:
            description.add_size(size)
        self._places, self._derive = list(places.values()), Formula.of(derived, list(places))
        self._fixed = [node.meta["val"].shape for node in tensors] if takes_dynamic and not places else None
        """The examples' shapes, if all are fixed and need not be."""
        self._sizes = Program(
            _core.import_aten(description.to_json()), Options(threads=1).for_core(False), []
        )
        """A program that computes nothing, but checks its inputs' sizes."""

    def _derived_from(self, shapes: Sequence[ShapeOnly]) -> list[ShapeOnly]:
        """The sizes that only Python can work out. A missing axis is for the program to report."""
        values = [(*shapes[i].shape[axis:], 1)[0] for i, axis in self._places]
        return [ShapeOnly((max(size, 0),)) for size in self._derive(*values)]

    def _wants_dynamic(self, shapes: Sequence[ShapeOnly]) -> bool:
        """Whether these have the examples' axes, and none is an image with its channels moved last."""
        if self._fixed is None:
            return False
        pairs = [(given.shape, fixed) for given, fixed in zip(shapes, self._fixed, strict=True)]
        return all(len(a) == len(b) and not (len(a) == 4 and a[1] != b[1] == a[3]) for a, b in pairs)

    def check(self, values: list[Any]) -> None:
        """A NumPy scalar that stands for a tensor is replaced by an array."""
        shapes = []
        for i, (value, (name, dtype, example)) in enumerate(zip(values, self._expected, strict=True)):
            if dtype is not None:
                require_type(name, value, dtype, device_of(example))
                shapes.append(ShapeOnly(tuple(value.shape)))
                if isinstance(value, np.generic):
                    values[i] = np.asarray(value)
            elif repr(value) != repr(example):  # so that NaN is itself, and -0.0 is not 0.0
                raise InputError(f"input '{name}' is {value!r}, but the model was compiled for {example!r}")
        if shapes != self._accepted:
            try:
                self._sizes([*shapes, *self._derived_from(shapes)], False)
            except InputError as error:
                if not self._wants_dynamic(shapes):
                    raise
                raise InputError(f"{error}. Its sizes are fixed: `dynamic=True` lets them vary") from None
            self._accepted = shapes


def _partition_of(graph: Graph, options: Options) -> Partition | Uncompiled:
    try:
        partition = graph.partition(options)
        report_fallbacks(partition.fallbacks, options)
    except Exception as error:  # noqa: BLE001 - it is raised again, or shown in a warning
        return Uncompiled(graph.program.graph_module, report_failure("a whole graph", error, options))
    return partition


class ExportedModel(CompiledModel):
    """The inputs of its graph are the model's state, and then the leaves of the user's inputs."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._names, self._positional = list(graph.examples), graph.positional
        leaves, self._structure = pytree.tree_flatten(list(graph.examples.values()))
        self._result_structure = graph.program.call_spec.out_spec
        nodes = graph.program.graph.find_nodes(op="placeholder")
        state, weights, self._written = graph.state, set(graph.weights), graph.written

        self._calibration, self._runner, self._options = options.calibrated, options.connected, options
        self._nodes, self._symbols = nodes, graph.symbols
        options = options.with_new_budget()
        partition = _partition_of(graph, options)
        self._signature = _Signature(nodes[len(state) :], graph.symbols, graph.takes_dynamic)
        self._partition, self._run = partition, partition.module.forward
        self._input_names = [node.name for node in nodes]
        # Programs copy what they must, but PyTorch's views were traced for the examples' strides.
        self._orders = {
            i: memory_order(node.meta["val"])
            for i, node in enumerate(nodes)
            if node not in state and is_tensor(node) and partition.used_by_python(node)
        }
        self._signature.check(leaves)
        self._is_usual: Callable[..., bool] | None = None
        """Quickly tells whether inputs are like those of an earlier call that had only plain tensors."""
        with torch.no_grad(), keeping_random_state(graph.program.graph.nodes):
            inputs = [*state.values(), *leaves]
            self._dry_run([x.detach().clone() if i in self._written else x for i, x in enumerate(inputs)])
            if options.budget:
                options.budget.spend()
                self._tuning = options.budget.outcome
        self._programs = [region.program for region in partition.regions if region.program is not None]
        copied = {node for node in weights if state[node].numel() > 0}  # programs take empty ones as inputs
        with torch.inference_mode(False):  # or a buffer could not be updated outside that mode
            self._state = [
                None if node in copied and not partition.used_by_python(node) else tensor.detach().clone()
                for node, tensor in state.items()
            ]
            """None for a weight that only the programs read, since they have their own copies."""
        buffers = [i for i in self._written if i < len(state)]
        self._first_buffers = dict(
            zip(buffers, snapshots_of([list(state.values())[i] for i in buffers]), strict=True)
        )
        self._turns = new_lock() if buffers else contextlib.nullcontext()

    @property
    def regions(self) -> Sequence[Region]:
        return self._partition.regions

    def _dry_run(self, inputs: Sequence[Any]) -> None:
        """Regions compile on their first call, which this is."""
        for region in self._partition.regions:
            region.is_dry_run = True
        self._run(*self._with_traced_strides(inputs))
        for region in self._partition.regions:
            region.is_dry_run = False

    def _with_traced_strides(self, inputs: Sequence[Any]) -> list[Any]:
        laid_out = list(inputs)
        for i, order in self._orders.items():
            laid_out[i] = dense_in(order, inputs[i])
        return laid_out

    def _check_written(self, given: Sequence[Any], inputs: Sequence[Any]) -> None:
        """The trace took every input for a separate tensor that can be written to."""
        for position in self._written:
            name, storage = self._input_names[position], inputs[position].untyped_storage()
            if isinstance(given[position], np.ndarray) and not is_shareable(given[position]):
                raise InputError(
                    f"the model writes to input '{name}', which is read-only or has a negative stride"
                )
            for other, tensor in zip(self._input_names, inputs, strict=True):
                if (
                    other != name
                    and isinstance(tensor, torch.Tensor)
                    and _overlap(storage, tensor.untyped_storage())
                ):
                    raise InputError(
                        f"the model writes to input '{name}', which shares memory with '{other}'"
                    )

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if self._positional < len(args) <= len(self._names):
            raise InputError(f"pass '{self._names[self._positional]}' by name, as the examples did")
        ordered = list(in_order(self._names, args, kwargs))
        try:
            return list(self._structure.flatten_up_to(ordered))
        except ValueError as error:
            raise InputError(f"the inputs are not nested as the examples were: {error}") from error

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_usual and not kwargs and len(args) == self._positional and self._is_usual(*args):
            given = tensors = [*args]
        else:
            given = self._flatten(args, kwargs)
            self._signature.check(given)
            tensors = list(map(as_tensor, given))
            if not kwargs and len(args) == self._positional and all(type(x) is torch.Tensor for x in args):
                self._is_usual = self._is_usual or private.check_for_tensors_like(args)
        inputs: list[Any] = self._state + tensors
        if self._written:
            self._check_written(self._state + given, inputs)
        with self._turns, torch.set_grad_enabled(False):
            results = self._run(*self._with_traced_strides(inputs))
            for position, result in zip(self._written, results, strict=False):
                inputs[position].copy_(result)
        results = results[len(self._written) :]
        if given is not tensors and any(isinstance(value, np.ndarray) for value in given):
            results = [result.numpy() if isinstance(result, torch.Tensor) else result for result in results]
        return self._result_structure.unflatten(results)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = super().__deepcopy__(memo)
        with torch.inference_mode(False):
            twin._state = [
                x.clone() if x is not None and i in self._written else x for i, x in enumerate(self._state)
            ]
        twin._turns = new_lock() if self._first_buffers else self._turns
        return twin

    def session(self) -> Self:
        twin = copy.deepcopy(self)
        twin.reset()
        return twin

    def reset(self) -> None:
        with self._turns, torch.no_grad():
            for position, first in self._first_buffers.items():
                self._buffer(position).copy_(first)

    def _buffer(self, position: int) -> torch.Tensor:
        buffer: torch.Tensor | None = self._state[position]
        assert buffer is not None
        return buffer

    def explain(self) -> _report.Explanation:
        return inspection.explain([self._partition], self._calibration)

    def profile(self, /, *args: Any, **kwargs: Any) -> _profile.Profile:
        return inspection.profile_call(self, args, kwargs, len(self._partition.fallbacks), self._runner)[1]

    def _add_to(self, package: _core.Package) -> None:
        if self._partition.fallbacks or isinstance(self._partition, Uncompiled):
            raise cannot_save(
                f"it leaves these to PyTorch: {'; '.join(dict.fromkeys(self._partition.fallbacks))}"
            )
        if written := [self._input_names[i] for i in self._written if i not in self._first_buffers]:
            raise cannot_save(
                f"it writes to {', '.join(written)}: return the new values instead, or make it a buffer"
            )
        partition, count = self._partition, len(self._written)
        given, buffers = self._nodes[len(self._state) :], [self._nodes[i] for i in self._written]
        nesting = self._structure, self._result_structure
        interface = interface_of(self._names, given, partition.results[count:], nesting, self._symbols)
        weights = {node: x for node, x in zip(self._nodes, self._state, strict=False) if node not in buffers}
        outputs = [*tensors_among(partition.results[count:]), *partition.results[:count]]
        flows = compile_around(
            partition, self._symbols, [*tensors_among(given), *buffers], weights, outputs, self._options
        )
        alive: list[Any] = [self, flows]
        ports = [Port(node.name, dtype_name(node.meta["val"]), None) for node in buffers]
        firsts = [x.cpu() for x in self._first_buffers.values()]
        values = views_of(firsts, [(port, False) for port in ports], alive)
        _core.keep_alive(package, alive)
        package.add_aten(
            interface, *flows, [port.name for port in ports], values, self._explanation_as_json()
        )
