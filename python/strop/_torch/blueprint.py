"""All that a program needs of its subgraph, as plain data that the cache can keep."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._tensors import dtype_name
from strop._torch import cuda
from strop._torch.describe import Description
from strop._torch.nodes import is_lookup, layer_name
from strop._torch.probes import Layout
from strop._torch.sizes import Formula
from strop._torch.storage import is_encoded
from strop._torch.subgraph import Subgraph


def looks_up(user: Node, table: Node) -> bool:
    return (is_lookup(user) or "embedding_bag" in str(user.target)) and user.args[0] is table


def is_read_in_part(weight: Node) -> bool:
    """Whether a call may need little of it, as of a table or of the matrices of experts."""
    return any(
        looks_up(user, weight)
        or "grouped_mm" in str(user.target)
        or ("transpose" in str(user.target) and is_read_in_part(user))
        for user in weight.users
    )


@dataclasses.dataclass(frozen=True)
class Blueprint:
    description: str
    late_formula: str
    """From the symbols' values to the numbers that the program takes, and then to its sizes."""
    number_types: Sequence[str]
    is_random: bool
    has_symbols: bool
    output_orders: Sequence[Sequence[int] | None]
    """None for the program's own. That leaves axes of size 1 in their places, which eager's strides may
    not."""
    ranks: Sequence[int]
    """Of the outputs."""
    has_encoded_inputs: bool
    encoded_outputs: Sequence[str | None]
    """The type of each that is complex or float8. The orders and ranks are those of what is stored."""
    replaced: Sequence[int]
    """For each output, the input whose new value it is and like which it lies in memory, or else -1."""
    device: str | None
    is_on_host: Sequence[bool]
    operators: Sequence[str]
    layers: Mapping[str, str]
    """The model's own name for each operator."""

    def late_inputs(self, values: Sequence[Any]) -> tuple[list[torch.Tensor], list[int]]:
        """The program's last inputs: numbers and a seed, and sizes."""
        results = Formula.named(self.late_formula)(*values)
        pairs = zip(results, self.number_types, strict=False)
        tensors = [torch.tensor(x, dtype=getattr(torch, dtype), device="cpu") for x, dtype in pairs]
        if self.is_random:
            tensors.append(torch.randint(2**63 - 1, (), device="cpu"))
        return tensors, results[len(self.number_types) :]


def blueprint_of(subgraph: Subgraph, description: Description) -> Blueprint:
    values = [node.meta["val"] for node in subgraph.outputs]
    layouts = list(map(Layout.of, values))
    parts = [[value.ndim] * value.is_complex() for value in values]
    places = {node: i for i, node in enumerate(subgraph.tensors)}

    def replaced(node: Node, layout: Layout) -> int:
        old = subgraph.updates.get(node)
        is_plain = not is_encoded(node.meta["val"])
        return (
            places[old] if is_plain and old in places and layout.lies_like(Layout.of(old.meta["val"])) else -1
        )

    device = cuda.device_among(subgraph.members)
    return Blueprint(
        description=description.to_json(),
        late_formula=Formula.of([*description.numbers, *description.sizes.used], subgraph.given).text,
        number_types=[str(dtype).removeprefix("torch.") for dtype in description.numbers.values()],
        is_random=description.streams > 0,
        has_symbols=bool(subgraph.given),
        output_orders=[
            [*layout.order, *last] if layout.is_dense and node not in subgraph.output_orders else None
            for node, layout, last in zip(subgraph.outputs, layouts, parts, strict=True)
        ],
        ranks=[value.ndim + value.is_complex() for value in values],
        has_encoded_inputs=any(is_encoded(node.meta["val"]) for node in subgraph.tensors),
        encoded_outputs=[dtype_name(value) if is_encoded(value) else None for value in values],
        replaced=list(map(replaced, subgraph.outputs, layouts)),
        device=str(device) if device else None,
        is_on_host=[not cuda.device_of(node.meta["val"]) for node in subgraph.tensors],
        operators=[str(node.target) for node in subgraph.operators],
        layers={node.name: layer_name(node) for node in subgraph.operators},
    )
