"""From Dynamo's graph to ATen operators without AOTAutograd, for the usual graph of inference.

Each call is run once on fake tensors, and its operators are replayed for all calls like it, so a model costs
about what its first layer does. A write gives its target a new value. Whatever needs more than that, such as
reading a view of a tensor that has since been written, is left to AOTAutograd.
"""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from strop._torch import private
from strop._torch.nodes import is_view
from strop._torch.private import FakeTensor, TorchDispatchMode
from strop._torch.probes import Layout
from strop._torch.sizes import Formula
from strop._torch.whole import tracing_for_strop

aten = torch.ops.aten

NAMESPACES = ("aten", "prims", "strop")
"""Of the operators that a trace can hold."""

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = (
    bool,
    int,
    float,
    str,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)
_KEPT_META = ("stack_trace", "nn_module_stack", "source_fn_stack")
_RETURN_NOTHING = (operator.setitem,)


class NeedsAutogradError(Exception):
    """The graph is not one that this can trace."""


class _Slot(NamedTuple):
    """A tensor within one call: first its operands, and then the results of its operators."""

    number: int


@dataclasses.dataclass
class _Step:
    op: Any
    args: Any
    kwargs: Any
    value: Any
    slots: list[int]
    """For its results. If it is a write, its one result takes the place of the tensor there."""
    writes: bool = False


@dataclasses.dataclass(eq=False)
class _Tensor:
    node: Node
    memory: list["_Tensor"]
    """All that share its memory, the first of which owns it."""
    is_stale: bool = False


def describe_value(value: Any) -> Hashable:
    """All that tracing can tell of it."""
    if isinstance(value, torch.Tensor):
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        return value.dtype, value.requires_grad, value.is_neg(), tuple(map(describe_value, numbers))
    return value.node.expr if isinstance(value, _SYMBOLIC) else repr(value)


def _require(condition: object) -> None:
    if not condition:
        raise NeedsAutogradError


def _require_plain(value: Any) -> None:
    if isinstance(value, torch.Tensor):
        _require(type(value) is FakeTensor and value.device.type == "cpu" and value.layout == torch.strided)
        _require(not value.is_nested and not value.is_conj())
    _require(
        not private.has_free_unbacked_symbols(value)
        if isinstance(value, (torch.Tensor, *_SYMBOLIC))
        else True
    )


