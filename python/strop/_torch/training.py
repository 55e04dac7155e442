"""The forward and backward graphs of a call that needs gradients.

Parameters change at each step, so to both graphs they are inputs like any other, and are packed on each call.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule, Node

from strop._options import Options
from strop._torch import private
from strop._torch.describe import dense_in, is_dense, memory_order
from strop._torch.fallback import report_failure, report_fallbacks
from strop._torch.nodes import is_tensor, is_view
from strop._torch.observers import observe
from strop._torch.partition import Partition
from strop._torch.sizes import Symbols


def may_be_replayed() -> bool:
    """Whether checkpointing may make this call twice."""
    return private.is_in_backward() or private.has_hooks_on_saved_tensors()


class TrainingGraphs:
    """What AOTAutograd calls, in this order. A tensor that is only saved keeps its kernel's layout."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._returned = 0
        self.is_random = False

    def cut(self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> Any:
        self._returned = num_fwd_outputs
        return private.min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
        )

    def forward(self, module: GraphModule, _: Sequence[Any]) -> Any:
        results: Any = module.graph.output_node().args[0]
        saved = {node for node in results[self._returned :] if isinstance(node, Node) and is_tensor(node)}
        loose = {
            n for n in saved - set(results[: self._returned]) if not is_view(n) and is_dense(n.meta["val"])
        }
        partition = Partition(module, Symbols(module.graph), (), self._options, live=False, loose=loose)
        report_fallbacks(partition.fallbacks, self._options)
        self.is_random = partition.is_random
        return self._boxed(partition, partition.module.forward, {})

    def backward(self, module: GraphModule, _: Sequence[Any]) -> Any:
        inputs = module.graph.find_nodes(op="placeholder")
        loose = [node for node in inputs if is_tensor(node) and is_dense(node.meta["val"])]
        try:
            # Dynamo's guards are settled by now, so no size may be fixed any more.
            partition = Partition(
                module, Symbols(module.graph, may_fix=False), (), self._options, live=False, loose=loose
            )
        except Exception as error:  # noqa: BLE001 - it is raised again, or shown in a warning
            reason = report_failure("a whole backward graph", error, self._options)
            return self._boxed(reason, module.forward, self._orders(inputs, loose))
        report_fallbacks(partition.fallbacks, self._options)
        return self._boxed(
            partition,
            partition.module.forward,
            self._orders(inputs, list(filter(partition.used_by_python, loose))),
        )

    @staticmethod
    def _orders(inputs: Sequence[Node], wanted: Sequence[Node]) -> dict[int, list[int]]:
        """PyTorch's views were traced for these."""
        return {inputs.index(node): memory_order(node.meta["val"]) for node in wanted}

    @staticmethod
    def _boxed(graph: Partition | str, function: Callable[..., Any], orders: dict[int, list[int]]) -> Any:
        def run(*inputs: Any) -> Any:
            observe(graph)
            return function(*(dense_in(orders[i], x) if i in orders else x for i, x in enumerate(inputs)))

        return private.make_boxed_func(run)
