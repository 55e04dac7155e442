"""Writes operations as the JSON that `src/import/aten` reads.

    {"sizes":   [{"name", "min", "max", "hint"}],
     "checks":  [{"margin": size, "message"}],
     "nodes":   [{"op": "input" | "weight" | "constant" | "aten.relu.default", "name", "label",
                  "arguments": {name in the schema: argument}, "values": [a constant's, each as 64 bits],
                  "all": the one integer that a weight holds throughout,
                  "results": [null | {"name", "dtype", "shape": [size], "order", "used"}]}],
     "outputs": [{"name", "tensor", "order"}]}

An argument is null, a boolean, a string, a list, {"tensor": name}, {"int": size}, {"float": its 64 bits}, or
{"number": name} for a Python number that arrives as an input. Sizes are as in `sizes.py`.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._errors import UnsupportedError
from strop._tensors import dtype_name
from strop._torch import private
from strop._torch.expansion import Named, Operation, tensors_in, used_results
from strop._torch.nodes import tensor_name
from strop._torch.private import guard_or_false, is_non_overlapping_and_dense_or_false, suggest_memory_format
from strop._torch.sizes import SizeEncoder, Symbols, expression_of, hint_of

_NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first. Those of size 1, whose strides mean nothing, keep their place."""
    order = list(range(tensor.ndim))
    long = [axis for axis in order if hint_of(tensor.shape[axis]) != 1]
    strides = [hint_of(stride) for stride in tensor.stride()]
    if all(strides[axis] for axis in long):
        for place, axis in zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True):
            order[place] = axis
    return order


def dense_in(order: list[int], tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its axes lie in memory in this order and without gaps, or else such a copy."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def is_dense(tensor: torch.Tensor) -> bool:
    return bool(is_non_overlapping_and_dense_or_false(tensor))


def is_random(operation: Operation) -> bool:
    if operation.op is None or torch.Tag.nondeterministic_seeded not in operation.op.tags:
        return False
    return operation.arguments.get("dropout_p") != 0 and operation.arguments.get("train") is not False


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else number)


def _layout_arguments(operation: Operation) -> dict[str, Any]:
    """For the few operators whose results depend on how their operand lies in memory."""
    name = str(operation.op)
    if name.startswith("aten.upsample_nearest"):
        is_plain = suggest_memory_format(operation.arguments["self"].value) == torch.contiguous_format
        return {"channels_last": not is_plain}
    if not name.startswith("aten.as_strided"):
        return {}
    tensor, offset = operation.arguments["self"].value, operation.arguments["storage_offset"]
    if not is_dense(tensor):
        raise UnsupportedError("a tensor with gaps or overlaps in memory is not implemented")
    offset = 0 if offset is None else offset - tensor.storage_offset()
    steps = zip(operation.arguments["size"], operation.arguments["stride"], strict=True)
    last = offset + sum((size - 1) * stride for size, stride in steps)
    if not (guard_or_false(offset >= 0) and guard_or_false(last < tensor.numel())):
        raise UnsupportedError("reaching beyond its tensor is not implemented")
    return {"order": memory_order(tensor), "storage_offset": offset}


