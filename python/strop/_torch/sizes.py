"""PyTorch's symbolic sizes, as the importer reads them.

An expression is an integer, ["size", n], or [operator, left, right] with +, *, //, %, min or max. Any other
part of a size is worked out in Python on each call, and counts as a size of its own.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import sympy
import torch

from strop._errors import UnsupportedError
from strop._tensors import LARGEST_SIZE, LARGEST_WIDE_SIZE
from strop._torch.private import Max, PythonPrinter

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

_TYPICAL_UNKNOWN_SIZE = 128


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def hint_of(size: Any) -> int:
    """The example's value, or a guess for one that depends on data. Unlike int(), this adds no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return _TYPICAL_UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


def evaluator(expressions: Sequence[Any], symbols: Sequence[Any]) -> Callable[..., list[Any]]:
    """A function from the symbols' values to those of the expressions, in Python's own arithmetic."""
    text = f"lambda {', '.join(map(str, symbols))}: [{', '.join(map(PythonPrinter().doprint, expressions))}]"
    function: Callable[..., list[Any]] = eval(text, {"math": math, "torch": torch})  # only PyTorch's names
    return function


class Symbols:
    """The symbols of a graph, and the nodes that give them their values."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        may_be_one: Collection[Any] = (),
        assumed: Iterable[Any] = (),
        may_fix: bool = True,
    ) -> None:
        """`may_be_one` widens some symbols' ranges; `assumed` are conditions that tracing did not record."""
        self.may_fix = may_fix
        """Whether a guard can still hold one of them to its example's value."""
        self._assumed = set(assumed)
        self._may_be_one = may_be_one
        self.sources: dict[Any, tuple[torch.fx.Node, int | None]] = {}
        """The first node that has it, and the axis; None if the node is the number itself."""
        self._names: dict[Any, str] = {}
        self._examples: dict[Any, Any] = {}
        self._sizes: set[Any] = set()
        for node in graph.nodes:
            value: Any = node.meta.get("val") if node.op != "output" else None
            is_shaped = isinstance(value, torch.Tensor) and not value.is_nested
            sizes: Any = enumerate(value.shape) if is_shaped else [(None, value)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt | torch.SymFloat) and size.node.expr.is_Symbol:
                    self._add(size, node, axis)

    def _add(self, size: Any, node: torch.fx.Node, axis: int | None) -> None:
        symbol = size.node.expr
        self.sources.setdefault(symbol, (node, axis))
        self._names.setdefault(symbol, node.name if axis is None else f"{node.name}_{axis}")
        self._examples[symbol] = size
        if axis is not None:
            self._sizes.add(symbol)

    @property
    def _environment(self) -> Any:
        return next(iter(self._examples.values())).node.shape_env

    def are_sizes(self, expression: Any) -> bool:
        """Whether all its symbols are sizes of tensors. Any other integer may be huge or negative."""
        return bool(expression.free_symbols <= self._sizes)

    def require_known(self, expression: Any) -> None:
        if not expression.free_symbols <= self.sources.keys():
            raise UnsupportedError(f"{expression} depends on a tensor's data")

    def may_be_negative(self, expression: Any) -> bool:
        return expression not in self._sizes and bool(self._environment.bound_sympy(expression).lower < 0)

    def describe(self, expression: Any) -> dict[str, Any]:
        """The name, range and hint of an expression that is never negative."""
        bounds = self._environment.bound_sympy(expression)
        least = int(max(bounds.lower, 0))
        is_an_axis = expression in self.sources and self.sources[expression][1] is not None
        if is_an_axis and self._examples[expression].node.has_hint():
            least = 1 if expression in self._may_be_one else max(least, 1)
        hint = expression.xreplace({s: hint_of(self._examples[s]) for s in expression.free_symbols})
        most = int(min(bounds.upper, LARGEST_SIZE if hint <= LARGEST_SIZE else LARGEST_WIDE_SIZE))
        return {
            "name": self.spell(expression),
            "min": least,
            "max": most,
            "hint": min(max(int(hint), least), most),
        }

    def guards(self) -> list[Any]:
        """What tracing assumed about the symbols, beyond their ranges."""
        if not self._examples:
            return []
        environment = self._environment
        guards = {environment.simplify(guard.expr) for guard in environment.guards}
        for lifted in self._may_be_one:
            guards = {g if g.subs(lifted, 1) != sympy.false else g | sympy.Eq(lifted, 1) for g in guards}
        guards |= {environment.replace(condition) for condition in self._assumed}
        given = {symbol for symbol, (node, _) in self.sources.items() if node.op == "placeholder"}
        return sorted((g for g in guards if g.free_symbols and g.free_symbols <= given), key=str)

    def spell(self, expression: Any) -> str:
        """For the user, with symbols named after their tensors and axes, as in "x_0"."""
        return str(expression.xreplace({s: sympy.Symbol(name) for s, name in self._names.items()}))


class SizeEncoder:
    """Encodes expressions, and numbers the sizes that they use."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.used: dict[Any, dict[str, Any]] = {}
        """What `Symbols.describe` says of each, in the order of their numbers."""

    def encode(self, expression: Any, is_size: bool = False) -> Any:
        """`is_size` promises that it is not negative."""
        if expression.is_Integer:
            return int(expression)
        self._symbols.require_known(expression)
        operands, kind = expression.args, type(expression).__name__
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            operands, kind = [operands[0]] * int(operands[1]), "Mul"
        if kind in _OPERATORS and all(operand.is_integer for operand in operands):
            return functools.reduce(lambda a, b: [_OPERATORS[kind], a, b], map(self.encode, operands))
        if not is_size and expression not in self.used and self._symbols.may_be_negative(expression):
            # A size is never negative, so this is the difference of two.
            above, below = (self._size(Max(0, part)) for part in (expression, -expression))
            return ["+", above, ["*", below, -1]]
        return self._size(expression)

    def _size(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self.used:
            self.used[expression] = self._symbols.describe(expression)
        return ["size", list(self.used).index(expression)]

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
