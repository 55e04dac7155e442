"""What the nodes of an ATen graph are."""

import operator
import os
import re
from typing import Any

import torch
from torch.fx import Node

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_FRAME = re.compile(r'File "(.*)", line (\d+)[^\n]*\n(?: +(?!File ")(\S[^\n]*))?')
_LOOKUPS = tuple(f"aten.{name}." for name in ("embedding", "index", "index_select", "gather", "take"))
_BOOKKEEPING = (
    "aten.sym_",
    "aten._assert_",
    "aten._functional_assert_",
    "aten._functional_sym_",
)


def number_in(value: Any) -> Any:
    """As an operator of a graph. A loop gives a number as a tensor if it is compiled, and otherwise as it
    is."""
    return value.item() if isinstance(value, torch.Tensor) else value


def reads_number(node: Node) -> bool:
    return node.target is number_in or str(node.target).startswith(("aten._local_scalar_dense", "aten.item"))


def checks_factorisation(node: Node) -> bool:
    """Whether it raises PyTorch's LinAlgError, given what a factorisation says of its matrices."""
    called = node.args[1] if str(node.target) == "with_effects" else node.target
    return str(called) == "aten._linalg_check_errors.default"


def is_assertion(node: Node) -> bool:
    return "assert" in str(node.target) or checks_factorisation(node)


def is_source(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_item(node: Node) -> bool:
    """Whether the node picks one of an operator's several results."""
    return node.target is operator.getitem


def maker_of(node: Node) -> Node:
    """The operator that computes it: the node itself, unless it only picks a result."""
    maker: Any = node.args[0] if is_item(node) else node
    return maker if maker is node else maker_of(maker)


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_view(node: Node) -> bool:
    op = maker_of(node).target
    return bool(getattr(op, "is_view", False)) or str(op).startswith("aten.unsafe_split")


def is_lookup(node: Node) -> bool:
    """Whether the node picks elements of its first operand, by indices that a tensor holds."""
    return str(node.target).startswith(_LOOKUPS)


def is_bookkeeping(node: Node) -> bool:
    """Whether the node computes no tensor: it works on sizes, fetches one number, or asserts something."""
    if str(node.target).startswith(_BOOKKEEPING) or reads_number(node) or checks_factorisation(node):
        return True
    is_number = isinstance(node.meta.get("val"), _NUMBERS)
    return is_number and not is_item(node) and not any(map(is_tensor, node.all_input_nodes))


def tensor_name(node: Node) -> str:
    return f"{node.args[0]}.{node.args[1]}" if is_item(node) else node.name


def operator_names(node: Node) -> list[str]:
    """The name of the function that the model called, if tracing noted it, and that of its operator."""
    called = node.meta.get("torch_fn", ("", ""))[1].rpartition(".")[2].strip("_")
    own = str(node.target).split(".")[1:2]
    return [called, *own] if called else own


def layer_name(node: Node) -> str:
    """The path of one of PyTorch's own layers, or else "path.function()"."""
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    if not path:
        return node.name
    return str(path) if "torch.nn." in str(kind) else f"{path}.{[*operator_names(node), node.name][0]}()"


def source_line(node: Node) -> str:
    """As in ", at model.py:12: y = x.sort()". It is the innermost line outside PyTorch, if any is known."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    inside = os.path.dirname(torch.__file__) + os.sep
    frames = [frame for frame in frames if not frame[0].startswith(inside)] or frames
    if not frames:
        return ""
    path, number, code = frames[-1]
    return f", at {path}:{number}" + (f": {code}" if code else "")
