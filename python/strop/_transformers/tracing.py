"""From a function of a model to a description for the importer, in one pass over fake tensors."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from strop._errors import UnsupportedError
from strop._torch import private
from strop._torch.describe import Description
from strop._torch.expansion import Named, Operation, Recorder, bare_name, copy_of, needed_operations
from strop._torch.sizes import Symbols, expression_of
from strop._torch.whole import tracing_for_strop
from strop._transformers.step import Step, tensors_of

aten = torch.ops.aten

Layout = tuple[Sequence[Any], torch.dtype]
"""The shape and type of an input."""

_SCATTERS = {aten.slice.Tensor: aten.slice_scatter, aten.select.int: aten.select_scatter}
_HALVES = (torch.float16, torch.bfloat16)
_LEAST_NARROW_TABLE = 1 << 20


@dataclasses.dataclass
class Trace:
    description: str
    weights: list[torch.Tensor]
    tables: list[int]
    """The positions of the weights that the program may read in place."""


class _ModelRecorder(Recorder):
    """It computes in float32, while weights stay as narrow as they are stored."""

    def __init__(self, inputs: Sequence[Named], narrows_tables: bool) -> None:
        super().__init__("model", inputs)
        self._narrows_tables = narrows_tables
        self._stored: dict[int, torch.Tensor] = {}
        self._views: dict[int, tuple[Any, Any]] = {}
        """By a slice's id, its operator and arguments."""

    def widened(self, weight: torch.Tensor) -> torch.Tensor:
        wide = weight.float()
        self._stored[id(wide)] = weight
        return wide

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is aten.embedding.default and args[0].dtype == torch.float32:
            with self:
                if id(args[0]) in self._stored:
                    return aten.embedding(self._stored[id(args[0])], args[1]).float()
                if self._narrows_tables and args[0].numel() >= _LEAST_NARROW_TABLE:
                    return aten.embedding(args[0].bfloat16(), args[1]).float()
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if op in _SCATTERS:
            self._views[id(result)] = op, args
        return result

    def _write(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor:
        """A write to a slice gives its base a new value too."""
        bases, part = [], args[0]
        while id(part) in self._views:
            view, (part, *place) = self._views[id(part)]
            bases.append((self.named(part), _SCATTERS[view], place))
        target = part = super()._write(op, args, kwargs)
        for base, scatter, place in bases:
            self._names[id(base.value)] = base
            with self:
                whole = self.named(scatter(base.value, part, *place))
            part, self._names[id(base.value)] = base.value, Named(whole.name, base.value)
        return target

    def enter(self, path: str, *_: Any) -> None:
        self.prefix = path


def _looked_up(operations: Sequence[Operation]) -> set[str]:
    return {each.arguments["weight"].name for each in operations if each.op is aten.embedding.default}


class Tracer:
    """`typical` has the dynamic sizes, each with the value that schedules should suit."""

    def __init__(self, step: Step, typical: Mapping[str, int], narrows_tables: bool) -> None:
        self._step, self._typical, self._narrows_tables = step, typical, narrows_tables
        # The trace sees distinct values above 1, so that no strides or sizes agree by chance.
        self._mode, self.sizes = private.new_sizes({name: 3 + 2 * i for i, name in enumerate(typical)})

    def trace(
        self,
        function: Callable[..., Sequence[torch.Tensor]],
        layouts: Mapping[str, Layout],
        written: Collection[str] = (),
        disallowed: Collection[str] = (),
    ) -> Trace:
        graph, model = torch.fx.Graph(), self._step.model
        with self._mode:
            given = {name: torch.empty(shape, dtype=dtype) for name, (shape, dtype) in layouts.items()}
        weights = tensors_of(model)
        nodes = [_placeholder(graph, name, x) for name, x in (given | weights).items()]
        recorder = _ModelRecorder([Named(n.name, n.meta["val"]) for n in nodes], self._narrows_tables)
        results = self._record(recorder, function, list(given.values()))
        symbols = Symbols(graph)
        outputs = [_placeholder(graph, f"output_{i}", x) for i, x in enumerate(results)]
        ends = [copy_of(recorder.named(x), Named(n.name, x)) for n, x in zip(outputs, results, strict=True)]
        needed = {node.name for node in outputs}
        operations = needed_operations([*recorder.operations, *ends], needed)
        for name in set(map(bare_name, disallowed)) & {bare_name(str(each.op)) for each in operations}:
            raise UnsupportedError(f"the options disallow {name}, and a generator leaves nothing to PyTorch")

        description = Description(symbols, axes={expression_of(n) for x in given.values() for n in x.shape})
        for node in nodes[: len(given)]:
            description.add_source(node, "input", _row_major(node), is_written=node.name in written)
        used = [node for node in nodes[len(given) :] if node.name in needed]
        looked_up = _looked_up(operations)
        tables = [i for i, node in enumerate(used) if node.name in looked_up or node.meta["val"].ndim == 3]
        for i, node in enumerate(used):
            description.add_source(node, "weight", lasts=i in tables)
        self._add_guards(description, symbols)
        for operation in operations:
            name = next(result.name for result in operation.results if result).partition("/")[0]
            description.add_operations(name, [operation], needed)
        for node in outputs:
            description.add_output(node, _row_major(node))
        for name, size in self.sizes.items():
            description.sizes.used.get(size.node.expr, {}).update(name=name, hint=self._typical[name])
        return Trace(description.to_json(), [node.meta["val"] for node in used], tables)

    def _record(self, recorder: _ModelRecorder, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        step = self._step
        hooks = [
            module.register_forward_pre_hook(functools.partial(recorder.enter, path))
            for path, module in step.model.named_modules()
            if path
        ]
        try:
            with private.tracing_with(self._mode), tracing_for_strop(), torch.no_grad(), recorder:
                narrow = {name: x for name, x in tensors_of(step.model).items() if x.dtype in _HALVES}
                step.replaced = {name: recorder.widened(x) for name, x in narrow.items()}
                return function(*inputs)
        except private.DATA_DEPENDENCE as error:
            raise UnsupportedError(f"the code of {recorder.prefix} depends on a tensor's values") from error
        except UnsupportedError as error:
            raise UnsupportedError(f"{recorder.prefix}: {error}") from error
        finally:
            step.replaced = {}
            for hook in hooks:
                hook.remove()

    def _add_guards(self, description: Description, symbols: Symbols) -> None:
        """Each is checked on every call, but one that a single token breaks makes the program useless."""
        ones = dict.fromkeys(symbols.sources, 1)
        for name, size in self.sizes.items():
            if size.node.expr not in ones or symbols.describe(size.node.expr)["min"] > 1:
                raise UnsupportedError(f"its code holds only for some numbers of {name}")
        for guard in symbols.guards():
            if not guard.subs(ones):
                raise UnsupportedError(f"its code holds only where {symbols.spell(guard)}")
            description.add_check(guard)


def _placeholder(graph: torch.fx.Graph, name: str, value: torch.Tensor) -> torch.fx.Node:
    node = graph.placeholder(name)
    node.meta["val"] = value
    return node


def _row_major(node: torch.fx.Node) -> list[int]:
    return list(range(node.meta["val"].ndim))
