"""A node of an ATen graph as operators that the importer has, by way of PyTorch's decompositions.

Each node is expanded alone, after tracing. So one that cannot be compiled falls back as the operator that the
user called and not as its pieces, and that operator is what messages and `verify` name.
"""

import dataclasses
import difflib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import Node

from strop import _core
from strop._errors import UnsupportedError
from strop._torch import private
from strop._torch.cells import CELLS
from strop._torch.chunked_loss import CHUNKED_LOSSES
from strop._torch.decompositions import DECOMPOSITIONS
from strop._torch.domains import guarded
from strop._torch.encoders import ENCODERS
from strop._torch.flex_attention import flex_attention
from strop._torch.histograms import HISTOGRAMS
from strop._torch.nodes import is_item, is_tensor, tensor_name
from strop._torch.private import (
    FakeTensor,
    OpOverload,
    OpOverloadPacket,
    TorchDispatchMode,
    all_operator_names,
    decomposition_table,
    enable_python_dispatcher,
    pytree,
    schema_of,
    share_memory,
)

definitions: dict[Any, Callable[..., Any]] = {}
"""What users have given to `strop.define`."""

_MOST_CONSTANT_ELEMENTS = 4096
"""In a real tensor that a decomposition uses, since its values are written into the description."""
_MOST_SELF_CALLS = 8
_MISSING_IN_PYTORCH = CELLS | ENCODERS | HISTOGRAMS | CHUNKED_LOSSES | DECOMPOSITIONS
_FOR_EACH = {
    f"aten._foreach_{name}": name
    for name in "add sub mul div neg sqrt reciprocal pow lerp addcmul addcdiv norm".split()  # noqa: SIM905
}


@dataclasses.dataclass(frozen=True)
class Named:
    """A tensor, of which `value` has the type and sizes."""

    name: str
    value: torch.Tensor


@dataclasses.dataclass
class Operation:
    op: Any
    """An ATen operator, or None for a constant whose one result holds its values."""
    arguments: dict[str, Any]
    results: list[Named | None]


@functools.cache
def own_operators() -> frozenset[str]:
    return frozenset(_core.aten_operators())


def bare_name(operator: str) -> str:
    """Such as "relu", for "aten::relu", "aten.relu.default" or "torch.relu"."""
    parts = operator.strip().removeprefix("torch.ops.").replace("::", ".").split(".")
    return parts[min(1, len(parts) - 1)]


def require_operators(names: Iterable[str]) -> None:
    """Raises a ValueError for one that PyTorch does not have."""
    known = {name.partition("::")[2].partition(".")[0] for name in all_operator_names()}
    for name in (name for name in names if bare_name(name) not in known):
        close = difflib.get_close_matches(bare_name(name), known, n=1)
        advice = f": did you mean '{close[0]}'?" if close else ""
        raise ValueError(f"PyTorch has no operator '{name}'{advice}")


def overload_of(operator: Any) -> Any:
    """The overload that a user means by the argument of `strop.define`."""
    if isinstance(operator, str) and "::" in operator:
        operator = attrgetter(operator.replace("::", "."))(torch.ops)
    operator = private.unwrapped_operator(operator)
    if isinstance(operator, OpOverloadPacket) and set(operator.overloads()) - {"out"} == {"default"}:
        operator = operator.default
    if not isinstance(operator, OpOverload):
        raise TypeError(
            f"strop.define takes one overload, such as torch.ops.lib.name.default, not {operator!r}"
        )
    if str(operator) in own_operators():
        raise ValueError(f"strop has its own translation of {operator}")
    if schema_of(operator).is_mutable:
        raise UnsupportedError(
            f"{operator} writes to its arguments, so it cannot be defined by other operators"
        )
    return operator


