"""`verify=True`: a program's first results, against PyTorch's."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._errors import Error
from strop._options import Options
from strop._torch.describe import is_random
from strop._torch.nodes import is_tensor, maker_of, source_line
from strop._torch.subgraph import Subgraph
from strop._torch.tensor_program import TensorProgram

# Of a tensor's largest finite magnitude. A whole network's rounding stays well within these.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


def _difference(got: torch.Tensor, expected: torch.Tensor) -> str | None:
    if expected.is_floating_point() and expected.numel() > 0:
        allowed = _TOLERANCES[expected.dtype] * expected.nan_to_num(0, 0, 0).abs().max().item()
        wrong = ~torch.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ, and at {list(place)} "
        f"it gives {got[place].item()} where PyTorch gives {expected[place].item()}"
    )


def _unrepeatable(subgraph: Subgraph) -> set[Node]:
    """The nodes that follow from random or uninitialised numbers."""
    found: set[Node] = set()
    for node in subgraph.members:
        is_origin = "empty" in str(node.target) or any(map(is_random, subgraph.expansions.get(node, ())))
        if is_origin or found.intersection(node.all_input_nodes):
            found.add(node)
    return found


def _first_wrong_operator(
    subgraph: Subgraph,
    options: Options,
    tensors: Sequence[Any],
    values: Sequence[Any],
    weights: Sequence[Any],
) -> tuple[Node, str] | None:
    """PyTorch gets strop's own operands for each operator, so that rounding does not add up."""
    every = dataclasses.replace(subgraph, outputs=list(filter(is_tensor, subgraph.members)))
    program = TensorProgram(every, dataclasses.replace(options, tune=0), tensors, values, weights)
    own = dict(zip(every.outputs, program.run(list(tensors), list(values)), strict=True))
    known = dict(zip([*subgraph.tensors, *subgraph.weights], [*tensors, *weights], strict=True))
    skipped = _unrepeatable(subgraph)
    for node in subgraph.members:
        expected = known[node] = subgraph.run_operator(node, known, values)
        if node in own and node not in skipped:
            if difference := _difference(own[node], expected):
                return node, difference
            if expected._base is None:
                known[node] = torch.empty_like(expected).copy_(own[node])
    return None


def verify(
    program: TensorProgram,
    subgraph: Subgraph,
    options: Options,
    tensors: Sequence[Any],
    values: Sequence[Any],
    weights: Sequence[Any],
) -> None:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        results = zip(
            program.run(list(tensors), list(values)),
            subgraph.run_in_pytorch(tensors, values, weights),
            strict=True,
        )
        skipped = _unrepeatable(subgraph)
        for output, (got, expected) in zip(subgraph.outputs, results, strict=True):
            if output in skipped or (difference := _difference(got, expected)) is None:
                continue
            alone = _first_wrong_operator(subgraph, options, tensors, values, weights)
            node, difference = alone or (
                output,
                f"{difference}, although each operator agrees when it is not fused",
            )
            maker = maker_of(node)
            where = f"{maker.target} ({maker.name}{source_line(maker)})"
            raise Error(f"verify: {where} is the first to differ: {difference}")
