"""The forward and backward graphs of a call that needs gradients.

Parameters change at each step, so to both graphs they are inputs like any other, and are packed on each call.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils.checkpoint import CheckpointPolicy

from strop._options import Options
from strop._torch import private
from strop._torch.batching import for_each_in_batch
from strop._torch.control_flow import normalise
from strop._torch.cuts import cuts_that_free_memory
from strop._torch.describe import dense_in, is_dense, memory_order
from strop._torch.expansion import arguments_by_name
from strop._torch.fallback import report_failure, report_fallbacks
from strop._torch.nodes import is_item, is_tensor, is_view, maker_of
from strop._torch.partition import Partition, observe
from strop._torch.sizes import Symbols


def _batch_norm(x: torch.Tensor, *args: Any) -> Any:
    """Eager's result is contiguous or channels-last, in whatever order the axes of `x` lie."""
    y, *statistics = private.decomposition_table[private.BATCH_NORM](x, *args)
    return y.contiguous(memory_format=private.suggest_memory_format(x)), *statistics


RECOMPUTABLE = {
    private.BATCH_NORM: _batch_norm,
    torch.ops.aten.native_batch_norm_backward.default: private.decomposition_table[
        torch.ops.aten.native_batch_norm_backward.default
    ],
}
"""Decomposed before the cut, which then need not save a norm's result beside its input and its activation."""


def may_be_replayed() -> bool:
    """Whether checkpointing may make this call twice."""
    return private.is_in_backward() or private.has_hooks_on_saved_tensors()


def _may_be_loose(values: Collection[Any]) -> set[Node]:
    """Those nodes whose axes may lie in memory in any order."""
    tensors = (node for node in values if isinstance(node, Node) and is_tensor(node))
    return {node for node in tensors if not is_view(node) and is_dense(node.meta["val"])}


def _save_copies_of_written_inputs(graph: Graph, returned: int) -> None:
    """The cut may choose to compute an input's new value again, from the old one that the call overwrites."""
    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    written = [inputs[i].meta["val"] for i in private.Traced().written]

    def kept(node: Node) -> Node:
        value: Any = node.meta.get("val")
        if not is_tensor(node) or not any(private.share_memory(value, x) for x in written):
            return node
        with graph.inserting_before(output):
            copy = graph.call_function(torch.ops.aten.clone.default, (node,))
        copy.meta["val"] = value.clone()
        return copy

    results: Any = output.args[0]
    output.args = ((*results[:returned], *map_arg(tuple(results[returned:]), kept)),)


def _may_draw(node: Node) -> bool:
    """Whether computing it again may give other numbers. A custom operator need not say so."""
    maker = maker_of(node)
    op: Any = maker.target
    if not isinstance(op, private.OpOverload):
        return False
    if op.namespace not in ("aten", "prims", "strop"):
        return True
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    return bool(arguments_by_name(op, maker.args, maker.kwargs).get("dropout_p") != 0)


def _keep_random_results(graph: Graph) -> None:
    """Neither a checkpoint nor a memory budget may have them drawn again."""
    for node in filter(_may_draw, graph.nodes):
        node.meta["strop_is_kept"] = True
        if "recompute" in node.meta:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _kept_results(forward: Sequence[Node]) -> list[Node]:
    """Dropout's mask is among them, although only the backward pass picks it from its operator's results."""
    kept = (node for node in forward if "strop_is_kept" in node.meta)
    return [result for node in kept for result in (node, *filter(is_item, node.users)) if is_tensor(result)]


private.always_save(_kept_results)


class TrainingGraphs:
    """What AOTAutograd calls, in this order. A tensor that is only saved keeps its kernel's layout."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._returned = 0
        """How many outputs of the forward graph go to the caller. The others are saved."""
        self.is_random = False

    def cut(self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> Any:
        self._returned = num_fwd_outputs
        _keep_random_results(joint.graph)
        return private.min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
        )

    def forward(self, module: GraphModule, _: Sequence[Any]) -> Any:
        normalise(module)
        private.donate_no_saved_tensors()
        _save_copies_of_written_inputs(module.graph, self._returned)
        results: Any = module.graph.output_node().args[0]
        loose = _may_be_loose(set(results[self._returned :]) - set(results[: self._returned]))
        partition = Partition(module, Symbols(module.graph), (), self._options, live=False, loose=loose)
        report_fallbacks(partition.fallbacks, self._options)
        self.is_random = partition.is_random
        return self._boxed(partition, partition.module, {}, is_backward=False)

    def backward(self, module: GraphModule, _: Sequence[Any]) -> Any:
        normalise(module)
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        loose = _may_be_loose(set(graph.nodes) - set(graph.output_node().all_input_nodes) | set(inputs))
        try:
            # Dynamo's guards are settled by now, so no size may be fixed any more.
            symbols, cuts = Symbols(graph, may_fix=False), cuts_that_free_memory(graph)
            partition = Partition(module, symbols, (), self._options, live=False, loose=loose, cuts=cuts)
        except Exception as error:  # noqa: BLE001 - it is raised again, or shown in a warning
            reason = report_failure("a whole backward graph", error, self._options)
            return self._boxed(reason, module, self._orders(inputs, loose))
        report_fallbacks(partition.fallbacks, self._options)
        in_python = set(filter(partition.used_by_python, loose))
        return self._boxed(partition, partition.module, self._orders(inputs, in_python))

    @staticmethod
    def _orders(inputs: Sequence[Node], wanted: Collection[Node]) -> dict[int, list[int]]:
        """The traced order of the axes of each wanted input, on which PyTorch's views rely."""
        return {i: memory_order(node.meta["val"]) for i, node in enumerate(inputs) if node in wanted}

    @staticmethod
    def _boxed(
        graph: Partition | str, module: GraphModule, orders: dict[int, list[int]], is_backward: bool = True
    ) -> Any:
        function = private.emptying_its_list(module)

        def run(inputs: list[Any]) -> Any:
            observe(graph)
            for i, order in orders.items():
                inputs[i] = dense_in(order, inputs[i])
            return function(inputs)

        return private.marked_as_boxed(functools.partial(for_each_in_batch, run) if is_backward else run)
