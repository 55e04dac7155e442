"""Traced graphs on disk, so that a restart need not trace them again.

Only a graph that is one region, with nothing but views and sizes around it, is kept. It calls only PyTorch's
own functions, so its text, its inputs, and the versions and settings below decide its trace.
"""

import dataclasses
import functools
import hashlib
import json
import operator
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from strop import _core
from strop._options import Options
from strop._tensors import dtype_name
from strop._torch import private
from strop._torch.blueprint import Blueprint
from strop._torch.direct_trace import describe_value
from strop._torch.partition import Partition, as_function
from strop._torch.region import Region
from strop._torch.result_views import spreading
from strop._torch.sizes import Formula, hint_of


class _NotKeptError(Exception):
    """The graph has something that the cache cannot hold."""


@functools.cache
def _own_version() -> list[Any]:
    """Its number alone would miss a build from changed sources."""
    files = [Path(_core.__file__), *sorted(Path(__file__).parent.rglob("*.py"))]
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def sizes_of(source: GraphModule) -> dict[Any, torch.SymInt]:
    """The inputs that are symbols."""
    values = (node.meta.get("example_value") for node in source.graph.find_nodes(op="placeholder"))
    return {x.node.expr: x for x in values if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol}


def key_of(source: GraphModule, weights: Sequence[int], options: Options) -> str:
    sizes = sizes_of(source)
    facts = [
        _own_version(),
        torch.__version__,
        torch.version.git_version,
        private.settings_that_steer_tracing(),
        (options.target, sorted(options.disallowed_ops), options.connected is None),
        source.code,
        [
            (node.name, describe_value(node.meta.get("example_value")))
            for node in source.graph.find_nodes(op="placeholder")
        ],
        [
            node.meta.get("nn_module_stack", {}) and [*node.meta["nn_module_stack"].values()][-1][0]
            for node in source.graph.nodes
        ],
        weights,
        [(symbol, hint_of(size), private.range_of_size(size)) for symbol, size in sizes.items()],
        private.guards_on(sizes.values()),
    ]
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()


def _encode_target(node: Node) -> list[str]:
    target: Any = node.target
    if node.op in ("placeholder", "output", "call_method"):
        return ["name", target]
    if node.op == "get_attr":
        constant = operator.attrgetter(target)(node.graph.owning_module)
        if constant.is_complex() or not constant.is_contiguous():
            raise _NotKeptError
        return ["constant", json.dumps([dtype_name(constant), constant.shape, constant.flatten().tolist()])]
    if isinstance(target, private.OpOverload):
        return ["operator", str(target)]
    if isinstance(target, Formula):
        return ["formula", target.text]
    if target is operator.getitem or getattr(target, "__name__", "") == "strop_region":
        return [target.__name__, ""]
    if (strides := getattr(target, "strides", None)) is not None:
        return ["strides", strides.text]
    raise _NotKeptError


def _encode(value: Any) -> Any:
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, list | tuple):
        return list(map(_encode, value))
    if value is None or isinstance(value, bool | int | str):
        return value
    raise _NotKeptError


@dataclasses.dataclass(frozen=True)
class Entry:
    blueprint: Blueprint
    nodes: Sequence[Any]
    """Of the graph that Python runs."""
    guards: str
    """A formula of `sizes_of` for the conditions that tracing has added."""
    written: Sequence[int]
    dynamic_axes: Sequence[Sequence[int]]
    """By result."""


def store(
    key: str, partition: Partition, guards: str, written: Sequence[int], dynamic_axes: Sequence[Sequence[int]]
) -> None:
    """For a partition that has run."""
    if (
        partition.fallbacks
        or len(partition.regions) != 1
        or (blueprint := partition.regions[0].lasting_blueprint) is None
    ):
        return
    try:
        nodes = [
            [
                node.name,
                node.op,
                _encode_target(node),
                _encode(node.args),
                {name: _encode(x) for name, x in node.kwargs.items()},
            ]
            for node in partition.module.graph.nodes
        ]
    except _NotKeptError:
        return
    entry = Entry(blueprint, nodes, guards, written, dynamic_axes)
    _core.store_graph(key, zlib.compress(json.dumps(dataclasses.asdict(entry)).encode(), 1))


def find(key: str) -> Entry | None:
    if (data := _core.find_graph(key)) is None:
        return None
    fields = json.loads(zlib.decompress(data))
    return Entry(**fields | {"blueprint": Blueprint(**fields["blueprint"])})


class CachedPartition:
    """In a Partition's place."""

    fallbacks: Sequence[str] = ()

    def __init__(self, entry: Entry, options: Options) -> None:
        self.regions = [Region(entry.blueprint, options, live=True)]
        graph, nodes, self._root = Graph(), dict[str, Node](), torch.nn.Module()

        def decode(value: Any) -> Any:
            return (
                nodes[value["node"]]
                if isinstance(value, dict)
                else list(map(decode, value))
                if isinstance(value, list)
                else value
            )

        for name, op, target, args, kwargs in entry.nodes:
            named = {key: decode(x) for key, x in kwargs.items()}
            nodes[name] = graph.create_node(op, self._target(*target), tuple(decode(args)), named, name)
        self.module = GraphModule(self._root, graph)

    def _add_constant(self, dtype: str, shape: list[int], values: list[Any]) -> str:
        name = f"constant_{len(list(self._root.buffers()))}"
        with private.on_real_tensors():
            constant = torch.tensor(values, dtype=getattr(torch, dtype), device="cpu").reshape(shape)
        self._root.register_buffer(name, constant)
        return name

    def _target(self, kind: str, text: str) -> Any:
        makers: dict[str, Any] = {
            "name": lambda: text,
            "constant": lambda: self._add_constant(*json.loads(text)),
            "operator": lambda: operator.attrgetter(text)(torch.ops),
            "formula": lambda: Formula.named(text),
            "getitem": lambda: operator.getitem,
            "strop_region": lambda: as_function(self.regions[0].run),
            "strides": lambda: spreading(Formula.named(text)),
        }
        return makers[kind]()
