"""The nodes of an ATen graph that one program computes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._torch.describe import Description, dense_in, memory_order
from strop._torch.expansion import Operation
from strop._torch.nodes import is_bookkeeping, is_item, is_tensor
from strop._torch.sizes import Formula, Symbols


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
        return [node for node in self.members if not is_item(node) and not is_bookkeeping(node)]

    def describe(
        self, uniform: Mapping[Node, int] | None = None, lasting: Collection[Node] = ()
    ) -> Description:
        """`uniform` has the value of weights that hold only one. The `lasting` ones outlive the program."""
        description = Description(self.symbols, self.symbols.found_by(set(self.members)))
        written = set(self.updates.values())
        for node in self.tensors:
            description.add_source(node, "input", self.input_orders.get(node), is_written=node in written)
        for node in self.weights:
            known = {"all": uniform[node]} if uniform and node in uniform else {}
            description.add_source(node, "weight", None, lasts=node in lasting, **known)
        for node in self.members:
            description.add_node(node, self.expansions)
        for node in self.outputs:
            is_complex = node.meta["val"].is_complex()  # whose parts must stay innermost
            description.add_output(node, None if is_complex else self.output_orders.get(node))
        for size in list(description.sizes.used):
            description.add_size(size)
        return description

    def run_operator(self, node: Node, computed: Mapping[Node, Any], values: Sequence[Any]) -> Any:
        """Runs one member in PyTorch, on the `computed` values of nodes and the `values` of the symbols."""

        def value_of_symbol(symbol: Any) -> Any:
            if symbol in self.given:
                return values[self.given.index(symbol)]
            holder, axis = self.symbols.sources[symbol]
            return computed[holder] if axis is None else computed[holder].shape[axis]

        def value_of(given: Node) -> Any:
            if given in computed:
                return computed[given]
            number = given.meta["val"]
            if not hasattr(number, "node"):
                return number
            symbols = list(number.node.expr.free_symbols)
            return Formula.of(number.node.expr, symbols)(*map(value_of_symbol, symbols))

        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
        target: Any = node.target
        result = target(*args, **kwargs)
        is_number = is_tensor(node) and not isinstance(result, torch.Tensor)  # as a loop's counter is
        return torch.tensor(result, dtype=node.meta["val"].dtype) if is_number else result

    def run_in_pytorch(
        self, tensors: Sequence[Any], values: Sequence[Any], weights: Sequence[Any]
    ) -> list[Any]:
        computed = dict(zip([*self.tensors, *self.weights], [*tensors, *weights], strict=True))
        computed |= {
            node: dense_in(memory_order(node.meta["val"]), computed[node]) for node in self.input_orders
        }
        last_use = {given: node for node in self.members for given in node.all_input_nodes}
        kept = {*self.outputs, *(holder for holder, _ in self.symbols.sources.values())}
        for node in self.members:
            computed[node] = self.run_operator(node, computed, values)
            for given in node.all_input_nodes:
                if last_use[given] is node and given not in kept:
                    computed.pop(given, None)
        return [computed[node] for node in self.outputs]
