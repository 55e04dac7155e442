"""The inputs and outputs of a PyTorch model, as an artifact describes them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop import _core
from strop._errors import UnsupportedError
from strop._nesting import Tree
from strop._tensors import dtype_name
from strop._torch.nodes import is_tensor
from strop._torch.sizes import Symbols, expression_of, hint_of

_CONSTANTS = (type(None), bool, int, float, str)


def cannot_save(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model cannot be saved, because an artifact runs without PyTorch and {reason}"
    )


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


def tensors_among(values: Sequence[Any]) -> list[Node]:
    return [value for value in values if isinstance(value, Node) and is_tensor(value)]


def interface_of(
    names: Sequence[str],
    inputs: Sequence[Node],
    results: Sequence[Any],
    nesting: tuple[Any, Any],
    symbols: Symbols,
) -> _core.Interface:
    """`nesting` has PyTorch's records of that of the arguments, and of the result."""

    def terminal(name: str, node: Node) -> _core.Terminal:
        tensor = node.meta["val"]
        sizes = [expression_of(size) for size in tensor.shape]
        shape = [int(size) if size.is_Integer else -1 for size in sizes]
        size_names = ["" if size.is_Integer else symbols.spell(size) for size in sizes]
        typical = [hint_of(size) for size in tensor.shape] if node in inputs else []
        return _core.Terminal(name, dtype_name(tensor), shape, size_names, typical)

    leaves = _leaves(inputs)
    trees = {name: _tree_of(part, leaves) for name, part in zip(names, nesting[0].children(), strict=True)}
    outputs = _tree_of(nesting[1], _leaves(results))
    input_names = [leaf for name, tree in trees.items() for leaf in _names_in(tree, name)]
    return _core.Interface(
        list(map(terminal, input_names, tensors_among(inputs))),
        list(map(terminal, _names_in(outputs, ""), tensors_among(results))),
        json.dumps({"inputs": trees, "outputs": outputs}),
    )
