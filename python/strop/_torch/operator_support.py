"""Which nodes of an ATen graph strop can compile, and why not the others."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from strop import _core
from strop._errors import UnsupportedError
from strop._torch.control_flow import as_operation, is_control_flow
from strop._torch.cuda import is_partly_on_host, truncates_its_own_floats
from strop._torch.describe import Description, is_dense
from strop._torch.domains import require_accepted
from strop._torch.expansion import (
    Operation,
    arguments_by_name,
    as_it_is,
    bare_name,
    decomposed,
    named_value,
    own_operators,
)
from strop._torch.nodes import (
    is_bookkeeping,
    is_item,
    is_source,
    is_tensor,
    is_view,
    maker_of,
    operator_names,
)
from strop._torch.private import (
    OpOverload,
    fake_mode_of,
    free_symbols,
    guard_scalar,
    pytree,
)
from strop._torch.sizes import Symbols


def symbols_of(node: Node, operations: Sequence[Operation] = ()) -> set[Any]:
    """The symbols in what the node takes and gives, and those that its operations use, as for strides."""
    values = pytree.tree_leaves(
        [n.meta.get("val") for n in (node, *node.all_input_nodes)] + [each.arguments for each in operations]
    )
    numbers = [size for x in values for size in (x.shape if isinstance(x, torch.Tensor) else [x])]
    symbolic = [x for x in numbers if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool)]
    return set(free_symbols(symbolic))


def _is_operator(node: Node) -> bool:
    return not (is_source(node) or is_item(node) or is_bookkeeping(node) or node.op == "output")


def _is_read_by_address(node: Node) -> bool:
    return any("as_strided" in str(u.target) or (is_view(u) and _is_read_by_address(u)) for u in node.users)


def _counts_from_an_inputs_storage(node: Node) -> bool:
    """Where an input begins in its storage may change from call to call."""
    if "as_strided" not in str(node.target) or as_it_is(node)[0].arguments.get("storage_offset") is None:
        return False
    if not is_view(node) and "as_strided" not in str(node.meta.get("source_fn_stack") or "as_strided"):
        return False  # tracing made it for a write, and took the offset from the input itself
    base: Any = node.args[0]
    while is_view(base):
        base = base.args[0]
    return is_source(base)


class OperatorSupport:
    """Each operator is in one of `expansions` and `refusals`."""

    def __init__(
        self, graph: Graph, symbols: Symbols, disallowed: Iterable[str], device: torch.device | None
    ) -> None:
        self._device = device
        self._disallowed = set(map(bare_name, disallowed))
        self.expansions: dict[Node, list[Operation]] = {}
        self.refusals: dict[Node, str] = {}
        self._symbols = symbols
        self._fake_mode = fake_mode_of(graph)
        for node in filter(_is_operator, graph.nodes):
            try:
                self.expansions[node] = self._expand(node)
            except UnsupportedError as error:
                self.refusals[node] = str(error)
        for node, reason in self._refused_by_importer().items():
            del self.expansions[node]
            self.refusals[node] = reason

    def _refused_by_importer(self) -> dict[Node, str]:
        """What it still refuses after each remedy has been tried."""
        refused = self._ask_importer(self.expansions)
        while again := [node for node, reason in refused.items() if self._fix_argument(node, reason)]:
            refused = {node: refused[node] for node in refused.keys() - again} | self._ask_importer(again)
        # The importer has only the usual forms of some operators, and their decompositions may have the rest.
        again = [node for node in refused if str(node.target) in own_operators() and self._decompose(node)]
        for node in set(again) - self._ask_importer(again).keys():
            del refused[node]
        return refused

    def _expand(self, node: Node) -> list[Operation]:
        if self._disallowed.intersection(operator_names(node)):
            raise UnsupportedError("the options disallow it")
        if self._device is not None and is_partly_on_host(node):
            raise UnsupportedError(f"it has tensors on the CPU, and its graph is on {self._device}")
        if self._device is not None and truncates_its_own_floats(node):
            raise UnsupportedError("its integers depend on how CUDA's kernel rounds")
        if is_control_flow(node):
            return [as_operation(node, self._expand_nested)]
        is_own = str(node.target) in own_operators()
        if (
            not is_own
            and self._symbols.sources
            and any(maker_of(self._symbols.sources.get(s, (node,))[0]) is node for s in symbols_of(node))
        ):
            raise UnsupportedError("the size of its result depends on a tensor's data")
        if _counts_from_an_inputs_storage(node):
            raise UnsupportedError("an offset into an input's storage is not implemented")
        if is_tensor(node) and not is_view(node):
            value = node.meta["val"]
            matters = "empty_strided" in str(node.target) or _is_read_by_address(node)
            if matters and not (is_dense(value) and value.storage_offset() == 0):
                raise UnsupportedError("a result with gaps or overlaps in memory is not implemented")
        if isinstance(node.target, OpOverload):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda given: given.meta.get("val"))
            require_accepted(node.target, arguments_by_name(node.target, args, kwargs), node.meta.get("val"))
        if is_own:
            return as_it_is(node)
        return decomposed(node, self._fake_mode) or as_it_is(node)

    def _expand_nested(self, module: GraphModule) -> dict[Node, list[Operation]]:
        support = OperatorSupport(module.graph, self._symbols, self._disallowed, self._device)
        for node, reason in support.refusals.items():
            raise UnsupportedError(f"it needs {node.target}: {reason}")
        for node in filter(is_tensor, module.graph.find_nodes(op="get_attr")):
            support.expansions[node] = [Operation(None, {}, [named_value(node)])]
        return support.expansions

    def _fix_argument(self, node: Node, reason: str) -> bool:
        """A number that must be constant, such as a step, gets its example's value and a guard."""
        named = re.search(r"argument '(\w+)' cannot be symbolic", reason) if self._symbols.may_fix else None
        given = [operation.arguments.get(named[1]) for operation in self.expansions[node]] if named else []
        numbers = [x for x in pytree.tree_leaves(given) if isinstance(x, torch.SymInt | torch.SymFloat)]
        free = [x for x in numbers if x.node.expr.free_symbols and x.node.has_hint()]
        for number in free:
            guard_scalar(number)
        return any(not number.node.expr.free_symbols for number in free)

    def _decompose(self, node: Node) -> bool:
        """Expands the node by its decomposition, and returns whether that could be done."""
        with contextlib.suppress(UnsupportedError):
            if operations := decomposed(node, self._fake_mode):
                self.expansions[node] = operations
                return True
        return False

    def _ask_importer(self, nodes: Iterable[Node]) -> dict[Node, str]:
        """The reason for each of these nodes that it refuses."""
        found = self._symbols.from_data() if self._device is None else self._symbols.found_by(())
        description = Description(self._symbols, found, is_static=self._device is not None)
        reasons: dict[Node, str] = {}
        described: dict[Node, None] = {}  # a set with an order
        for node in nodes:
            try:
                description.add_operator(node, self.expansions[node])
                described[node] = None
            except UnsupportedError as error:
                reasons[node] = str(error)
        operands = (operand for node in described for operand in node.all_input_nodes)
        for node in dict.fromkeys(filter(is_tensor, operands)):
            if maker_of(node) not in described:
                description.add_source(node, "input")
        answers = _core.aten_refusals(description.to_json())
        for node in described:
            if node.name in answers:
                op, reason = answers[node.name]
                reasons[node] = reason if op == str(node.target) else f"it needs {op}: {reason}"
        return reasons