def arguments_by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        p.name: args[i] if i < len(args) else kwargs.get(p.name, p.default_value)
        for i, p in enumerate(schema_of(op).arguments)
    }


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _norm(x: torch.Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Any]:
    """What an optimiser's `_foreach_` operator does."""
    function = _norm if name == "norm" else getattr(torch, name)
    if name in ("addcmul", "addcdiv") and len(args) > 3:
        args, kwargs = args[:3], {"value": args[3]}
    count = next(len(arg) for arg in args if isinstance(arg, list))
    calls = (
        pytree.tree_map(
            lambda x, i=i: x[i] if isinstance(x, list) else x,
            (args, kwargs),
            is_leaf=lambda x: isinstance(x, list),
        )
        for i in range(count)
    )
    return [function(*own, **named) for own, named in calls]


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, OpOverload):
        is_flex = isinstance(op, private.HigherOrderOperator) and op.name() == "flex_attention"
        return flex_attention if is_flex else None
    if "upsample" in str(op) and op not in definitions:
        return None  # these do not always pick eager's pixels
    if name := _FOR_EACH.get(str(op).rpartition(".")[0]):
        return functools.partial(_for_each, name)
    found = definitions.get(op) or _MISSING_IN_PYTORCH.get(str(op)) or getattr(op, "impl_aten", None)
    found = found or decomposition_table.get(op) or (op.decompose if private.is_composite(op) else None)
    return found and guarded(op, found)


class Recorder(TorchDispatchMode):
    """Runs a decomposition on fake tensors, and lists the operators that it comes down to."""

    def __init__(self, prefix: str, inputs: Sequence[Named]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[Operation] = []
        self.prefix = prefix
        """Of the names that it gives."""
        self._names = {id(named.value): named for named in inputs}
        self.inputs = list(inputs)
        self._open: list[Any] = []
        """The operators that are being decomposed, outermost first."""

    def named(self, tensor: torch.Tensor) -> Named:
        if id(tensor) not in self._names:
            if isinstance(tensor, FakeTensor) or tensor.numel() > _MOST_CONSTANT_ELEMENTS:
                raise UnsupportedError("its decomposition writes through a view, or uses a tensor of its own")
            self._record(None, {}, tensor)
        return self._names[id(tensor)]

    def decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        decomposition = decomposition_of(op)
        # One may call itself on simpler operands, but a primitive that comes back is going round in circles.
        most_calls = 1 if op.namespace == "prims" else _MOST_SELF_CALLS
        if decomposition is None or self._open.count(op) >= most_calls:
            return NotImplemented
        self._open.append(op)
        with self:
            result = decomposition(*args, **kwargs)
        self._open.pop()
        return result

    def _record(self, op: Any, arguments: dict[str, Any], result: Any) -> None:
        results = [
            Named(f"{self.prefix}/{len(self.operations)}.{i}", x) if isinstance(x, torch.Tensor) else None
            for i, x in enumerate(_as_list(result))
        ]
        self._names.update({id(named.value): named for named in results if named})
        self.operations.append(Operation(op, arguments, results))

    def _write(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor:
        """The target gets a new name. Whatever shares its memory loses its own, and so cannot be read."""
        is_copy = op is torch.ops.prims.copy_to.default
        name = "copy" if is_copy else op.overloadpacket.__name__.removesuffix("_")
        pure = getattr(torch.ops.aten, name + "_functional", None) or getattr(torch.ops.aten, name, None)
        target: torch.Tensor = args[0]
        is_input = any(share_memory(target, named.value) for named in self.inputs)
        if pure is None or pure is op.overloadpacket or torch.Tag.inplace_view in op.tags or is_input:
            raise UnsupportedError(f"its decomposition needs {op}")
        with self:
            new = self.named(torch.ops.aten.copy(target, pure(*args, **kwargs)))
        self._names = {k: n for k, n in self._names.items() if not share_memory(n.value, target)}
        self._names[id(target)] = Named(new.name, target)
        return target

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # a question about a tensor, such as its device
            return op(*args, **kwargs)
        if schema_of(op).is_mutable:
            return self._write(op, args, kwargs)
        result = NotImplemented if str(op) in own_operators() else self.decompose(op, args, kwargs)
        if result is not NotImplemented:
            return result
        result = op(*args, **kwargs)
        if any(isinstance(x, torch.Tensor) for x in _as_list(result)):
            arguments = pytree.tree_map_only(torch.Tensor, self.named, arguments_by_name(op, args, kwargs))
            self._record(op, arguments, result)
        elif op is private.FETCH_NUMBER:
            raise UnsupportedError("its decomposition depends on a tensor's data")
        return result


def named_results(node: Node) -> list[Named | None]:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor | tuple | list):
        raise UnsupportedError("not implemented")
    if isinstance(value, torch.Tensor):
        return [Named(node.name, value)]
    return [
        Named(f"{node.name}.{i}", x) if isinstance(x, torch.Tensor) else None for i, x in enumerate(value)
    ]


def used_results(node: Node) -> set[str]:
    if is_tensor(node):
        return {node.name}
    return {tensor_name(user) for user in node.users if is_item(user) and user.users}


def tensors_in(arguments: Any) -> Iterator[Named]:
    for argument in arguments:
        if isinstance(argument, Named):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from tensors_in(argument)


def named_value(node: Node) -> Any:
    value = node.meta.get("val", node)
    return Named(tensor_name(node), value) if is_tensor(node) else value


def as_it_is(node: Node) -> list[Operation]:
    """The node as one operation, without a decomposition."""
    if not isinstance(node.target, OpOverload):
        raise UnsupportedError("not implemented")
    results = named_results(node)
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), named_value)
    return [Operation(node.target, arguments_by_name(node.target, args, kwargs), results)]


