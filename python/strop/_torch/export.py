"""Tracing a module or function with `torch.export`, for sizes that may vary."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram

from strop._errors import InputError, UnsupportedError
from strop._torch import private
from strop._torch.control_flow import normalise
from strop._torch.expansion import own_operators
from strop._torch.nodes import is_bookkeeping, is_tensor
from strop._torch.private import pytree
from strop._torch.sizes import Symbols, expression_of
from strop._torch.slices import with_compact_slices
from strop._torch.whole import replacements, tracing_for_strop

Dynamic = bool | Mapping[str, Sequence[int]] | None
"""The option `dynamic`."""

# Tracing records these or not, depending on the sizes, when they change nothing.
_MAY_DO_NOTHING = (torch.ops.aten.contiguous.default, torch.ops.aten.slice.Tensor)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        has_code = inspect.isfunction(function) or inspect.ismethod(function)  # which tracing looks at
        self.forward = function if has_code else lambda *args, **kwargs: function(*args, **kwargs)
        private.record_source_lines(function)


@dataclasses.dataclass
class _Example:
    """One leaf of the example inputs."""

    value: Any
    dynamic_axes: dict[int, Any]
    """The axes that may vary."""


def _leaves_of(examples: Mapping[str, Any], dynamic: Dynamic) -> list[_Example]:
    named = dynamic if isinstance(dynamic, Mapping) else {}
    for name, axes in named.items():
        tensor = examples.get(name)
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"option 'dynamic' names '{name}', but the inputs are {', '.join(examples)}")
        if not all(-tensor.ndim <= axis < tensor.ndim for axis in axes):
            raise InputError(
                f"option 'dynamic' gives axes {list(axes)} for '{name}', which has {tensor.ndim}"
            )
    leaves = []
    for name, example in examples.items():
        for value in pytree.tree_leaves(example):
            rank = value.ndim if isinstance(value, torch.Tensor) else 0
            if dynamic is True:
                dynamic_axes = dict.fromkeys(range(rank), Dim.AUTO)
            else:
                dynamic_axes = {axis % rank: Dim.DYNAMIC for axis in named.get(name, ())}
            leaves.append(_Example(value, dynamic_axes))
    return leaves


def _operations(program: ExportedProgram, values: Mapping[Any, int]) -> list[Any]:
    """What the program does, with these values for some of its symbols."""
    numbers: dict[torch.fx.Node, int] = {}

    def spell(given: Any) -> Any:
        if isinstance(given, torch.fx.Node):
            return f"%{numbers[given]}" if given in numbers else spell(given.meta.get("val"))
        return str(expression_of(given).subs(values)) if isinstance(given, torch.SymInt) else str(given)

    def shape_of(node: torch.fx.Node) -> list[Any]:
        return list(map(spell, node.meta["val"].shape)) if is_tensor(node) else []

    operations: list[Any] = []
    for node in program.graph.nodes:
        if is_bookkeeping(node) or node.target is private.ASSERT_METADATA:
            continue
        if node.target in _MAY_DO_NOTHING and shape_of(node) == shape_of(node.args[0]):
            numbers[node] = numbers[node.args[0]]
            continue
        numbers[node] = len(operations)
        args = list(node.args)
        if node.target is torch.ops.aten.slice.Tensor and args[2:3] == [None]:
            args[2] = 0  # as tracing writes the start where the end is fixed
        arguments = pytree.tree_map(spell, (args, dict(node.kwargs)))
        operations.append((node.target, arguments, shape_of(node)))
    return operations


def _same_program(one: ExportedProgram, other: ExportedProgram, values: Mapping[Any, int]) -> bool:
    def constants(program: ExportedProgram) -> dict[str, Any]:
        return {
            name: (t.dtype, t.tolist())
            for name, t in program.constants.items()
            if isinstance(t, torch.Tensor)
        }

    return (
        _operations(one, values) == _operations(other, {})
        and one.call_spec.out_spec == other.call_spec.out_spec
        and constants(one) == constants(other)
    )


def _squeezed_sizes_are_not_one(program: ExportedProgram) -> list[Any]:
    """Tracing keeps a symbolic axis that `squeeze` would drop if it were 1, and records no guard for that."""
    conditions = []
    for node in program.graph.nodes:
        if str(node.target).startswith("aten.squeeze"):
            shape = node.args[0].meta["val"].shape
            named = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim", list(range(len(shape))))
            sizes = [shape[axis] for axis in pytree.tree_leaves(named) if shape]
            conditions += [
                sympy.Ne(expression_of(size), 1) for size in sizes if isinstance(size, torch.SymInt)
            ]
    return conditions


def _size_that_may_be_one(
    program: ExportedProgram,
    leaves: Sequence[_Example],
    export: Callable[[Sequence[_Example]], ExportedProgram],
) -> Any:
    """A symbol that tracing took to exceed 1, although the model does just the same when it is 1.

    Hugging Face's attention, for one, asks whether there are several tokens and then ignores the answer.
    """
    symbols = Symbols(program.graph)
    bounded = [
        symbol for symbol in symbols.sources if symbol.is_integer and symbols.describe(symbol)["min"] == 2
    ]
    if len(bounded) != 1:
        return None
    at_one = {bounded[0]: 1}
    shortened = []
    for leaf, node in zip(leaves, program.graph.find_nodes(op="placeholder")[-len(leaves) :], strict=True):
        value, dynamic_axes = leaf.value, dict(leaf.dynamic_axes)
        for axis in leaf.dynamic_axes:
            size = expression_of(node.meta["val"].shape[axis])
            if size == bounded[0]:
                value = value.narrow(axis, 0, 1)
            if size == bounded[0] or size.is_Integer:
                del dynamic_axes[axis]
        shortened.append(_Example(value, dynamic_axes))
    try:
        other = export(shortened)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None  # the model does refuse that size, and so will the compiled one
    others = Symbols(other.graph)
    assumes_no_more = set(others.guards()) <= {guard.subs(at_one) for guard in symbols.guards()} and all(
        symbol in symbols.sources and others.describe(symbol) == symbols.describe(symbol)
        for symbol in others.sources
    )
    return bounded[0] if assumes_no_more and _same_program(program, other, at_one) else None


def _with_what_can_vary(
    leaves: list[_Example], export: Callable[[Sequence[_Example]], ExportedProgram]
) -> tuple[ExportedProgram, list[_Example]]:
    """Tracing fails where a dynamic size of 1 broadcasts. Each is then dynamic only if it can be."""
    ones = [
        (i, axis)
        for i, leaf in enumerate(leaves)
        for axis in leaf.dynamic_axes
        if leaf.value.shape[axis] == 1
    ]

    def fixing(fixed: Collection[tuple[int, int]]) -> tuple[ExportedProgram, list[_Example]]:
        chosen = [
            _Example(
                leaf.value, {axis: dim for axis, dim in leaf.dynamic_axes.items() if (i, axis) not in fixed}
            )
            for i, leaf in enumerate(leaves)
        ]
        return export(chosen), chosen

    if ones:
        with contextlib.suppress(RuntimeError):
            return fixing(())
    fixed = set(ones)
    best = fixing(fixed)  # which raises any error that has another cause
    for one in ones if len(ones) > 1 else ():
        with contextlib.suppress(RuntimeError):
            best = fixing(fixed - {one})
            fixed.remove(one)
    return best


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    with torch.no_grad(), tracing_for_strop(), with_compact_slices(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's own, about its own internals
        yield


def _sharing_memory(tensors: Mapping[str, torch.Tensor]) -> list[str]:
    """The names of the first few that do."""
    names: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        names.setdefault(private.address_of_storage(tensor), []).append(repr(name))
    return next((each for each in names.values() if len(each) > 1), [])


def functional(program: ExportedProgram) -> ExportedProgram:
    """Without side effects, and with no composite operators but the importer's own."""
    defaults = torch.export.default_decompositions().items()
    table = {op: how for op, how in defaults if private.is_composite(op) and str(op) not in own_operators()}
    with _exporting():
        try:
            result: ExportedProgram = program.run_decompositions(table | replacements())
        except AssertionError as error:
            if shared := _sharing_memory(dict(program.named_buffers())):
                raise UnsupportedError(
                    f"the buffers {' and '.join(shared)} share memory, so the model may write to neither: "
                    "keep one buffer, and take the view in forward()"
                ) from error
            raise
    normalise(result.graph_module)
    return result


