"""From whatever `strop.compile` takes from PyTorch to one functional ATen graph."""

import dataclasses
import inspect
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from strop import _core
from strop._compiled import in_order
from strop._errors import Error
from strop._files import is_onnx_file
from strop._options import Options
from strop._torch.dynamic_linear import with_traceable_layers
from strop._torch.export import Dynamic, export_for_sizes, functional
from strop._torch.partition import Partition
from strop._torch.private import load_torchscript, pytree
from strop._torch.script import ScriptAsModule, parameters_of, script_of
from strop._torch.sizes import Symbols


def is_shareable(array: Any) -> bool:
    """Whether a tensor can use this NumPy array's memory."""
    return bool(array.flags.writeable) and min(array.strides, default=0) >= 0


def as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value if is_shareable(value) else value.copy())


def _parameters(model: Any) -> list[inspect.Parameter]:
    if (script := script_of(model)) is not None:
        return [
            inspect.Parameter(p.name.replace(".", "_"), inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for p in parameters_of(script)
        ]
    try:
        return list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    except ValueError:  # a built-in function, such as torch.relu
        return []


def input_names(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """A name for each example: the positional ones, then the named ones in the order of the parameters."""
    parameters = _parameters(model)
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [positional[i] if i < len(positional) else f"input_{i}" for i in range(len(args))]
    return names + sorted(kwargs, key=lambda name: named.index(name) if name in named else len(named))


@dataclasses.dataclass(frozen=True, repr=False)
class Graph:
    """A model's graph, with its weights and example inputs. It prints in strop's own text form."""

    program: ExportedProgram
    symbols: Symbols
    examples: dict[str, Any]
    positional: int
    """How many of the inputs may be passed by position."""
    takes_dynamic: bool = False
    """Whether it came from a module or a function, without the option `dynamic`."""

    @property
    def state(self) -> dict[torch.fx.Node, Any]:
        """The leading inputs of the program, which are not the user's."""
        # The token that orders side effects has no name.
        stored = {**self.program.state_dict, **self.program.constants, None: torch.empty(0)}
        inputs = zip(
            self.program.graph.find_nodes(op="placeholder"),
            self.program.graph_signature.input_specs,
            strict=True,
        )
        return {node: stored[spec.target] for node, spec in inputs if spec.kind != InputKind.USER_INPUT}

    @property
    def written(self) -> list[int]:
        """The positions of the inputs whose new values are the program's leading outputs."""
        signature = self.program.graph_signature
        # A user's input may have the name of a buffer. The token that orders side effects has none.
        users = {spec.arg.name: i for i, spec in enumerate(signature.input_specs)}
        stored = {
            spec.target: i
            for i, spec in enumerate(signature.input_specs)
            if spec.kind != InputKind.USER_INPUT
        }
        return [
            users[str(spec.target)] if spec.kind == OutputKind.USER_INPUT_MUTATION else stored[spec.target]
            for spec in signature.output_specs
            if spec.kind != OutputKind.USER_OUTPUT
        ]

    @property
    def written_nodes(self) -> list[torch.fx.Node]:
        inputs = self.program.graph.find_nodes(op="placeholder")
        return [inputs[position] for position in self.written]

    @property
    def weights(self) -> list[torch.fx.Node]:
        """The state that stays the same from call to call."""
        written = self.written
        return [node for i, node in enumerate(self.state) if i not in written]

    def partition(self, options: Options) -> Partition:
        return Partition(
            self.program.graph_module,
            self.symbols,
            self.weights,
            options,
            live=False,
            written=self.written_nodes,
        )

    def __repr__(self) -> str:
        partition = self.partition(Options())
        regions = [_core.import_aten(r.subgraph.describe().to_json()).text() for r in partition.regions]
        left = [f"# left to PyTorch: {' '.join(reason.split())}\n" for reason in partition.fallbacks]
        return "\n".join([*regions, *left])


def load(path: str | os.PathLike[str]) -> Any:
    """An ExportedProgram or a ScriptModule."""
    name = os.fsdecode(path)
    if is_onnx_file(name):
        raise Error(f"{name} is no PyTorch model: strop.compile takes it, and source() then gives its graph")
    try:
        with zipfile.ZipFile(name) as archive:
            entries = [entry.split("/", 1)[-1] for entry in archive.namelist()]
        if "constants.pkl" in entries:
            return load_torchscript(name, map_location="cpu")
        if "data.pkl" not in entries:
            return torch.export.load(name)
    except (OSError, zipfile.BadZipFile, RuntimeError) as error:
        raise Error(f"{name} cannot be read as an ExportedProgram or TorchScript: {error}") from error
    raise Error(
        f"{name} was written by torch.save, so it has no graph: load it into its model, and pass that"
    )


def _from_exported(program: ExportedProgram, args: Sequence[Any] | None, kwargs: Mapping[str, Any]) -> Graph:
    if args is None and program.example_inputs is None:
        raise TypeError("this ExportedProgram has no example inputs of its own: strop.compile(program, (x,))")
    if args is None:
        args, kwargs = program.example_inputs
    by_position, by_name = program.call_spec.in_spec.children()
    declared = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or []
    names = [declared[i] if i < len(declared) else f"input_{i}" for i in range(by_position.num_children)]
    names += by_name.context
    examples = pytree.tree_map(as_tensor, list(in_order(names, args, kwargs)))
    # An ExportedProgram accepts a size of 1 wherever it accepts 2, although it was traced for 2 and more.
    small = {str(symbol) for symbol, bounds in program.range_constraints.items() if bounds.lower <= 2}
    program = functional(program)
    may_be_one = [symbol for symbol in Symbols(program.graph).sources if str(symbol) in small]
    return Graph(
        program,
        Symbols(program.graph, may_be_one),
        dict(zip(names, examples, strict=True)),
        by_position.num_children,
    )


def capture(model: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any], dynamic: Dynamic) -> Graph:
    """`args` is None if the user gave no examples."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    script = script_of(model)
    if dynamic and (script is not None or isinstance(model, Graph | ExportedProgram)):
        raise ValueError(
            "option 'dynamic' is for modules and functions: the sizes of an ExportedProgram, TorchScript "
            "or a graph are settled"
        )
    if isinstance(model, ExportedProgram):
        return _from_exported(model, args, kwargs)
    if isinstance(model, Graph):
        if args is None:
            return model
        given = pytree.tree_map(as_tensor, list(in_order(list(model.examples), args, kwargs)))
        return dataclasses.replace(model, examples=dict(zip(model.examples, given, strict=True)))
    if not callable(model):
        raise TypeError(f"strop compiles a PyTorch module or an ONNX model, not a {type(model).__name__}")
    if args is None:
        raise TypeError("a PyTorch model needs example inputs: strop.compile(model, (x,))")
    args, kwargs = pytree.tree_map(as_tensor, (list(args), dict(kwargs)))
    names = input_names(model, args, kwargs)
    examples = dict(zip(names, in_order(names, args, kwargs), strict=True))
    # No input may go by position after a parameter that the examples skip.
    parameters = [parameter.name for parameter in _parameters(model)]
    positional = next(
        (i for i in range(len(args), len(names)) if parameters[i : i + 1] != [names[i]]), len(names)
    )
    traceable = with_traceable_layers(model) if script is None else ScriptAsModule(script, args, kwargs)
    program, symbols = export_for_sizes(traceable, examples, len(args), dynamic)
    return Graph(program, symbols, examples, positional, takes_dynamic=script is None and not dynamic)