def _run_decomposition(node: Node, fake_mode: Any) -> tuple[Recorder, Any]:
    def fake(given: Node) -> Any:
        value = given.meta.get("val")
        if not isinstance(value, torch.Tensor):
            return value
        if isinstance(value, FakeTensor):
            return value.detach()
        return fake_mode.from_tensor(value, static_shapes=True)

    with torch.no_grad():
        values = {given: fake(given) for given in node.all_input_nodes}
    recorder = Recorder(node.name, [Named(tensor_name(n), x) for n, x in values.items() if is_tensor(n)])
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    args = tuple(list(arg) if isinstance(arg, list) else arg for arg in args)  # FX's lists are immutable
    try:
        with fake_mode, enable_python_dispatcher(), torch.no_grad(), private.without_autocast():
            return recorder, recorder.decompose(node.target, args, dict(kwargs))
    except UnsupportedError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"its decomposition raised {type(error).__name__}: {cause}") from error


def copy_of(source: Named, result: Named) -> Operation:
    return Operation(torch.ops.aten.alias.default, {"self": source}, [result])


def needed_operations(operations: Sequence[Operation], needed: set[str]) -> list[Operation]:
    """Those that lead to the `needed` names, to which this adds what they read."""
    live = []
    for operation in reversed(operations):
        if any(result and result.name in needed for result in operation.results):
            needed.update(named.name for named in tensors_in(operation.arguments.values()))
            live.append(operation)
    return live[::-1]


def decomposed(node: Node, fake_mode: Any) -> list[Operation] | None:
    """None if PyTorch has no decomposition."""
    expected = named_results(node)
    if decomposition_of(node.target) is None:
        return None
    recorder, returned = _run_decomposition(node, fake_mode)
    if returned is NotImplemented:
        return None
    needed = used_results(node)
    ends = []
    for result, value in itertools.zip_longest(expected, _as_list(returned)):
        if result is None or result.name not in needed:
            continue
        if (
            not isinstance(value, torch.Tensor)
            or value.dtype != result.value.dtype
            or value.shape != result.value.shape
        ):
            raise UnsupportedError("its decomposition gives another type or shape")
        ends.append(copy_of(recorder.named(value), result))
    live = needed_operations([*recorder.operations, *ends], needed)
    # An operand that is not read still becomes an input, so the importer must accept its type.
    unread = [named for named in recorder.inputs if named.name not in needed]
    return [*(copy_of(x, Named(f"{node.name}/{x.name}", x.value)) for x in unread), *live]
