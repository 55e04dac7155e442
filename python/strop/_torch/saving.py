"""A compiled PyTorch model as a flow, in which no Python is left.

Small programs take over what Python does around the regions: making views, and changing the order of axes in
memory, since an artifact's tensors are row-major. The flow is a description as in `describe.py`, with the
model's inputs and its checks, and also:

    "registers": how many there are; the inputs are the first,
    "runs": [{"program", "tensors": [register], "numbers": [size], "is_random", "sizes": [size],
              "results": [register]}],
    "results": [register]
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop import _core
from strop._errors import UnsupportedError
from strop._nesting import Tree
from strop._options import Options
from strop._tensors import dtype_name
from strop._torch.describe import Description, memory_order
from strop._torch.nodes import is_bookkeeping, is_tensor, maker_of, source_line
from strop._torch.partition import Partition
from strop._torch.sizes import Symbols, expression_of, hint_of
from strop._torch.subgraph import Subgraph
from strop._torch.tensor_program import TensorProgram

_CONSTANTS = (type(None), bool, int, float, str)


def cannot_save(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model cannot be saved, because an artifact runs without PyTorch and {reason}"
    )


def _row_major(node: Node) -> list[int]:
    return list(range(node.meta["val"].ndim))


def _is_row_major(node: Node) -> bool:
    return memory_order(node.meta["val"]) == _row_major(node)


def _tree_of(structure: Any, leaves: Iterator[Tree]) -> Tree:
    """A class that has names for its parts becomes a dict, and any other a tuple."""
    if structure.is_leaf():
        return next(leaves)
    parts = [_tree_of(child, leaves) for child in structure.children()]
    keys = structure.context
    if isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):
        keys = keys[0]  # a dataclass lists the fields that it has, and then those that are None
    has_keys = isinstance(keys, list) and len(keys) == len(parts)
    if has_keys and all(isinstance(key, _CONSTANTS) for key in keys):
        return {"dict": list(zip(keys, parts, strict=True))}
    return {"list" if structure.type is list else "tuple": parts}


def _leaves(values: Sequence[Any]) -> Iterator[Tree]:
    count = 0
    for value in values:
        example = value.meta.get("val") if isinstance(value, Node) else value
        if isinstance(example, torch.Tensor):
            yield {"tensor": count}
            count += 1
        elif isinstance(example, _CONSTANTS):
            yield {"value": example}
        else:
            raise cannot_save(f"'{value}' is a {type(example).__name__}, not a tensor or a constant")


def _names_in(tree: Tree, path: str) -> list[str]:
    """A name for each tensor, such as "pair.0" or "output.1". `path` is the tree's own, or empty."""
    [(kind, content)] = tree.items()
    if kind in ("tensor", "value"):
        return [path or "output"] if kind == "tensor" else []
    parts = content if kind == "dict" else enumerate(content)
    start = f"{path}." if path else "" if kind == "dict" else "output."
    return [name for key, part in parts for name in _names_in(part, f"{start}{key}")]


