"""Splits an ATen graph into regions that strop compiles, and operators that stay in PyTorch."""

import collections
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, cast

import torch
from torch.fx import Graph, GraphModule, Node

from strop._options import Options
from strop._torch import cuda, result_views
from strop._torch.describe import is_random
from strop._torch.nodes import (
    is_assertion,
    is_bookkeeping,
    is_item,
    is_lookup,
    is_source,
    is_tensor,
    is_view,
    maker_of,
    reads_number,
    source_line,
)
from strop._torch.operator_support import OperatorSupport, symbols_of
from strop._torch.region import Region
from strop._torch.sizes import Symbols
from strop._torch.subgraph import Subgraph

_PARTS = tuple(
    f"aten.{name}" for name in ("slice.", "select.", "split", "unbind", "diagonal.", "unfold.", "as_strided.")
)
_COPIES = tuple(f"aten.{name}." for name in ("_to_copy", "_unsafe_view", "cat", "flip", "repeat"))


class Uncompiled:
    """In a Partition's place, for a graph that runs in PyTorch as a whole."""

    regions: Sequence[Region] = ()

    def __init__(self, module: GraphModule, reason: str) -> None:
        self.module = module
        self.fallbacks = [reason]

    def used_by_python(self, node: Node) -> bool:
        return True