class _Recorder(TorchDispatchMode):
    def __init__(self, operands: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[_Step] = []
        self._tensors = list(operands)
        self._slots = {id(tensor): number for number, tensor in enumerate(operands)}

    def named(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            _require(isinstance(value, _PLAIN + _SYMBOLIC))
            return value
        _require(id(value) in self._slots)
        return _Slot(self._slots[id(value)])

    def _record(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        step = _Step(op, _map_leaves(args, self.named), _map_leaves(kwargs, self.named), result, [])
        for tensor in result if isinstance(result, tuple | list) else [result]:
            _require(isinstance(tensor, FakeTensor))
            _require_plain(tensor)
            self._slots[id(tensor)] = len(self._tensors)
            step.slots.append(len(self._tensors))
            self._tensors.append(tensor)
        self.steps.append(step)

    def _write(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        target, schema = args[0], private.schema_of(op)
        name = op.overloadpacket.__name__
        pure: Any = getattr(
            getattr(aten, name.removesuffix("_"), None), schema.overload_name or "default", None
        )
        _require(
            op.namespace == "aten" and name.endswith("_") and pure and not private.schema_of(pure).is_mutable
        )
        _require([x.name for x in schema.arguments] == [x.name for x in private.schema_of(pure).arguments])
        _require(not {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded} & set(op.tags))
        _require(isinstance(target, FakeTensor) and Layout.of(target).is_dense)
        op(*args, **kwargs)  # for its errors
        with self:
            value = pure(*args, **kwargs)
            if op is not aten.copy_.default:  # the target keeps its type and strides
                value = aten.copy.default(target, value)
        self.steps.append(
            _Step(None, (self.named(value),), {}, None, [self.named(target).number], writes=True)
        )
        return target  # type: ignore[no-any-return]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or str(op).startswith(("aten.sym_", "aten.is_")):
            return op(*args, **kwargs)
        _require(op.namespace in NAMESPACES and not _writes_statistics(op, args))
        if private.schema_of(op).is_mutable:
            return self._write(op, args, kwargs)
        if private.is_composite(op):  # PyTorch takes most apart before they get here
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = op(*args, **kwargs)
        if op is aten.lift_fresh.default:  # of a real tensor
            _require(not isinstance(args[0], FakeTensor))
            self._record(args[0], (), {}, result)
        else:
            self._record(op, args, kwargs, result)
        return result


def _writes_statistics(op: Any, args: Sequence[Any]) -> bool:
    """In training a batch norm does, although its schema does not say so."""
    is_evaluated = "no_training" in str(op) or (op is aten.native_batch_norm.default and not args[5])
    return "batch_norm" in str(op) and not is_evaluated


class Trace(NamedTuple):
    module: GraphModule
    """It takes the same inputs. It gives the new values of those that are `written`, and then the results."""
    written: list[int]


class _Tracer:
    def __init__(self, source: GraphModule) -> None:
        self._graph, self._root = Graph(), torch.nn.Module()
        self._values: dict[Node, Any] = {}
        self._calls: dict[Hashable, tuple[list[_Step], Any]] = {}
        self._numbers: dict[Any, Node] = {}
        self._meta: dict[str, Any] = {}
        self._inputs = source.graph.find_nodes(op="placeholder")
        self._fake_mode = private.fake_mode_of(source.graph, "example_value")
        for node in self._inputs:
            self._add_input(node)
        self._given = [self._values[node] for node in self._inputs]
        self._placeholders = list(self._graph.nodes)

    def _add_input(self, source: Node) -> None:
        value = source.meta.get("example_value")
        node = self._graph.placeholder(source.name)
        node.meta["val"] = self._values[source] = value
        if isinstance(value, torch.SymInt):
            self._numbers[value.node.expr] = node
        else:
            self._values[source] = self._new_tensor(node, None)

    @staticmethod
    def _new_tensor(node: Node, base: _Tensor | None) -> _Tensor:
        tensor = _Tensor(node, base.memory if base else [])
        tensor.memory.append(tensor)
        return tensor

    def _add(self, target: Any, args: Any, kwargs: Any, value: Any) -> Node:
        name = getattr(getattr(target, "overloadpacket", target), "__name__", "size")
        node = self._graph.create_node("call_function", target, args, kwargs, name)
        node.meta = {**self._meta, "val": value}
        return node

    def _argument(self, value: Any) -> Any:
        if isinstance(value, _Tensor):
            _require(not value.is_stale)
            return value.node
        if not isinstance(value, _SYMBOLIC):
            return value
        if not (expression := value.node.expr).free_symbols:
            return value.node.pytype(expression)
        if expression not in self._numbers:
            symbols = sorted(expression.free_symbols, key=str)
            _require(all(symbol in self._numbers for symbol in symbols))
            operands = tuple(self._numbers[symbol] for symbol in symbols)
            self._numbers[expression] = self._add(Formula.of(expression, symbols), operands, {}, value)
        return self._numbers[expression]

    def _replay(self, step: _Step, tensors: list[_Tensor]) -> None:
        if step.writes:
            target, value = tensors[step.slots[0]], tensors[step.args[0].number]
            _require(not target.is_stale)
            for alias in target.memory:
                alias.is_stale = alias is not target
            target.node = value.node
            return
        if isinstance(step.op, torch.Tensor):
            name = f"constant_{len(self._graph.nodes)}"
            self._root.register_buffer(name, step.op)
            constant = self._graph.get_attr(name)
            constant.meta["val"] = step.value
            node = self._add(aten.clone.default, (constant,), {}, step.value)
        else:
            args, kwargs = _map_leaves(
                (step.args, step.kwargs),
                lambda x: self._argument(tensors[x.number] if isinstance(x, _Slot) else x),
            )
            node = self._add(step.op, args, kwargs, step.value)
        is_alias = is_view(node) or str(node.target) == "aten._unsafe_view.default"
        base = tensors[step.args[0].number] if is_alias else None
        if isinstance(step.value, torch.Tensor):
            tensors.append(self._new_tensor(node, base))
        else:
            picks = [self._add(operator.getitem, (node, i), {}, x) for i, x in enumerate(step.value)]
            tensors += [self._new_tensor(pick, base) for pick in picks]

    def _record(
        self, function: Callable[..., Any], arguments: Any, operands: Sequence[_Tensor]
    ) -> tuple[list[_Step], Any]:
        fakes = [private.fake_like(operand.node.meta["val"]) for operand in operands]
        args, kwargs = _map_leaves(arguments, lambda x: fakes[x.number] if isinstance(x, _Slot) else x)
        recorder = _Recorder(fakes)
        mode = self._fake_mode
        # A number from data ends the trace, and AOTAutograd must not find its symbol left over.
        with (
            mode,
            mode.shape_env.ignore_fresh_unbacked_symbols(),
            private.enable_python_dispatcher(),
            recorder,
        ):
            result = function(*args, **kwargs)
        return recorder.steps, _map_leaves(result, recorder.named)

    def add_call(self, source: Node) -> None:
        target: Any = source.target
        operands: list[_Tensor] = []
        key: list[Any] = [target]

        def leaf(value: Any) -> Any:
            if isinstance(value, Node):
                return _map_leaves(self._values[value], leaf)
            if isinstance(value, _Tensor):
                if value not in operands:
                    operands.append(value)
                    key.append(describe_value(value.node.meta["val"]))
                return _Slot(operands.index(value))
            _require(isinstance(value, _PLAIN + _SYMBOLIC))
            return value

        arguments = _map_leaves((source.args, source.kwargs), leaf)
        key.append(repr(_map_leaves(arguments, lambda x: (x.node.expr,) if isinstance(x, _SYMBOLIC) else x)))
        if (known := self._calls.get(tuple(key))) is None:
            function = (
                target
                if source.op == "call_function"
                else lambda x, *args, **kwargs: getattr(x, target)(*args, **kwargs)
            )
            known = self._calls[tuple(key)] = self._record(function, arguments, operands)
        name = target if isinstance(target, str) else getattr(target, "__name__", "")
        self._meta = {field: source.meta[field] for field in _KEPT_META if field in source.meta} | {
            "torch_fn": (source.name, name)
        }
        steps, result = known
        for step in steps:
            self._replay(step, operands)
        self._values[source] = _map_leaves(
            result, lambda x: operands[x.number] if isinstance(x, _Slot) else x
        )

    def finish(self, output: Node) -> Trace:
        results = [self._values[x] if isinstance(x, Node) else x for x in output.args[0]]  # type: ignore[union-attr]
        written = []
        for position, (given, placeholder) in enumerate(zip(self._given, self._placeholders, strict=True)):
            if not isinstance(given, _Tensor):
                continue
            _require(not given.is_stale)
            if given.node is not placeholder:
                written.append(position)
                results = [
                    _Tensor(placeholder, []) if x is given else x for x in results
                ]  # once it is written
                _require(not any(alias is x for alias in given.memory for x in results))
        _require(all(isinstance(x, (_Tensor, *_PLAIN, *_SYMBOLIC)) for x in results))
        self._graph.output(tuple(map(self._argument, [*(self._given[i] for i in written), *results])))
        self._graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
        return Trace(private.LazyGraphModule(self._root, self._graph), written)


def _map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Lists, tuples, dicts and slices are taken apart. A tuple with names, as `topk` gives, keeps its
    class."""
    if isinstance(value, list):
        return [_map_leaves(x, change) for x in value]
    if isinstance(value, tuple) and not isinstance(value, _Slot):
        parts = [_map_leaves(x, change) for x in value]
        return type(value)(parts) if type(value).__module__ == "torch.return_types" else tuple(parts)
    if isinstance(value, dict):
        return {key: _map_leaves(x, change) for key, x in value.items()}
    if isinstance(value, slice):
        return slice(*(change(x) for x in (value.start, value.stop, value.step)))
    return change(value)


def _is_pytorchs(function: Any) -> bool:
    """Whether it is one of PyTorch's own functions of tensors, or Python's arithmetic."""
    if isinstance(function, private.OpOverload | private.OpOverloadPacket):
        return str(function).startswith("aten.")
    module = getattr(function, "__module__", None) or ""
    return (
        function is getattr
        or module in ("_operator", "math", "torch", "torch.functional", "torch.nn.functional")
        or (module.startswith("torch._C._") and module != "torch._C._functorch")
    )


def require_traceable(source: GraphModule) -> None:
    """Raises a NeedsAutogradError for what shows without tracing."""
    _require(not private.is_any_autocast_enabled() and not private.is_recorded_or_transformed())
    _require(private.fake_mode_of(source.graph, "example_value") is not None)
    for node in source.graph.nodes:
        value = node.meta.get("example_value")
        if node.op == "placeholder":
            _require(isinstance(value, torch.Tensor | torch.SymInt))
            _require_plain(value)
        elif node.op != "output" and not private.changes_nothing(node):
            _require(node.op == "call_method" or (node.op == "call_function" and _is_pytorchs(node.target)))
            _require(not node.meta.get("unbacked_bindings"))  # a size or a number from data
            _require("example_value" in node.meta or node.target in _RETURN_NOTHING)
            _require(not (torch.is_grad_enabled() and getattr(value, "requires_grad", False)))


def trace(source: GraphModule) -> Trace:
    """Of a graph that passed `require_traceable`. AOTAutograd is also needed to report what a call raises."""
    tracer = _Tracer(source)
    with torch.inference_mode(False), torch.no_grad(), tracing_for_strop():
        for node in source.graph.nodes:
            if node.op not in ("placeholder", "output") and not private.changes_nothing(node):
                try:
                    tracer.add_call(node)
                except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
                    raise NeedsAutogradError from error
    return tracer.finish(source.graph.output_node())
