"""PyTorch's symbolic sizes, as the importer reads them.

A size is an integer, ["size", n], or [operator, left, right] with +, *, //, %, min or max. Any other part of
one is worked out in Python on each call, and counts as a size of its own, unless it depends on what the graph
itself finds. That is ["found", symbol] for the size of an operator's result, and else ["read", number], or
["signed", number] if it may be negative.

A number is ["int", size], ["bits", those of a float], ["item", name, type], or [function, number, ...] with a
function of `src/import/aten/expressions.cpp`.
"""

import functools
import math
import struct
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sympy
import torch

from strop._errors import UnsupportedError
from strop._tensors import LARGEST_SIZE, LARGEST_WIDE_SIZE
from strop._torch.nodes import reads_number
from strop._torch.private import Max, Min, PythonPrinter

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

_FUNCTIONS = {
    **_OPERATORS,
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "**"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "/"),
    **{
        "FloorToInt": "floor",
        "CeilToInt": "ceil",
        "TruncToInt": "trunc",
        "RoundToInt": "round",
        "ToFloat": "float",
    },
    **{
        "StrictLessThan": "<",
        "LessThan": "<=",
        "Equality": "==",
        "And": "&",
        "Or": "|",
        "Not": "not",
        "Abs": "abs",
    },
    **{
        "BitwiseFn_bitwise_and": "&",
        "BitwiseFn_bitwise_or": "|",
        "BitwiseFn_bitwise_xor": "^",
        "Where": "if",
    },
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh")},
}

_TYPICAL_UNKNOWN_SIZE = 128


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def hint_of(size: Any) -> int:
    """The example's value, or a guess for one that depends on data. Unlike int(), this adds no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    environment: Any = size.node.shape_env
    known = environment.backed_var_to_val
    return int(
        size.node.expr.xreplace({s: known.get(s, _TYPICAL_UNKNOWN_SIZE) for s in size.node.expr.free_symbols})
    )


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else number)


class Formula:
    """A function from the values of symbols to those of expressions, in Python's own arithmetic."""

    def __init__(self, text: str) -> None:
        self.text, self.__name__ = text, "formula"
        self._function = eval(text, {"math": math, "torch": torch})  # only PyTorch's names

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def named(text: str) -> "Formula":
        return Formula(text)

    @staticmethod
    def of(expressions: Any, symbols: Sequence[Any]) -> "Formula":
        """For one expression, or a list."""
        spell = PythonPrinter().doprint
        body = (
            f"[{', '.join(map(spell, expressions))}]" if isinstance(expressions, list) else spell(expressions)
        )
        return Formula.named(f"lambda {', '.join(map(str, symbols))}: {body}")

    def __call__(self, *values: Any) -> Any:
        return self._function(*values)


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
        self._assumed, self._graph = set(assumed), graph
        self._may_be_one = may_be_one
        self.sources: dict[Any, tuple[torch.fx.Node, int | None]] = {}
        """The first node that has it, and the axis; None if the node is the number itself."""
        self._names: dict[Any, str] = {}
        self._examples: dict[Any, Any] = {}
        self._sizes: set[Any] = set()
        self._add_all(graph)

    def _add_all(self, graph: torch.fx.Graph) -> None:
        for node in graph.nodes:
            value: Any = node.meta.get("val") if node.op != "output" else None
            is_shaped = isinstance(value, torch.Tensor) and not value.is_nested
            sizes: Any = enumerate(value.shape) if is_shaped else [(None, value)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt | torch.SymFloat) and size.node.expr.is_Symbol:
                    self._add(size.node.expr, size, node, axis)
                elif isinstance(size, torch.SymBool) and reads_number(node):  # which is Eq(symbol, 1)
                    for symbol in size.node.expr.free_symbols:
                        self._add(symbol, size, node, axis)
        for node in graph.find_nodes(op="get_attr"):
            if isinstance(node.meta.get("val"), torch.fx.GraphModule):
                self._add_all(node.meta["val"].graph)

    def _add(self, symbol: Any, size: Any, node: torch.fx.Node, axis: int | None) -> None:
        self.sources.setdefault(symbol, (node, axis))
        self._names.setdefault(symbol, node.name if axis is None else f"{node.name}_{axis}")
        self._examples[symbol] = size
        if axis is not None:
            self._sizes.add(symbol)

    @property
    def _environment(self) -> Any:
        return next(iter(self._examples.values())).node.shape_env

    def found_by(self, nodes: Collection[torch.fx.Node]) -> set[Any]:
        """The symbols that these nodes, or the graphs within any node, give their values."""
        return {s for s, (node, _) in self.sources.items() if node in nodes or node.graph is not self._graph}

    def from_data(self) -> set[Any]:
        """All that no input gives."""
        return self.found_by({node for node in self._graph.nodes if node.op != "placeholder"})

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
        given = self.sources.keys() - self.from_data()
        return sorted((g for g in guards if g.free_symbols and g.free_symbols <= given), key=str)

    def spell(self, expression: Any) -> str:
        """For the user, with symbols named after their tensors and axes, as in "x_0"."""
        if isinstance(expression, sympy.Eq):  # a slice of a table gives Eq(n, Min(512, n))
            for size, bound in (expression.args, expression.args[::-1]):
                if isinstance(bound, Min | sympy.Min) and size in bound.args:
                    expression = sympy.And(*(size <= other for other in bound.args if other != size))
        return str(expression.xreplace({s: sympy.Symbol(name) for s, name in self._names.items()}))


