"""PyTorch's higher-order operators: `cond`, `while_loop`, `scan`, `map` and regions that are compiled
once."""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node

from strop._errors import UnsupportedError
from strop._torch import private
from strop._torch.expansion import Operation, named_results, named_value
from strop._torch.nodes import is_item, is_tensor, number_in

NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


@dataclasses.dataclass(frozen=True)
class Body:
    """A graph that is an operator's argument."""

    inputs: Sequence[Node]
    nodes: Sequence[Node]
    expansions: Mapping[Node, Sequence[Operation]]
    outputs: Sequence[Any]
    repeats: bool


def is_control_flow(node: Node) -> bool:
    return isinstance(node.target, private.HigherOrderOperator) and node.target.name() in _ARGUMENTS


def nested_graphs(graph: torch.fx.Graph) -> list[GraphModule]:
    values = (operator.attrgetter(n.target)(graph.owning_module) for n in graph.find_nodes(op="get_attr"))
    return [value for value in values if isinstance(value, GraphModule)]


def _inline(module: GraphModule, call: Node) -> None:
    """A size that depends on data has one name in the region, and so could not differ between its calls."""
    holder: Any = call.args[0]
    region = operator.attrgetter(holder.target)(module)
    if any(node.meta.get("unbacked_bindings") for node in region.graph.nodes) or not all(
        map(is_item, call.users)
    ):
        return
    copies: dict[Node, Any] = dict(zip(region.graph.find_nodes(op="placeholder"), call.args[2:], strict=True))
    with module.graph.inserting_before(call):
        results: Any = module.graph.graph_copy(region.graph, copies)
    for node in region.graph.find_nodes(op="get_attr"):
        copies[node].target = f"{holder.target}.{node.target}"
    for pick in list(call.users):
        picked = results[pick.args[1]]
        for user in list(pick.users):
            user.replace_input_with(pick, picked)
        module.graph.erase_node(pick)
    module.graph.erase_node(call)
    if not holder.users:
        module.graph.erase_node(holder)


def _give_numbers_as_tensors(module: GraphModule, call: Node) -> None:
    """So that every number that depends on data is read off a tensor."""
    values = list(call.meta["val"])
    for pick in [user for user in call.users if type(user.meta.get("val")) in NUMBER_TYPES]:
        number, position = pick.meta["val"], cast(int, pick.args[1])
        with module.graph.inserting_after(pick):
            reading = module.graph.call_function(number_in, (pick,))
        pick.replace_all_uses_with(reading, lambda user, own=reading: user is not own)  # type: ignore[misc]
        with private.fake_mode_of(module.graph):
            values[position] = torch.empty((), dtype=NUMBER_TYPES[type(number)])
        reading.meta["val"], pick.meta["val"] = number, values[position]
    call.meta["val"] = tuple(values)


def normalise(module: GraphModule) -> None:
    """Brings a traced graph, and those within it, into the form that the rest of strop expects."""
    graph = module.graph
    for nested in nested_graphs(graph):
        normalise(nested)
    for node in graph.find_nodes(op="call_function", target=private.ASSERT_METADATA):
        graph.erase_node(node)  # tracing has checked it
    for node in graph.find_nodes(op="call_function", target=private.INVOKE_SUBGRAPH):
        _inline(module, node)
    for node in graph.find_nodes(op="get_attr"):
        node.meta.setdefault("val", operator.attrgetter(node.target)(module))
    for node in filter(is_control_flow, graph.nodes):
        _give_numbers_as_tensors(module, node)


_ARGUMENTS = {
    "cond": ("pred", "if_true", "if_false", "shared"),
    "while_loop": ("condition", "body", "initial", "shared"),
    "scan": ("body", "initial", "rows", "shared"),
    "map_impl": ("body", "rows", "shared"),
}
"""As `src/import/aten/control.cpp` names them."""


def as_operation(
    node: Node, expand: Callable[[GraphModule], Mapping[Node, Sequence[Operation]]]
) -> Operation:
    """`expand` gives the operations of a nested graph, or raises UnsupportedError."""
    op: Any = node.target
    given: dict[str, Any] = {"initial": (), "rows": ()} | dict(
        zip(_ARGUMENTS[op.name()], node.args, strict=True)
    )
    if any(node.kwargs.values()):
        raise UnsupportedError("a body that writes to its operands is not implemented")
    # A number among the shared operands is known by its symbol, within the graphs too.
    is_passed = [True] * (len(given["initial"]) + len(given["rows"]))
    is_passed += [isinstance(x, Node) and is_tensor(x) for x in given["shared"]]
    given["shared"] = [x for x in given["shared"] if isinstance(x, Node) and is_tensor(x)]

    def argument(value: Node) -> Any:
        nested = value.meta.get("val")
        if not isinstance(nested, GraphModule):
            return named_value(value)
        inputs = zip(nested.graph.find_nodes(op="placeholder"), is_passed, strict=True)
        outputs = private.pytree.tree_leaves(nested.graph.output_node().args[0])
        return Body(
            [placeholder for placeholder, passed in inputs if passed],
            list(nested.graph.nodes),
            expand(nested),
            torch.fx.map_arg(outputs, named_value),
            op.name() != "cond",
        )

    return Operation(op, dict(torch.fx.map_arg(given, argument)), named_results(node))
