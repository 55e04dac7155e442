"""Writes operations as the JSON that `src/import/aten` reads.

    {"sizes":   [{"name", "min", "max", "hint"}],
     "checks":  [{"margin": size, "message"}],
     "nodes":   [{"op": "input" | "weight" | "constant" | "item" | "check" | "call" | "aten.relu.default",
                  "name", "label", "arguments": {name in the schema: argument},
                  "values": [a constant's, each as 64 bits],
                  "all": the one integer that a weight holds throughout,
                  "lasts": whether a weight outlives the program,
                  "is_written": whether an input gets a new value,
                  "results": [null | {"name" or "item", "dtype", "shape": [size], "order", "used"}]}],
     "outputs": [{"name", "tensor", "order"}],
     "is_static": whether no size or branch may depend on data}

An argument is null, a boolean, a string, a list, {"tensor": name}, {"int": size}, {"float": its 64 bits},
{"complex": [two floats]}, {"number": number}, or
{"graph": {"inputs": [result], "nodes", "outputs": [argument]}}. Sizes and numbers are as in `sizes.py`.
An "item" reads a number off its "tensor". A "call" runs a program that is compiled already.
"""

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from strop._errors import UnsupportedError
from strop._tensors import dtype_name
from strop._torch import private
from strop._torch.control_flow import NUMBER_TYPES, Body
from strop._torch.expansion import Named, Operation, named_value, tensors_in, used_results
from strop._torch.nodes import (
    checks_factorisation,
    is_assertion,
    is_tensor,
    reads_number,
    source_line,
    tensor_name,
)
from strop._torch.private import guard_or_false, is_non_overlapping_and_dense_or_false, suggest_memory_format
from strop._torch.sizes import SizeEncoder, Symbols, bits_of, expression_of, hint_of
from strop._torch.storage import as_stored, describe_elements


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
    if (
        not isinstance(operation.op, private.OpOverload)
        or torch.Tag.nondeterministic_seeded not in operation.op.tags
    ):
        return False
    return operation.arguments.get("dropout_p") != 0 and operation.arguments.get("train") is not False


@functools.cache
def _operands_of(op: Any) -> set[str]:
    """The arguments that may be a number of any size."""
    arguments = private.schema_of(op).arguments
    return {
        p.name
        for p in arguments
        if "Scalar" in str(p.real_type) or "Tensor" in str(p.type) or "number" in str(p.type)
    }