class Wiring:
    """The `programs` of an artifact, and the registers through which they pass tensors."""

    def __init__(
        self,
        partition: Partition,
        symbols: Symbols,
        inputs: Sequence[Node],
        state: Mapping[Node, Any],
        options: Options,
    ) -> None:
        self._partition, self._symbols, self._inputs, self._state = partition, symbols, inputs, state
        self._tensors = list(filter(is_tensor, inputs))
        self._outputs = [
            result for result in partition.results if isinstance(result, Node) and is_tensor(result)
        ]
        self._regions = [region.program for region in partition.regions if region.program is not None]
        threads = self._regions[0].core.threads if self._regions else options.threads
        self._options = dataclasses.replace(options, precision=None, threads=threads)
        self._description = Description(symbols)
        self._registers = {node: number for number, node in enumerate(self._tensors)}
        self._register_count = len(self._tensors)
        self._runs: list[dict[str, Any]] = []
        self._checks = [*symbols.guards(), *self._assertions()]
        self.programs: list[_core.Compiled] = []
        self._add_all()

    def _add_all(self) -> None:
        """A program that makes what the regions read, then the regions, then one that makes the outputs."""
        given = dict(self._registers)
        read = dict.fromkeys(node for program in self._regions for node in program.subgraph.tensors)
        computed = {node for program in self._regions for node in program.subgraph.outputs}
        if first := [n for n in read if n not in computed and not (n in given and _is_row_major(n))]:
            self._add_views(first, row_major=False)
        for program in self._regions:
            self._add(program)
        self._registers |= given  # the last program reads the inputs as they came
        if rest := [node for node in self._outputs if node not in computed or not _is_row_major(node)]:
            self._add_views(list(dict.fromkeys(rest)), row_major=True)
        if not self.programs:
            raise cannot_save("it computes no tensor")

    def _refuse_any(self, expressions: Sequence[Any]) -> None:
        """These are expressions that only Python can work out."""
        if expressions:
            sizes = ", ".join(sorted(map(self._symbols.spell, expressions[0].free_symbols)))
            raise cannot_save(
                f"it computes {self._symbols.spell(expressions[0])} in Python: leave {sizes} fixed, by "
                'naming only other axes as in dynamic={"x": [0]}'
            )

    def _assertions(self) -> Iterator[Any]:
        """What Python asserts of the sizes. Anything else that it does, but views, would be missing."""
        for node in self._partition.in_python:
            if not is_bookkeeping(maker_of(node)):
                continue
            if any(map(is_tensor, node.all_input_nodes)) and not str(node.target).startswith("aten.sym_"):
                raise cannot_save(f"it reads a tensor's value in Python: {node.target}{source_line(node)}")
            condition = node.args[0] if "assert" in str(node.target) else None
            value = condition.meta.get("val") if isinstance(condition, Node) else None
            if isinstance(value, torch.SymBool) and value.node.expr.free_symbols:
                yield value.node.expr

    def _add_views(self, wanted: list[Node], row_major: bool) -> None:
        """Adds a program that gives these from the registers and the weights, by views alone."""
        support, needed, waiting = self._partition.support, set(), list(wanted)
        while waiting:
            needed.add(node := waiting.pop())
            if node not in self._registers and node not in self._state:
                if maker_of(node) not in support.expansions:
                    raise cannot_save(f"it leaves {node.target} to PyTorch{source_line(node)}")
                waiting += [n for n in node.all_input_nodes if n not in needed and not is_bookkeeping(n)]
        nodes = [node for node in wanted[0].graph.nodes if node in needed]
        tensors, weights = (
            [node for node in nodes if node in known] for known in (self._registers, self._state)
        )
        subgraph = Subgraph(
            members=[node for node in nodes if node not in tensors and node not in weights],
            expansions=support.expansions,
            tensors=tensors,
            weights=weights,
            outputs=wanted,
            symbols=self._symbols,
            given=list(self._symbols.sources),
            input_orders={node: _row_major(node) for node in self._tensors},
            output_orders={node: _row_major(node) for node in wanted if row_major},
        )
        self._add(TensorProgram(subgraph, self._options, [self._state[node] for node in weights]))

    def _add(self, program: TensorProgram) -> None:
        self._refuse_any([number for number, dtype in program.numbers.items() if dtype != torch.int64])
        tensors = [self._registers[node] for node in program.subgraph.tensors]
        results = list(range(self._register_count, self._register_count + len(program.subgraph.outputs)))
        self._register_count += len(results)
        self._registers |= zip(program.subgraph.outputs, results, strict=True)
        encode = self._description.sizes.encode
        self._runs.append(
            {
                "program": len(self.programs),
                "tensors": tensors,
                "results": results,
                "is_random": program.is_random,
                "numbers": list(map(encode, program.numbers)),
                "sizes": [encode(size, is_size=True) for size in program.sizes],
            }
        )
        self.programs.append(program.core)

    def _terminal(self, name: str, node: Node) -> _core.Terminal:
        tensor = node.meta["val"]
        sizes = [expression_of(size) for size in tensor.shape]
        shape = [int(size) if size.is_Integer else -1 for size in sizes]
        names = ["" if size.is_Integer else self._symbols.spell(size) for size in sizes]
        typical = [hint_of(size) for size in tensor.shape] if node in self._tensors else []
        return _core.Terminal(name, dtype_name(tensor), shape, names, typical)

    def interface(self, names: Sequence[str], arguments: Any, result: Any) -> _core.Interface:
        """`arguments` and `result` are PyTorch's records of the nesting."""
        leaves = _leaves(self._inputs)
        inputs = {
            name: _tree_of(part, leaves) for name, part in zip(names, arguments.children(), strict=True)
        }
        outputs = _tree_of(result, _leaves(self._partition.results))
        input_names = [leaf for name, tree in inputs.items() for leaf in _names_in(tree, name)]
        return _core.Interface(
            list(map(self._terminal, input_names, self._tensors)),
            list(map(self._terminal, _names_in(outputs, ""), self._outputs)),
            json.dumps({"inputs": inputs, "outputs": outputs}),
        )

    def to_json(self) -> str:
        description = self._description
        for node in self._tensors:
            description.add_source(node, "input", order=_row_major(node))
        for condition in self._checks:
            description.add_check(condition)
        given = {expression_of(size) for node in self._tensors for size in node.meta["val"].shape}
        self._refuse_any([size for size in description.sizes.used if size not in given])
        results = [self._registers[node] for node in self._outputs]
        return description.to_json(registers=self._register_count, runs=self._runs, results=results)