class Description:
    """Each method raises UnsupportedError, and adds no node, for what the format cannot say.

    The program's inputs are the sources, then `numbers`, then a seed if there are `streams`, then the shapes.
    """

    def __init__(self, symbols: Symbols) -> None:
        self.sizes = SizeEncoder(symbols)
        self.numbers: dict[Any, torch.dtype] = {}
        """The expressions that Python works out on each call and passes as tensors."""
        self.streams = 0
        """How many operations draw random numbers."""
        self._symbols = symbols
        self._sources: list[dict[str, Any]] = []
        self._shapes: list[dict[str, Any]] = []
        self._nodes: list[dict[str, Any]] = []
        self._checks: list[dict[str, Any]] = []
        self._outputs: list[dict[str, Any]] = []

    def add_source(
        self, node: Node, kind: str, uniform: int | None = None, order: list[int] | None = None
    ) -> None:
        """`kind` is "input" or "weight". `uniform` is the one value that all its elements have."""
        result = self._result(Named(tensor_name(node), node.meta["val"]), True)
        if order is not None:
            result["order"] = order
        known = {} if uniform is None else {"all": uniform}
        self._sources.append({"op": kind, "label": node.name, "results": [result], **known})

    def add_shape(self, label: str, sizes: Sequence[Any]) -> None:
        """An input that only gives values to sizes, which are sympy expressions."""
        self._add_shape(label, [self.sizes.encode(size, is_size=True) for size in sizes])

    def add_size(self, size: Any) -> None:
        """An input whose one size is this one of `sizes.used`."""
        self._add_shape(self.sizes.used[size]["name"], [["size", list(self.sizes.used).index(size)]])

    def add_check(self, condition: Any) -> None:
        message = (
            f"it was traced for sizes where {self._symbols.spell(condition)}: compile it again with examples "
            "like these, or use torch.compile, which does so itself"
        )
        self._checks.append({"margin": self.sizes.margin(condition), "message": message})

    def add_operator(self, node: Node, operations: Sequence[Operation]) -> None:
        used = used_results(node)
        used.update(
            named.name for operation in operations for named in tensors_in(operation.arguments.values())
        )
        self._nodes += [{"name": node.name, **self._operation(operation, used)} for operation in operations]

    def add_output(self, node: Node, order: list[int] | None = None) -> None:
        """An empty `order` leaves it to the compiler."""
        order = memory_order(node.meta["val"]) if order is None else order
        self._outputs.append({"name": node.name, "tensor": tensor_name(node), "order": order})

    def to_json(self, **more: Any) -> str:
        late = [(str(number), str(dtype).removeprefix("torch.")) for number, dtype in self.numbers.items()]
        if self.streams > 0:
            late.append(("seed", "int64"))
        nodes = [*self._sources, *(self._input(name, f"the {name}", dtype, []) for name, dtype in late)]
        sizes = list(self.sizes.used.values())
        return json.dumps(
            {
                "sizes": sizes,
                "checks": self._checks,
                "nodes": nodes + self._shapes + self._nodes,
                "outputs": self._outputs,
                **more,
            }
        )

    def _add_shape(self, label: str, shape: list[Any]) -> None:
        self._shapes.append(self._input(label, f"shape {len(self._shapes)}", "bool", shape))

    @staticmethod
    def _input(label: str, name: str, dtype: str, shape: list[Any]) -> dict[str, Any]:
        return {"op": "input", "label": label, "results": [{"name": name, "dtype": dtype, "shape": shape}]}

    def _operation(self, operation: Operation, used: set[str]) -> dict[str, Any]:
        results = [named and self._result(named, named.name in used) for named in operation.results]
        if operation.op is None:
            constant: Any = operation.results[0]
            if constant.value.is_complex():
                raise UnsupportedError("complex numbers are not implemented")
            with private.outside_dispatch_modes():
                values = constant.value.flatten().tolist()
            return {"op": "constant", "values": list(map(_bits, values)), "results": results}
        operands = {
            p.name
            for p in private.schema_of(operation.op).arguments
            if "Scalar" in str(p.real_type) or "Tensor" in str(p.type) or "number" in str(p.type)
        }
        given = operation.arguments | _layout_arguments(operation)
        arguments = {name: self._argument(value, name in operands) for name, value in given.items()}
        if is_random(operation):
            arguments |= {"seed": {"tensor": "the seed"}, "stream": {"int": self.streams}}
            self.streams += 1
        return {"op": str(operation.op), "arguments": arguments, "results": results}

    def _result(self, named: Named, used: bool) -> dict[str, Any]:
        tensor = named.value
        if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError(f"{tensor.layout} tensors on {tensor.device} are not implemented")
        return {
            "name": named.name,
            "dtype": dtype_name(tensor),
            "shape": [self.sizes.encode(expression_of(size), is_size=True) for size in tensor.shape],
            "order": memory_order(tensor),
            "used": used,
        }

    def _argument(self, given: Any, is_operand: bool) -> Any:
        if isinstance(given, Named):
            self._result(given, True)  # which refuses what cannot be described
            return {"tensor": given.name}
        if given is None or isinstance(given, bool | str):
            return given
        if isinstance(given, list | tuple):
            return [self._argument(item, is_operand) for item in given]
        if type(given) in _NUMBER_TYPES:
            return self._symbolic(given, is_operand)
        if isinstance(given, int) and -(2**63) <= given < 2**63:
            return {"int": given}
        if isinstance(given, float):
            return {"float": _bits(given)}
        if isinstance(given, torch.dtype | torch.device | torch.layout | torch.memory_format):
            return None  # the result's own type says it
        raise UnsupportedError(f"an argument of type {type(given).__name__} is not implemented")

    def _symbolic(self, number: Any, is_operand: bool) -> Any:
        expression = number.node.expr
        if not expression.free_symbols:
            return self._argument(number.node.pytype(expression), is_operand)
        if isinstance(number, torch.SymInt) and (not is_operand or self._symbols.are_sizes(expression)):
            return {"int": self.sizes.encode(expression)}
        self._symbols.require_known(expression)
        self.numbers[expression] = _NUMBER_TYPES[type(number)]
        return {"number": f"the {expression}"}