def _layout_arguments(operation: Operation) -> dict[str, Any]:
    """For the few operators whose results depend on how their operand lies in memory."""
    name = str(operation.op)
    if name.startswith("aten.upsample_nearest") and "backward" not in name:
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

    def __init__(
        self,
        symbols: Symbols,
        found: Collection[Any] = (),
        axes: Collection[Any] | None = None,
        is_static: bool = False,
    ) -> None:
        """`found` and `axes` are as for a SizeEncoder."""
        self.sizes = SizeEncoder(symbols, found, axes)
        self.numbers = self.sizes.numbers
        self._is_static = is_static
        self._types: dict[int, tuple[torch.Tensor, dict[str, Any]]] = {}
        """By the id of a fake tensor, which repeated layers share."""
        self.streams = 0
        """How many operations draw random numbers."""
        self._symbols = symbols
        self._sources: list[dict[str, Any]] = []
        self._shapes: list[dict[str, Any]] = []
        self._nodes: list[dict[str, Any]] = []
        self._checks: list[dict[str, Any]] = []
        self._outputs: list[dict[str, Any]] = []

    def add_source(self, node: Node, kind: str, order: list[int] | None = None, **facts: Any) -> None:
        """`kind` is "input" or "weight". `facts` are further fields."""
        result = self._result(Named(tensor_name(node), node.meta["val"]), True)
        if order is not None:
            result["order"] = order
        self._sources.append({"op": kind, "label": node.name, "results": [result], **facts})

    def add_shape(self, label: str, sizes: Sequence[Any]) -> None:
        """An input that only gives values to sizes, which are sympy expressions."""
        self._add_shape(label, [self.sizes.encode(size, is_size=True) for size in sizes])

    def add_size(self, size: Any) -> None:
        """An input whose one size is this one of `sizes.used`."""
        self._add_shape(self.sizes.used[size]["name"], [["size", list(self.sizes.used).index(size)]])

    def add_check(self, condition: Any) -> None:
        message = (
            f"it was traced for sizes where {self._symbols.spell(condition)}: if the model takes others, "
            "compile it again with examples like these, or use torch.compile, which does so itself"
        )
        self._checks.append({"margin": self.sizes.margin(condition), "message": message})

    def add_node(self, node: Node, expansions: Mapping[Node, Sequence[Operation]]) -> None:
        """An operator, or what a graph does beside them: reading a number, or asserting something."""
        given: Any = node.args[0] if node.args else None
        if node in expansions and not reads_number(node):
            self.add_operator(node, expansions[node])
        elif reads_number(node) and (item := self._item(node)):
            self._nodes.append(
                {"op": "item", "name": node.name, "tensor": tensor_name(given), "results": [item]}
            )
        elif is_assertion(node) and isinstance(given, Node):
            if checks_factorisation(node):
                raise UnsupportedError(
                    f"it raises LinAlgError in Python{source_line(node)}: "
                    "use the form that returns `info`, such as torch.linalg.inv_ex"
                )
            if is_tensor(given):
                raise UnsupportedError(
                    f"it reads a tensor's value in Python: {node.target}{source_line(node)}"
                )
            condition = given.meta.get("val")
            if isinstance(condition, torch.SymBool) and self._is_about_values(condition.node.expr):
                message = f"the model asserts {self._symbols.spell(condition.node.expr)}"
                margin = self.sizes.margin(condition.node.expr)
                self._nodes.append({"op": "check", "name": node.name, "margin": margin, "message": message})

    def _is_about_values(self, condition: Any) -> bool:
        """Tracing also asserts where a view starts in its storage, and a program has no such thing."""
        makers = [self._symbols.sources.get(symbol, (None,))[0] for symbol in condition.free_symbols]
        return bool(makers) and not any(x and "sym_storage_offset" in str(x.target) for x in makers)

    def add_call(
        self,
        operands: Sequence[tuple[Node, list[int]]],
        numbers: Mapping[Any, torch.dtype],
        draws: bool,
        sizes: Sequence[Any],
        results: Sequence[tuple[Node, list[int]]],
    ) -> None:
        """Each tensor comes with the order of its axes, which is empty for row-major."""
        given = [{"tensor": tensor_name(node), "order": order} for node, order in operands]
        given += [
            {"number": self.sizes.number(*each), "dtype": dtype_name(torch.empty(0, dtype=each[1]))}
            for each in numbers.items()
        ]
        self._nodes.append(
            {
                "op": "call",
                "name": "the model",
                "operands": given,
                "is_random": draws,
                "sizes": [self.sizes.encode(size, is_size=True) for size in sizes],
                "results": [
                    self._result(named_value(node), True)
                    | {"order": order or list(range(node.meta["val"].ndim + node.meta["val"].is_complex()))}
                    for node, order in results
                ],
            }
        )

    def add_operator(self, node: Node, operations: Sequence[Operation]) -> None:
        used = used_results(node)
        used.update(
            named.name for operation in operations for named in tensors_in(operation.arguments.values())
        )
        self.add_operations(node.name, operations, used)

    def add_operations(self, name: str, operations: Sequence[Operation], used: set[str]) -> None:
        self._nodes += [{"name": name, **self._operation(operation, used)} for operation in operations]

    def add_output(self, node: Node, order: list[int] | None = None) -> None:
        """An empty `order` leaves it to the compiler."""
        order = memory_order(node.meta["val"]) if order is None else order
        self._outputs.append({"name": node.name, "tensor": tensor_name(node), "order": order})

    def to_json(self) -> str:
        late = [
            self._input(str(number), "item", str(dtype).removeprefix("torch."), [])
            for number, dtype in self.numbers.items()
        ]
        nodes = [*self._sources, *late, *[self._input("the seed", "name", "int64", [])] * (self.streams > 0)]
        sizes = list(self.sizes.used.values())
        return json.dumps(
            {
                "sizes": sizes,
                "checks": self._checks,
                "nodes": nodes + self._shapes + self._nodes,
                "outputs": self._outputs,
                "is_static": self._is_static,
            }
        )

    def _add_shape(self, label: str, shape: list[Any]) -> None:
        self._shapes.append(
            self._input(f"shape {len(self._shapes)}", "name", "bool", shape) | {"label": label}
        )

    @staticmethod
    def _input(name: str, kind: str, dtype: str, shape: list[Any]) -> dict[str, Any]:
        return {"op": "input", "label": name, "results": [{kind: name, "dtype": dtype, "shape": shape}]}

    def _item(self, node: Node) -> dict[str, Any] | None:
        """None unless the node gives a symbol its value."""
        value: Any = node.meta.get("val")
        symbols = value.node.expr.free_symbols if type(value) in NUMBER_TYPES else ()
        for symbol in symbols:
            if node.op == "placeholder" or self._symbols.sources.get(symbol) == (node, None):
                return {
                    "item": str(symbol),
                    "dtype": "int64" if symbol.is_integer else "float64",
                    "shape": [],
                }
        return None

    def _graph(self, body: Body) -> dict[str, Any]:
        outer, streams, self._nodes = self._nodes, self.streams, []
        try:
            for node in body.nodes:
                self.add_node(node, body.expansions)
            nodes = self._nodes
        finally:
            self._nodes = outer
        if body.repeats and self.streams > streams:
            raise UnsupportedError("random numbers within a loop are not implemented")
        unread = {"item": "", "dtype": "int64", "shape": []}
        inputs = [
            self._result(named_value(x), True) if is_tensor(x) else self._item(x) or unread
            for x in body.inputs
        ]
        return {"inputs": inputs, "nodes": nodes, "outputs": list(map(self._value, body.outputs))}

    def _value(self, given: Any) -> Any:
        """An argument in which each number counts as a tensor."""
        if isinstance(given, Body):
            return {"graph": self._graph(given)}
        if isinstance(given, list | tuple):
            return list(map(self._value, given))
        if isinstance(given, Named):
            return self._argument(given, True)
        if given is None:
            raise UnsupportedError("a graph that gives None is not implemented")
        expression = given.node.expr if type(given) in NUMBER_TYPES else sympy.sympify(given)
        return {"number": self.sizes.number(expression, NUMBER_TYPES.get(type(given)))}

    def _operation(self, operation: Operation, used: set[str]) -> dict[str, Any]:
        results = [named and self._result(named, named.name in used) for named in operation.results]
        if operation.op is None:
            constant: Any = operation.results[0]
            with private.outside_dispatch_modes():
                elements = as_stored(constant.value).flatten().tolist()
            return {"op": "constant", "values": list(map(bits_of, elements)), "results": results}
        if isinstance(operation.op, private.HigherOrderOperator):
            values = {name: self._value(value) for name, value in operation.arguments.items()}
            return {
                "op": f"higher_order.{operation.op.name()}.default",
                "arguments": values,
                "results": results,
            }
        operands = _operands_of(operation.op)
        given = operation.arguments | _layout_arguments(operation)
        arguments = {name: self._argument(value, name in operands) for name, value in given.items()}
        if is_random(operation):
            arguments |= {"seed": {"tensor": "the seed"}, "stream": {"int": self.streams}}
            self.streams += 1
        return {"op": str(operation.op), "arguments": arguments, "results": results}

    def _result(self, named: Named, used: bool) -> dict[str, Any]:
        tensor = named.value
        if id(tensor) not in self._types:
            if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided or tensor.is_nested:
                raise UnsupportedError(f"{tensor.layout} tensors on {tensor.device} are not implemented")
            shape = [self.sizes.encode(expression_of(size), is_size=True) for size in tensor.shape]
            self._types[id(tensor)] = (
                tensor,
                describe_elements(tensor) | {"shape": shape, "order": memory_order(tensor)},
            )
        return {"name": named.name, **self._types[id(tensor)][1], "used": used}

    def _argument(self, given: Any, is_operand: bool) -> Any:
        if isinstance(given, Named):
            self._result(given, True)  # which refuses what cannot be described
            return {"tensor": given.name}
        if given is None or isinstance(given, bool | str):
            return given
        if isinstance(given, list | tuple):
            return [self._argument(item, is_operand) for item in given]
        if type(given) in NUMBER_TYPES:
            return self._symbolic(given, is_operand)
        if isinstance(given, int) and -(2**63) <= given < 2**63:
            return {"int": given}
        if isinstance(given, float):
            return {"float": bits_of(given)}
        if isinstance(given, complex):
            return {"complex": [self._argument(part, is_operand) for part in (given.real, given.imag)]}
        if isinstance(given, torch.dtype | torch.device | torch.layout | torch.memory_format):
            return None  # the result's own type says it
        raise UnsupportedError(f"an argument of type {type(given).__name__} is not implemented")

    def _symbolic(self, number: Any, is_operand: bool) -> Any:
        expression = number.node.expr
        if not expression.free_symbols:
            return self._argument(number.node.pytype(expression), is_operand)
        if isinstance(number, torch.SymInt) and (not is_operand or self._symbols.are_sizes(expression)):
            return {"int": self.sizes.encode(expression)}
        return {"number": self.sizes.number(expression, NUMBER_TYPES[type(number)])}
