"""Writes nodes of a functional ATen graph as the JSON that `src/import/aten` reads.

    {"sizes":   [{"name", "min", "max", "hint"}],
     "checks":  [{"margin": size, "message"}],
     "nodes":   [{"op": "input" | "weight" | "aten.relu.default", "name", "label",
                  "arguments": {name in the schema: argument},
                  "results": [{"name", "dtype", "shape": [size], "order", "used"}]}],
     "outputs": [{"name", "tensor", "order"}]}

An argument is null, a boolean, a string, a list, {"tensor": name}, {"int": size} or {"float": its 64 bits}.
Sizes are as in `sizes.py`.
"""

import json
import operator
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._errors import UnsupportedError
from strop._tensors import dtype_name
from strop._torch.sizes import SizeEncoder, Symbols, expression_of, hint_of


def is_item(node: Node) -> bool:
    """Whether the node picks one of an operator's several results."""
    return node.target is operator.getitem


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_size_arithmetic(node: Node) -> bool:
    """Whether the node works on sizes, or asserts something of them, and reads no tensor's elements."""
    name = str(node.target)
    if name.startswith(("aten.sym_", "aten._assert_scalar")):
        return True
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return is_number and not any(map(is_tensor, node.all_input_nodes))


def _tensor_name(node: Node) -> str:
    return f"{node.args[0]}.{node.args[1]}" if is_item(node) else node.name


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first. Those of size 1, whose strides mean nothing, keep their place."""
    order = list(range(tensor.ndim))
    long = [axis for axis in order if hint_of(tensor.shape[axis]) != 1]
    strides = [hint_of(stride) for stride in tensor.stride()]
    if all(strides[axis] for axis in long):
        for place, axis in zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True):
            order[place] = axis
    return order


class Description:
    """Each method raises UnsupportedError, and adds no node, for what the format cannot say."""

    def __init__(self, symbols: Symbols) -> None:
        self.sizes = SizeEncoder(symbols)
        self._symbols = symbols
        self._nodes: list[dict[str, Any]] = []
        self._checks: list[dict[str, Any]] = []
        self._outputs: list[dict[str, Any]] = []

    def add_source(self, node: Node, kind: str) -> None:
        result = self._result(_tensor_name(node), node.meta["val"])
        self._nodes.append({"op": kind, "label": node.name, "results": [result]})

    def add_shape(self, label: str, sizes: Sequence[Any]) -> None:
        """An input that only gives values to sizes, which are sympy expressions."""
        result = {
            "name": f"shape of {label}",
            "dtype": "bool",
            "shape": [self.sizes.encode(s) for s in sizes],
        }
        self._nodes.append({"op": "input", "label": label, "results": [result]})

    def add_check(self, condition: Any) -> None:
        message = f"it was traced for sizes where {self._symbols.spell(condition)}"
        self._checks.append({"margin": self.sizes.margin(condition), "message": message})

    def add_operator(self, node: Node) -> None:
        value = node.meta.get("val")
        if not isinstance(node.target, torch._ops.OpOverload) or not isinstance(
            value, torch.Tensor | tuple | list
        ):
            raise UnsupportedError("not implemented")
        if isinstance(value, torch.Tensor):
            results = [self._result(node.name, value)]
        else:
            used = {user.args[1] for user in node.users if is_item(user) and user.users}
            results = [self._result(f"{node.name}.{i}", item, i in used) for i, item in enumerate(value)]
        arguments = {}
        for position, parameter in enumerate(node.target._schema.arguments):
            given = (
                node.args[position]
                if position < len(node.args)
                else node.kwargs.get(parameter.name, parameter.default_value)
            )
            arguments[parameter.name] = self._argument(given)
        self._nodes.append(
            {"op": str(node.target), "name": node.name, "arguments": arguments, "results": results}
        )

    def add_output(self, node: Node) -> None:
        self._outputs.append(
            {"name": node.name, "tensor": _tensor_name(node), "order": memory_order(node.meta["val"])}
        )

    def to_json(self) -> str:
        sizes = list(self.sizes.used.values())
        return json.dumps(
            {"sizes": sizes, "checks": self._checks, "nodes": self._nodes, "outputs": self._outputs}
        )

    def _result(self, name: str, tensor: Any, used: bool = True) -> dict[str, Any]:
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError("a result that is not a tensor is not implemented")
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise UnsupportedError(f"{tensor.layout} tensors on {tensor.device} are not implemented")
        shape = [self.sizes.encode(expression_of(size)) for size in tensor.shape]
        return {
            "name": name,
            "dtype": dtype_name(tensor),
            "shape": shape,
            "order": memory_order(tensor),
            "used": used,
        }

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Node):
            if is_tensor(given):
                self._result(given.name, given.meta["val"])
                return {"tensor": _tensor_name(given)}
            given = given.meta.get("val", given)
        if given is None or isinstance(given, bool | str):
            return given
        if isinstance(given, list | tuple):
            return [self._argument(item) for item in given]
        if isinstance(given, torch.SymInt) or (isinstance(given, int) and -(2**63) <= given < 2**63):
            return {"int": self.sizes.encode(expression_of(given))}
        if isinstance(given, float):
            return {"float": struct.unpack("q", struct.pack("d", given))[0]}
        if isinstance(given, torch.dtype | torch.device | torch.layout | torch.memory_format):
            return None  # the result's own type says it
        raise UnsupportedError(f"an argument of type {type(given).__name__} is not implemented")