def export_for_sizes(
    model: Any, examples: Mapping[str, Any], positional: int, dynamic: Dynamic
) -> tuple[ExportedProgram, Symbols]:
    """The first `positional` examples are passed by position, and the others by name."""
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    structure = pytree.tree_structure(dict(examples))

    def export(leaves: Sequence[_Example]) -> ExportedProgram:
        # Copies, since one tensor that is given twice would be traced as one input.
        values = pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(), [leaf.value for leaf in leaves]
        )
        sizes = torch.export.ShapesCollection()
        for leaf, value in zip(leaves, values, strict=True):
            if leaf.dynamic_axes:
                sizes[value] = leaf.dynamic_axes
        items = list(pytree.tree_unflatten(values, structure).items())
        args = tuple(value for _, value in items[:positional])
        return torch.export.export(
            module, args, dict(items[positional:]), dynamic_shapes=sizes if dynamic else None
        )

    leaves = _leaves_of(examples, dynamic)
    with _exporting(), private.letting_sizes_be_one():
        warnings.filterwarnings("ignore", r"The tensor attributes [\w.]*_flat_weights")  # nn.LSTM's
        try:
            program, leaves = (
                _with_what_can_vary(leaves, export) if dynamic is True else (export(leaves), leaves)
            )
        except private.GuardOnDataDependentSymNode as error:
            raise UnsupportedError(
                "the model's Python code depends on a tensor's values, so it is not one graph: use "
                "torch.compile(model, backend='strop'), or write the branch with torch.cond"
            ) from error
        may_be_one = _size_that_may_be_one(program, leaves, export)
        assumed = _squeezed_sizes_are_not_one(program)
        program = functional(program)
    return program, Symbols(program.graph, [] if may_be_one is None else [may_be_one], assumed)
