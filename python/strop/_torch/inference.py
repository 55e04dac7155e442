"""A graph of Dynamo's that needs no gradients, from the cache or else traced directly."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from strop._options import Options
from strop._torch import direct_trace, gaps, graph_cache, private
from strop._torch.expansion import definitions
from strop._torch.fallback import report_fallbacks
from strop._torch.nodes import is_tensor
from strop._torch.partition import Partition, graph_observers, observe
from strop._torch.sizes import Formula, Symbols
from strop._torch.weights import mark_if_private


def storage_count(inputs: Sequence[Any]) -> int:
    return len({private.address_of_storage(x) for x in inputs if isinstance(x, torch.Tensor)})


def _dynamic_axes(result: Any) -> list[int]:
    shape = result.meta["val"].shape if isinstance(result, Node) and is_tensor(result) else ()
    return [
        axis
        for axis, size in enumerate(shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    ]


def _has_fixed_shape(node: Node) -> bool:
    value = node.meta.get("example_value")
    return isinstance(value, torch.Tensor) and all(isinstance(size, int) for size in value.shape)


class Inference:
    """`run` takes and returns what the module does. A NeedsAutogradError says that this is not the way."""

    def __init__(self, source: GraphModule, inputs: Sequence[Any], options: Options) -> None:
        placeholders = source.graph.find_nodes(op="placeholder")
        weights = [
            i
            for i, node in enumerate(placeholders)
            if private.is_static_input(node) and _has_fixed_shape(node)
        ]
        self._graph: Partition | graph_cache.CachedPartition
        self._store: Callable[[], None] | None = None
        """Keeps it in the cache, once it has run."""
        direct_trace.require_traceable(source)
        is_redefined = any(op.namespace in direct_trace.NAMESPACES for op in definitions)
        may_cache = not is_redefined and not options.verifies
        key = graph_cache.key_of(source, weights, options)
        entry = graph_cache.find(key) if may_cache else None
        sizes = graph_cache.sizes_of(source)
        if (
            entry
            and all(mark_if_private([inputs[i] for i in weights if i not in entry.written]))
            and all(Formula.named(entry.guards)(*sizes.values()))  # which adds them to Dynamo's
        ):
            self.written, self._dynamic_axes = entry.written, entry.dynamic_axes
            self._require_own_memory(inputs)
            self._graph = graph_cache.CachedPartition(entry, options)
        else:
            known = len(private.guards_on(sizes.values()))
            module, self.written = direct_trace.trace(source)
            self._require_own_memory(inputs)
            nodes = module.graph.find_nodes(op="placeholder")
            fixed = [nodes[i] for i in weights if i not in self.written]
            written = [nodes[i] for i in self.written]
            gaps.read_in_place(module.graph, {*fixed, *written})
            self._graph = partition = Partition(
                module, Symbols(module.graph), fixed, options, live=True, written=written
            )
            report_fallbacks(partition.fallbacks, options)
            self._dynamic_axes = list(map(_dynamic_axes, partition.results[len(written) :]))
            added = private.guards_on(sizes.values())[known:]
            if may_cache and all(guard.free_symbols <= sizes.keys() for guard in added):
                guards = Formula.of(added, list(sizes)).text
                self._store = lambda: graph_cache.store(
                    key, partition, guards, self.written, self._dynamic_axes
                )
        self._forward = self._graph.module.forward
        self._marked = [(i, set(axes)) for i, axes in enumerate(self._dynamic_axes) if axes]

    def _require_own_memory(self, inputs: Sequence[Any]) -> None:
        if self.written and storage_count(inputs) < sum(isinstance(x, torch.Tensor) for x in inputs):
            raise direct_trace.NeedsAutogradError

    def run(self, *inputs: Any) -> Any:
        if graph_observers:
            observe(self._graph)
        results = self._forward(*inputs)
        if self._store is not None:
            store, self._store = self._store, None
            store()
        if self.written:
            targets = [inputs[i] for i in self.written]
            for target, value in zip(targets, results, strict=False):
                if value is not target:
                    target.copy_(value)
            torch.autograd.graph.increment_version(targets)
            results = results[len(targets) :]
        for position, axes in self._marked:  # so that Dynamo compiles the graph that gets them for any size
            private.mark_dynamic_axes(results[position], axes)
        return results
