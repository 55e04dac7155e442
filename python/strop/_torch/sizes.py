"""PyTorch's symbolic sizes, as the importer reads them.

An expression is an integer, ["size", n], or [operator, left, right] with +, *, //, %, min or max.
"""

import functools
from collections.abc import Iterable
from typing import Any

import sympy
import torch

from strop._errors import UnsupportedError
from strop._tensors import LARGEST_SIZE

_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Min": "min",
    "Max": "max",
}


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def hint_of(size: Any) -> int:
    """The example's value. Unlike int(), this adds no guard."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)


class Symbols:
    """The symbols that a graph's inputs give values to."""

    def __init__(self, graph: torch.fx.Graph, may_be_one: Any = None, assumed: Iterable[Any] = ()) -> None:
        """`may_be_one` widens one symbol's range; `assumed` are conditions that tracing did not record."""
        self._assumed = set(assumed)
        self._may_be_one = may_be_one
        self.sources: dict[Any, tuple[torch.fx.Node, int | None]] = {}
        """An input and its axis; None if the input is the integer itself."""
        self.names: dict[Any, str] = {}
        self._examples: dict[Any, Any] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = node.meta.get("val")
            sizes: Any = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.has_hint():
                    self.sources.setdefault(size.node.expr, (node, axis))
                    self.names.setdefault(
                        size.node.expr, node.name if axis is None else f"{node.name}_{axis}"
                    )
                    self._examples[size.node.expr] = size

    def describe(self, symbol: Any) -> dict[str, Any]:
        example = self._examples[symbol]
        bounds = example.node.shape_env.var_to_range[symbol]
        if bounds.lower < 0:
            raise UnsupportedError(f"{self.names[symbol]} is an integer that may be negative")
        is_size = self.sources[symbol][1] is not None
        return {
            "name": self.names[symbol],
            "min": 1 if symbol == self._may_be_one else max(int(bounds.lower), int(is_size)),
            "max": int(min(bounds.upper, LARGEST_SIZE)),
            "hint": hint_of(example),
        }

    def guards(self) -> list[Any]:
        """What tracing assumed about the symbols, beyond their ranges."""
        if not self._examples:
            return []
        environment = next(iter(self._examples.values())).node.shape_env
        guards = {environment.simplify(guard.expr) for guard in environment.guards}
        if (lifted := self._may_be_one) is not None:
            guards = {g if g.subs(lifted, 1) != sympy.false else g | sympy.Eq(lifted, 1) for g in guards}
        guards |= {environment.replace(condition) for condition in self._assumed}
        return sorted(
            (g for g in guards if g.free_symbols and g.free_symbols <= self.sources.keys()), key=str
        )

    def spell(self, expression: Any) -> str:
        return str(expression.xreplace({s: sympy.Symbol(name) for s, name in self.names.items()}))


class SizeEncoder:
    """Encodes expressions, and numbers the symbols that they use."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.used: dict[Any, dict[str, Any]] = {}

    def encode(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression in self._symbols.sources:
            if expression not in self.used:
                self.used[expression] = self._symbols.describe(expression)
            return ["size", list(self.used).index(expression)]
        operands, kind = expression.args, type(expression).__name__
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            operands, kind = [operands[0]] * int(operands[1]), "Mul"
        if kind not in _OPERATORS:
            raise UnsupportedError(f"the size {expression} does not follow from the inputs' sizes")
        return functools.reduce(lambda a, b: [_OPERATORS[kind], a, b], map(self.encode, operands))

    def margin(self, condition: Any) -> Any:
        """An expression that is not negative exactly where the condition holds."""
        if isinstance(condition, sympy.And | sympy.Or):
            operator = "min" if isinstance(condition, sympy.And) else "max"
            return functools.reduce(lambda a, b: [operator, a, b], map(self.margin, condition.args))
        if isinstance(condition, sympy.Not):
            return ["+", ["*", self.margin(condition.args[0]), -1], -1]
        if not condition.is_Relational:
            raise UnsupportedError(f"the condition {condition} on sizes is not implemented")
        excess = condition.lhs - condition.rhs
        margins = {">=": [excess], ">": [excess - 1], "<=": [-excess], "<": [-excess - 1]}
        margins |= {"==": [excess, -excess], "!=": [excess - 1, -excess - 1]}
        parts = [self.encode(margin) for margin in margins[condition.rel_op]]
        return ["max" if condition.rel_op == "!=" else "min", parts[0], parts[-1]]
