"""Splits an ATen graph into regions that strop compiles, and operators that stay in PyTorch."""

import collections
import contextlib
import dataclasses
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from strop import _core, _stats
from strop._errors import StropWarning, UnsupportedError
from strop._options import Options
from strop._torch.describe import Description, is_item, is_size_arithmetic, is_tensor
from strop._torch.region import Region
from strop._torch.sizes import Symbols


def without_own_operators(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions serve for the operators that strop has no translation of.

    Those of resizing do not always pick eager's pixels.
    """
    own = set(_core.aten_operators())
    return {
        op: function
        for op, function in decompositions.items()
        if str(op) not in own and "upsample" not in str(op)
    }


def report_fallbacks(reasons: Collection[str], options: Options) -> None:
    if not reasons:
        return
    counts = collections.Counter(reasons)
    listing = "; ".join(
        reason + (f" ({count} times)" if count > 1 else "") for reason, count in counts.items()
    )
    if options.strict:
        raise UnsupportedError(f"strict=True, but strop would leave these to PyTorch: {listing}")
    _stats.count(fallbacks=len(reasons))
    warnings.warn(f"strop leaves these to PyTorch: {listing}", StropWarning, stacklevel=2)


def _is_source(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def _find_refusals(graph: Graph, symbols: Symbols) -> dict[Node, str]:
    description = Description(symbols)
    reasons: dict[Node, str] = {}
    for node in graph.nodes:
        if node.op == "output" or is_size_arithmetic(node):
            continue
        opaque = _is_source(node) or (is_item(node) and node.args[0] in reasons)
        if not opaque and not is_item(node):
            try:
                description.add_operator(node)
            except UnsupportedError as error:
                reasons[node] = f"{node.target}: {error}"
                opaque = True
        if opaque and is_tensor(node):
            # If it cannot be described either, each of its readers is refused for the same cause.
            with contextlib.suppress(UnsupportedError):
                description.add_source(node, "input")
    by_name = _core.aten_refusals(description.to_json())
    return {n: reasons.get(n) or by_name[n.name] for n in graph.nodes if n in reasons or n.name in by_name}


class Partition:
    """`module` takes and returns what the given one does.

    Work alternates between regions, at even levels, and Python, at odd ones. Python also redoes the views
    that its operators or the caller receive, since they may rely on strides and aliasing.
    """

    def __init__(
        self, source: GraphModule, symbols: Symbols, weights: Collection[Node], options: Options, live: bool
    ) -> None:
        for node in source.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
        ):
            source.graph.erase_node(node)  # tracing has checked it
        for node in source.graph.find_nodes(op="get_attr"):
            node.meta.setdefault("val", operator.attrgetter(node.target)(source))
        self._symbols = symbols
        self._nodes: list[Node] = list(source.graph.nodes)
        self._weights = {*weights, *source.graph.find_nodes(op="get_attr")}
        refusals = _find_refusals(source.graph, self._symbols)
        self.fallbacks = list(refusals.values())
        report_fallbacks(self.fallbacks, options)

        self._choose_sides(refusals.keys())
        self._assign_levels()
        self.regions: list[Region] = []
        self._graph = Graph()
        self._in_python: dict[Node, Node] = {}
        self._from_regions: dict[Node, Node] = {}
        for node in filter(_is_source, self._nodes):
            self._in_python[node] = self._graph.node_copy(node)
        levels = sorted(set(self._compiled.values()))
        share = dataclasses.replace(options, tune=options.tune / max(len(levels), 1))
        for level in sorted({*levels, *self._python.values()}):
            if level in levels:
                self._add_region([node for node, own in self._compiled.items() if own == level], share, live)
            for node in (node for node, own in self._python.items() if own == level):
                self._in_python[node] = self._graph.node_copy(node, self._for_python)
        self._graph.output(torch.fx.map_arg(self._nodes[-1].args[0], self._for_python))
        self.module = GraphModule(source, self._graph)

    def used_by_python(self, node: Node) -> bool:
        return any(user in self._python or user.op == "output" for user in node.users)

    def _choose_sides(self, refused: Collection[Node]) -> None:
        self._python: dict[Node, int] = {}
        self._compiled: dict[Node, int] = {}
        for node in reversed(self._nodes[:-1]):
            maker: Any = node.args[0] if is_item(node) else node
            if _is_source(node):
                continue
            if maker in refused:
                self._python[node] = 0
            elif is_size_arithmetic(node):
                if self.used_by_python(node) or "assert" in str(node.target):
                    self._python[node] = 0
            else:
                is_view = getattr(maker.target, "is_view", False)
                if is_view and self.used_by_python(node):
                    self._python[node] = 0
                if any(user in self._compiled for user in node.users) or (
                    not is_view and self.used_by_python(node)
                ):
                    self._compiled[node] = 0

    def _assign_levels(self) -> None:
        """The earliest that each can have, except that Python's operators keep their order."""
        python: dict[Node, int] = {}
        compiled: dict[Node, int] = {}
        latest = -1
        for node in self._nodes:
            if node in self._compiled:
                ready = max(
                    (
                        compiled.get(n, python.get(n, 0))
                        for n in node.all_input_nodes
                        if is_tensor(n) or is_item(node)
                    ),
                    default=0,
                )
                compiled[node] = ready + ready % 2
            if node in self._python:
                ready = max((python.get(n, compiled.get(n, -1)) for n in node.all_input_nodes), default=-1)
                latest = python[node] = max(latest, ready | 1)
        self._python, self._compiled = python, compiled

    def _for_python(self, node: Node) -> Node:
        return self._in_python.get(node) or self._from_regions[node]

    def _add_region(self, members: list[Node], options: Options, live: bool) -> None:
        inside = set(members)
        needed = dict.fromkeys(
            n for m in members for n in m.all_input_nodes if n not in inside and is_tensor(n)
        )
        weights = [node for node in needed if node in self._weights]
        tensors = [node for node in needed if node not in self._weights]

        def is_wanted_outside(node: Node) -> bool:
            by_later_region = any(user in self._compiled and user not in inside for user in node.users)
            return by_later_region or (node not in self._python and self.used_by_python(node))

        outputs = [node for node in members if is_tensor(node) and is_wanted_outside(node)]
        description = Description(self._symbols)
        for node in [*tensors, *weights]:
            description.add_source(node, "weight" if node in self._weights else "input")
        for node in members:
            if not is_item(node):
                description.add_operator(node)
        for node in outputs:
            description.add_output(node)
        sizes = []
        for symbol in list(description.sizes.used):
            description.add_shape(self._symbols.names[symbol], [symbol])
            holder, axis = self._symbols.sources[symbol]
            size = self._in_python[holder]
            sizes.append(size if axis is None else self._graph.call_method("size", (size, axis)))

        region = Region(description.to_json(), options)
        self.regions.append(region)
        arguments = [
            [self._from_regions.get(n) or self._in_python[n] for n in group] for group in (tensors, weights)
        ]
        call = self._graph.call_function(
            _as_function(region.run_live if live else region.run), (arguments[0], sizes, arguments[1])
        )
        for number, node in enumerate(outputs):
            self._from_regions[node] = self._graph.call_function(operator.getitem, (call, number))


def _as_function(method: Callable[..., Any]) -> Callable[..., Any]:
    """FX calls what has a name of its own, which a bound method has not."""

    def strop_region(*arguments: Any) -> Any:
        return method(*arguments)

    return strop_region