class Partition:
    """`module` takes and returns what the given one does.

    Work alternates between regions, at even levels, and Python, at odd ones. Python also redoes the views
    that its operators or the caller receive, since they may rely on strides and aliasing (`result_views` has
    the exceptions). A view computes nothing, so it is no fallback.
    """

    def __init__(
        self,
        source: GraphModule,
        symbols: Symbols,
        weights: Collection[Node],
        options: Options,
        live: bool,
        loose: Collection[Node] = (),
        written: Sequence[Node] = (),
        cuts: Collection[Node] = (),
    ) -> None:
        """`source` has been normalised. The `loose` inputs and outputs may have their axes in any order in
        memory. The first outputs are the new values of the `written` inputs, and may be those inputs
        themselves. Each of `cuts` starts a region."""
        self._loose, self._written = set(loose), written
        self._symbols, self._used_symbols = symbols, dict[Node, set[Any]]()
        self._nodes: list[Node] = list(source.graph.nodes)
        self._new_values = set(self.results[: len(written)])
        self._weights = {*weights, *source.graph.find_nodes(op="get_attr")}
        device = cuda.device_among(self._nodes)
        options = cuda.options_for(device, options)
        self.support = OperatorSupport(source.graph, symbols, options.disallowed_ops, device)
        refusals = self.support.refusals
        self._refused = [
            f"{node.target}: {refusals[node]}{source_line(node)}"
            for node in self._nodes
            if node in refusals and not is_view(node)
        ]

        self._python: dict[Node, int] = {}
        self._compiled: dict[Node, int] = {}
        """These two give the level of each node on that side. A view may be on both."""
        self._choose_sides(reads_numbers=device is None and not refusals and not cuts)
        self._assign_levels(cuts)
        self.regions: list[Region] = []
        self.steps: list[Region | Node] = []
        """The regions, and the nodes that Python runs, in order."""
        self._graph = Graph()
        self._in_python: dict[Node, Node] = {}
        self._from_regions: dict[Node, Node] = {}
        """These two give the node of the new graph that stands for one of the source."""
        self._build_graph(options, live)
        self.module = GraphModule(source, self._graph)

    @property
    def fallbacks(self) -> list[str]:
        return self._refused + [region.failure for region in self.regions if region.failure]

    @property
    def is_random(self) -> bool:
        return any(is_random(operation) for each in self.support.expansions.values() for operation in each)

    @property
    def results(self) -> list[Any]:
        """What the graph returns: nodes and constants."""
        results: Any = self._nodes[-1].args[0]
        return list(results)

    def used_by_python(self, node: Node) -> bool:
        return any(user in self._python or user.op == "output" for user in node.users)

    def _symbols_of(self, node: Node) -> set[Any]:
        if node not in self._used_symbols:
            operations = self.support.expansions.get(node, ())
            self._used_symbols[node] = symbols_of(node, operations) if self._symbols.sources else set()
        return self._used_symbols[node]

    def _holders_of_symbols(self, node: Node) -> list[Node]:
        return [self._symbols.sources[symbol][0] for symbol in self._symbols_of(node)]

    def _is_left_as_a_view(self, node: Node) -> bool:
        if not is_view(node):
            return False
        return node not in self.support.expansions or not (
            node in self._new_values
            or result_views.restores_batch_axes(node)
            or self._is_compiled_slice(node)
        )

    def _is_compiled_slice(self, node: Node) -> bool:
        """Beside a fallback it could not shrink far, and sizes from data could not give its strides."""
        return not (self.support.refusals or self._symbols.from_data()) and result_views.is_small_slice(node)

    def _choose_sides(self, reads_numbers: bool) -> None:
        """Users come first, since a node goes to whichever sides need it. The levels are left at 0. If a
        region `reads_numbers` off the tensors that it computes, it need not end for Python to do that."""
        holders = {holder for holder, _ in self._symbols.sources.values()}
        needed: set[Node] = set()  # holders, by a compiled node
        for node in reversed(self._nodes[:-1]):
            if is_source(node):
                continue
            is_own_reading = reads_numbers and reads_number(node) and not is_source(node.all_input_nodes[0])
            if maker_of(node) in self.support.refusals:
                self._python[node] = 0
            elif is_bookkeeping(maker_of(node)):
                if (
                    self.used_by_python(node)
                    or is_assertion(node)
                    or (node in holders and not is_own_reading)
                ):
                    self._python[node] = 0
            elif self.used_by_python(node) and self._is_left_as_a_view(node):
                self._python[node] = 0
            if (maker_of(node) in self.support.expansions or is_own_reading) and (
                node in needed
                or any(user in self._compiled for user in node.users)
                or (self.used_by_python(node) and not self._is_left_as_a_view(node) and not is_own_reading)
            ):
                self._compiled[node] = 0
                needed.update(self._holders_of_symbols(node))

    def _assign_levels(self, cuts: Collection[Node]) -> None:
        """Each node gets the earliest level that it can have, but Python's operators keep their order."""
        python: dict[Node, int] = {}
        compiled: dict[Node, int] = {}
        latest, earliest = -1, 0
        for node in self._nodes:
            if node in cuts:
                earliest = max(compiled.values(), default=-2) + 2
            if node in self._compiled:
                needed = [n for n in node.all_input_nodes if is_tensor(n) or is_item(node)]
                needed += self._holders_of_symbols(node)
                ready = max((compiled.get(n, python.get(n, 0)) for n in needed), default=0)
                compiled[node] = max(ready + ready % 2, earliest)  # the next even level
            if node in self._python:
                ready = max((python.get(n, compiled.get(n, -1)) for n in node.all_input_nodes), default=-1)
                python[node] = ready | 1  # the next odd level
                if maker_of(node) in self.support.refusals and not is_view(node):
                    latest = python[node] = max(latest, python[node])
        self._python, self._compiled = python, compiled

    def _build_graph(self, options: Options, live: bool) -> None:
        for node in filter(is_source, self._nodes):
            self._in_python[node] = self._graph.node_copy(node)
        for level in sorted({*self._compiled.values(), *self._python.values()}):
            if members := [node for node, own in self._compiled.items() if own == level]:
                self._add_region(members, options, live)
            for node in (node for node, own in self._python.items() if own == level):
                self._in_python[node] = self._graph.node_copy(node, self._for_python)
                self.steps.append(node)
        self._graph.output(torch.fx.map_arg(self._nodes[-1].args[0], self._for_python))

    def _for_python(self, node: Node) -> Node:
        return self._in_python.get(node) or self._from_regions[node]

    def _updates_among(self, inside: Collection[Node]) -> dict[Node, Node]:
        """As `Subgraph.updates`, for a region with these members."""
        counts = collections.Counter(self.results)

        def is_read_only_inside(node: Node) -> bool:
            """An input itself may be returned, since the caller then sees its new value."""
            is_input = is_source(node) and node not in self._new_values
            return all(
                (user.op == "output" and is_input)
                or (is_bookkeeping(user) and not reads_number(user))
                or (
                    user in inside
                    and user not in self._python
                    and (not is_view(user) or is_read_only_inside(user))
                )
                for user in node.users
            )

        return {
            new: old
            for old, new in zip(self._written, self.results, strict=False)
            if counts[new] == 1
            and not any(user in self._python for user in new.users)
            and is_read_only_inside(old)
        }

    def _subgraph_of(self, members: list[Node]) -> Subgraph:
        inside = set(members)
        later = (node for node in self._compiled if node not in inside)
        holders = {holder for node in later for holder in self._holders_of_symbols(node)}

        def is_wanted_outside(node: Node) -> bool:
            by_later_region = node in holders or any(
                user in self._compiled and user not in inside for user in node.users
            )
            # Eager refuses a bad index even if the element that it picks is dropped.
            is_only_checked = is_lookup(node) and not _is_read_in_full(node)
            return (
                by_later_region or is_only_checked or (node not in self._python and self.used_by_python(node))
            )

        def has_free_layout(node: Node) -> bool:
            return node in self._loose and not any(user in self._python for user in node.users)

        operands = (operand for member in members for operand in member.all_input_nodes)
        needed = dict.fromkeys(node for node in operands if node not in inside and is_tensor(node))
        weights = [node for node in needed if node in self._weights and node.meta["val"].numel() > 0]
        outputs = [node for node in members if is_tensor(node) and is_wanted_outside(node)]
        return Subgraph(
            members=members,
            expansions=self.support.expansions,
            tensors=[node for node in needed if node not in weights],
            weights=weights,
            outputs=outputs,
            symbols=self._symbols,
            given=sorted(
                set().union(*map(self._symbols_of, members)) - self._symbols.found_by(inside), key=str
            ),
            output_orders={node: [] for node in outputs if has_free_layout(node)},
            updates=self._updates_among(inside),
        )

    def _add_region(self, members: list[Node], options: Options, live: bool) -> None:
        subgraph = self._subgraph_of(members)
        region = Region(subgraph, options, live, self._loose)
        self.regions.append(region)
        self.steps.append(region)
        values = self._values_of(subgraph.given)
        tensors, weights = (
            [self._from_regions.get(node) or self._in_python[node] for node in group]
            for group in (subgraph.tensors, subgraph.weights)
        )
        call = self._graph.call_function(as_function(region.run), (tensors, values, weights))
        for number, node in enumerate(subgraph.outputs):
            self._from_regions[node] = self._graph.call_function(operator.getitem, (call, number))
            if self._is_compiled_slice(node) and node not in self._new_values:
                spread, symbols = result_views.with_traced_strides(node)
                arguments = (self._from_regions[node], self._values_of(symbols))
                self._in_python[node] = self._graph.call_function(spread, arguments)

    def _values_of(self, symbols: Sequence[Any]) -> list[Node]:
        values = []
        for holder, axis in (self._symbols.sources[symbol] for symbol in symbols):
            value = self._for_python(holder)
            values.append(value if axis is None else self._graph.call_method("size", (value, axis)))
        return values


def _is_read_in_full(node: Node) -> bool:
    """False if fusion may compute only a part of it, because nothing but a part is ever read."""
    waiting, seen = list(node.users), set()
    while waiting:
        if (user := waiting.pop()) in seen or is_bookkeeping(user):
            continue
        seen.add(user)
        if str(user.target).startswith(_PARTS):
            continue
        if not (
            is_view(user)
            or torch.Tag.pointwise in getattr(user.target, "tags", ())
            or str(user.target).startswith(_COPIES)
        ):
            return True
        waiting += user.users
    return False


def as_function(method: Callable[..., Any]) -> Callable[..., Any]:
    """FX calls what has a name of its own, which a bound method has not."""
    function: Any = functools.partial(method)
    function.__name__, function.__module__ = "strop_region", __name__
    return cast(Callable[..., Any], function)


class Compiled(Protocol):
    @property
    def regions(self) -> Sequence[Region]: ...

    @property
    def fallbacks(self) -> Sequence[str]: ...


graph_observers: list[list[Compiled | str]] = []
"""Each of these lists gets every graph that runs, or the reason why it runs in PyTorch as a whole."""


def observe(graph: Compiled | str) -> None:
    for seen in graph_observers:
        seen.append(graph)
