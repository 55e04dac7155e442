"""A compiled PyTorch model as an artifact.

What Python does around the model's region is imported too: its views, its assertions and the numbers that it
works out. That flow also puts the axes in order, since an artifact's tensors are row-major.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from torch.fx import Node

from strop import _core
from strop._errors import UnsupportedError
from strop._options import Options
from strop._torch.describe import Description
from strop._torch.interface import cannot_save
from strop._torch.nodes import is_bookkeeping, is_tensor, maker_of, source_line
from strop._torch.partition import Partition
from strop._torch.sizes import Symbols, expression_of
from strop._torch.storage import is_encoded
from strop._torch.tensor_program import TensorProgram, dense_weights
from strop._torch.weights import addresses_of


def _row_major(node: Node) -> list[int]:
    return list(range(node.meta["val"].ndim))


def _describe(
    partition: Partition,
    symbols: Symbols,
    inputs: Sequence[Node],
    weights: Sequence[Node],
    outputs: Sequence[Node],
) -> Description:
    axes = {expression_of(size) for node in inputs for size in node.meta["val"].shape}
    description = Description(symbols, symbols.from_data(), axes)
    for node in inputs:
        description.add_source(node, "input", order=_row_major(node))
    for node in weights:
        description.add_source(node, "weight")
    for guard in symbols.guards():
        description.add_check(guard)
    for step in partition.steps:
        if not isinstance(step, Node):
            assert step.program is not None
            step.program.add_call_to(description, step.subgraph)
        elif maker_of(step) is step and not is_bookkeeping(step) and step not in partition.support.expansions:
            raise cannot_save(f"it leaves {step.target} to PyTorch{source_line(step)}")
        else:
            description.add_node(step, partition.support.expansions)
    for node in outputs:
        description.add_output(node, _row_major(node))
    for size in description.sizes.used.keys() - axes:
        raise UnsupportedError(f"no input has the size {symbols.spell(size)}")
    return description


def compile_around(
    partition: Partition,
    symbols: Symbols,
    inputs: Sequence[Node],
    weights: Mapping[Node, Any],
    outputs: Sequence[Node],
    options: Options,
) -> tuple[_core.CompiledFlow, _core.CompiledFlow | None]:
    """The flow that calls the partition's region, and that region if there is one."""
    programs: list[TensorProgram] = [region.program for region in partition.regions if region.program]
    if not outputs:
        raise cannot_save("it computes no tensor")
    if any(is_encoded(node.meta["val"]) for node in (*inputs, *outputs)):
        raise cannot_save("it takes, gives or updates a complex or float8 tensor")
    known = {node: weight for node, weight in weights.items() if weight is not None and is_tensor(node)}
    try:
        model = _core.import_aten(_describe(partition, symbols, inputs, list(known), outputs).to_json())
    except UnsupportedError as error:
        raise error if "cannot be saved" in str(error) else cannot_save(str(error)) from None
    threads = programs[0].core.threads if programs else options.threads
    plain = dataclasses.replace(options, precision=None, threads=threads)
    dense = dense_weights(list(known.values()))
    return model.compile(addresses_of(dense), plain.for_core(False)), programs[0].core if programs else None
