"""The nodes of an ATen graph that one program computes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._torch.describe import Description, dense_in, memory_order
from strop._torch.expansion import Operation
from strop._torch.nodes import is_item
from strop._torch.sizes import Symbols, evaluator


@dataclasses.dataclass(frozen=True)
class Subgraph:
    members: Sequence[Node]
    expansions: Mapping[Node, Sequence[Operation]]
    tensors: Sequence[Node]
    """The inputs that each call brings."""
    weights: Sequence[Node]
    outputs: Sequence[Node]
    symbols: Symbols
    given: Sequence[Any]
    """The symbols whose values each call brings."""
    input_orders: Mapping[Node, list[int]] = dataclasses.field(default_factory=dict)
    output_orders: Mapping[Node, list[int]] = dataclasses.field(default_factory=dict)
    """These two give the order of the axes in memory, where it is not the traced one."""
    updates: Mapping[Node, Node] = dataclasses.field(default_factory=dict)
    """For an output that is the new value of a tensor which nothing else needs, that tensor."""

    @property
    def operators(self) -> list[Node]:
        return [node for node in self.members if not is_item(node)]

    def describe(self, uniform: Mapping[Node, int] | None = None) -> Description:
        """`uniform` has the value of weights that hold only one."""
        description = Description(self.symbols)
        for kind, nodes in (("input", self.tensors), ("weight", self.weights)):
            for node in nodes:
                description.add_source(node, kind, (uniform or {}).get(node), self.input_orders.get(node))
        for node in self.operators:
            description.add_operator(node, self.expansions[node])
        for node in self.outputs:
            description.add_output(node, self.output_orders.get(node))
        for size in list(description.sizes.used):
            description.add_size(size)
        return description

    def late_inputs(self, description: Description) -> Callable[..., tuple[list[torch.Tensor], list[int]]]:
        """A function from the symbols' values to the program's last inputs: numbers and a seed, and sizes."""
        dtypes, is_random = list(description.numbers.values()), description.streams > 0
        evaluate = evaluator([*description.numbers, *description.sizes.used], self.given)

        def inputs(*values: Any) -> tuple[list[torch.Tensor], list[int]]:
            results = evaluate(*values)
            tensors = [
                torch.tensor(x, dtype=dtype, device="cpu") for x, dtype in zip(results, dtypes, strict=False)
            ]
            if is_random:
                tensors.append(torch.randint(2**63 - 1, (), device="cpu"))
            return tensors, results[len(dtypes) :]

        return inputs

    def run_operator(self, node: Node, computed: Mapping[Node, Any], values: Sequence[Any]) -> Any:
        """Runs one member in PyTorch, on the `computed` values of nodes and the `values` of the symbols."""

        def value_of(given: Node) -> Any:
            if given in computed:
                return computed[given]
            number = given.meta["val"]
            is_symbolic = hasattr(number, "node")
            return evaluator([number.node.expr], self.given)(*values)[0] if is_symbolic else number

        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
        target: Any = node.target
        return target(*args, **kwargs)

    def run_in_pytorch(
        self, tensors: Sequence[Any], values: Sequence[Any], weights: Sequence[Any]
    ) -> list[Any]:
        computed = dict(zip([*self.tensors, *self.weights], [*tensors, *weights], strict=True))
        computed |= {
            node: dense_in(memory_order(node.meta["val"]), computed[node]) for node in self.input_orders
        }
        last_use = {given: node for node in self.members for given in node.all_input_nodes}
        for node in self.members:
            computed[node] = self.run_operator(node, computed, values)
            for given in node.all_input_nodes:
                if last_use[given] is node and given not in self.outputs:
                    computed.pop(given, None)
        return [computed[node] for node in self.outputs]