class SizeEncoder:
    """Encodes expressions, and numbers the sizes that they use."""

    def __init__(
        self, symbols: Symbols, found: Collection[Any] = (), axes: Collection[Any] | None = None
    ) -> None:
        """The `found` symbols get their values within the graph. With `axes`, which are the sizes of its
        inputs, there is no Python to work anything out."""
        self._symbols, self._found, self._axes = symbols, set(found), axes
        self.numbers: dict[Any, torch.dtype] = {}
        """The expressions that Python works out on each call and passes as tensors."""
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
        if self._is_found_size(expression):
            return ["found", str(expression)]
        if self._is_computed(expression):
            is_signed = not is_size and self._symbols.may_be_negative(expression)
            return ["signed" if is_signed else "read", self.number(expression, torch.int64)]
        if not is_size and expression not in self.used and self._symbols.may_be_negative(expression):
            # A size is never negative, so this is the difference of two.
            above, below = (self._size(Max(0, part)) for part in (expression, -expression))
            return ["+", above, ["*", below, -1]]
        return self._size(expression)

    def _is_found_size(self, expression: Any) -> bool:
        return expression in self._found and self._symbols.sources[expression][1] is not None

    def _is_computed(self, expression: Any) -> bool:
        """Whether the program has to work it out itself."""
        if self._axes is None or expression.is_Symbol:
            return not self._found.isdisjoint(expression.free_symbols)
        return expression not in self._axes

    def number(self, expression: Any, dtype: torch.dtype | None = None) -> Any:
        """`dtype` is that of the Python number, if it is known."""
        if expression.is_Integer or expression in (sympy.true, sympy.false):
            value = ["int", int(bool(expression)) if expression.is_Boolean else int(expression)]
            return ["==", value, ["int", 1]] if expression.is_Boolean else value
        if not expression.free_symbols:
            return ["bits", bits_of(float(expression))]
        self._symbols.require_known(expression)
        is_truth = expression.is_Relational or (expression.is_Boolean and not expression.is_Symbol)
        dtype = dtype or (torch.bool if is_truth else torch.int64 if expression.is_integer else torch.float64)
        is_own_size = self._axes is not None and not self._is_computed(expression)
        if self._is_found_size(expression) or is_own_size:
            return ["int", self.encode(expression)]
        if not self._is_computed(expression):
            self.numbers[expression] = dtype
        if expression.is_Symbol or not self._is_computed(expression):
            return ["item", str(expression), str(dtype).removeprefix("torch.")]
        return self._function(expression)

    def _function(self, expression: Any) -> Any:
        if isinstance(expression, sympy.StrictGreaterThan | sympy.GreaterThan):
            expression = expression.reversed
        kind, operands = type(expression).__name__, list(map(self.number, expression.args))
        if kind == "Unequality":
            return ["not", ["==", *operands]]
        if kind == "Pow" and not expression.is_integer:
            operands[0] = ["float", operands[0]]
        if kind not in _FUNCTIONS:
            raise UnsupportedError(f"computing {self._symbols.spell(expression)} is not implemented")
        if len(operands) > 2 and kind != "Where":
            return functools.reduce(lambda a, b: [_FUNCTIONS[kind], a, b], operands)
        return [_FUNCTIONS[kind], *operands]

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
        if self._is_computed(condition) and not (
            condition.is_Relational and self._symbols.are_sizes(condition)
        ):
            return ["+", ["read", self.number(condition)], -1]
        if not condition.is_Relational:
            raise UnsupportedError(f"the condition {condition} on sizes is not implemented")
        excess = condition.lhs - condition.rhs
        margins = {">=": [excess], ">": [excess - 1], "<=": [-excess], "<": [-excess - 1]}
        margins |= {"==": [excess, -excess], "!=": [excess - 1, -excess - 1]}
        parts = [self.encode(margin) for margin in margins[condition.rel_op]]
        return ["max" if condition.rel_op == "!=" else "min", parts[0], parts[-1]]
