"""TorchScript as a graph of ATen operators."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from strop._errors import InputError, UnsupportedError
from strop._torch import private
from strop._torch.private import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    ScriptFunction,
    ScriptMethod,
    enable_python_dispatcher,
    optimized_execution,
    pytree,
)
from strop._torch.whole import tracing_for_strop

SCRIPTS = (ScriptFunction, ScriptMethod)

_UNTRACEABLE = {
    # Effects, which a trace would have once and not record.
    *("prim::SetAttr", "prim::Print", "prim::PythonOp", "aten::manual_seed", "aten::save"),
    *("aten::requires_grad_", "aten::backward", "aten::grad"),
    # Facts that are no part of a signature.
    *("aten::is_grad_enabled", "prim::requires_grad", "prim::grad", "prim::id"),
    *("aten::storage_offset", "aten::as_strided", "aten::is_set_to"),
    # Modules that are chosen at run time.
    *("prim::CallMethod", "prim::ModuleContainerIndex"),
}


def script_of(model: Any) -> Any:
    """The TorchScript function or method that calling `model` runs, if there is one."""
    script = model.forward if isinstance(model, torch.jit.ScriptModule) else model
    return script if isinstance(script, SCRIPTS) else None


def parameters_of(script: Any) -> list[Any]:
    return list(script.schema.arguments[isinstance(script, ScriptMethod) :])


def _nodes_in(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes_in(inner)


def _changes_a_container(node: Any) -> bool:
    """One that the code did not make for itself."""
    target = next(node.inputs(), None)
    if target is None or target.type().kind() not in ("ListType", "DictType"):
        return False
    return "!" in node.schema() and target.node().kind() not in ("prim::ListConstruct", "prim::DictConstruct")


def _require_traceable(graph: Any) -> None:
    takes_container = any(
        re.search(r"List\[|Dict\[", value.type().annotation_str) for value in graph.inputs()
    )
    for node in _nodes_in(graph):
        if node.kind() in _UNTRACEABLE:
            raise UnsupportedError(f"{node.kind()} is not implemented")
        if node.kind() in ("aten::__is__", "aten::__isnot__") and all(
            x.type().kind() != "NoneType" for x in node.inputs()
        ):
            raise UnsupportedError("comparing tensors by identity is not implemented")
        if takes_container and _changes_a_container(node):
            raise UnsupportedError(
                "changing a list or dictionary that may outlive the call is not implemented"
            )


class PureScript:
    """A function or method, with its module's attributes as further arguments. It keeps neither alive."""

    def __init__(self, script: Any) -> None:
        graph = script.inlined_graph.copy()
        self._parameters = parameters_of(script)
        self._modules: list[tuple[int, str]] = []
        self._attributes: list[tuple[int, str]] = []
        """Each is an owner and a name. Owner 0 is the method's module, and n is `_modules[n - 1]`."""
        if isinstance(script, ScriptMethod):
            self._lift_attributes(graph, next(graph.inputs()), 0, {})
            graph.eraseInput(0)
        _require_traceable(graph)
        self.function = private.function_from_graph("pure", graph)

    def _lift_attributes(self, graph: Any, module: Any, owner: int, lifted: dict[Any, Any]) -> None:
        for node in [use.user for use in module.uses()]:
            if node.kind() != "prim::GetAttr":
                raise UnsupportedError(f"passing a module to {node.kind()} is not implemented")
            key, value = (owner, node.s("name")), node.output()
            if value.type().kind() == "ClassType":
                if key not in self._modules:
                    self._modules.append(key)
                self._lift_attributes(graph, value, self._modules.index(key) + 1, lifted)
            else:
                if key not in lifted:
                    lifted[key] = graph.addInput().setType(value.type())
                    self._attributes.append(key)
                value.replaceAllUsesWith(lifted[key])
            node.destroy()

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = self._parameters[len(args) :]
        names = {p.name for p in rest}
        if (
            len(args) > len(self._parameters)
            or not {p.name for p in rest if not p.has_default_value()} <= kwargs.keys() <= names
        ):
            raise InputError(
                f"the inputs do not match the parameters ({', '.join(p.name for p in self._parameters)})"
            )
        return [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]

    def attributes(self, script: Any) -> list[Any]:
        """As they are now."""
        owners = [script.owner] if self._attributes else []
        for owner, name in self._modules if owners else ():
            owners.append(owners[owner].getattr(name))
        return [owners[owner].getattr(name) for owner, name in self._attributes]


@dataclasses.dataclass
class Trace:
    module: torch.fx.GraphModule
    """From the tensors among the leaves of the arguments, to those among the leaves of the result."""
    examples: list[torch.Tensor]
    """Fake ones, which share no memory."""
    fake_mode: FakeTensorMode
    function: Callable[..., list[torch.Tensor]]
    """The same in TorchScript's interpreter. Unlike `module`, it holds with gradients too."""
    _result: Any

    def result(self, tensors: Sequence[torch.Tensor]) -> Any:
        leaves, structure = self._result
        remaining = iter(tensors)
        return structure.unflatten([next(remaining) if leaf is torch.Tensor else leaf for leaf in leaves])


def trace(pure: PureScript, arguments: Sequence[Any], fake_mode: FakeTensorMode) -> Trace:
    """For these sizes and strides of the tensors, and these values of all else."""
    leaves, structure = pytree.tree_flatten(list(arguments))
    result: list[Any] = []

    def flat(*tensors: torch.Tensor) -> list[torch.Tensor]:
        remaining = iter(tensors)
        given = structure.unflatten([next(remaining) if isinstance(x, torch.Tensor) else x for x in leaves])
        with optimized_execution(False):
            returned, shape = pytree.tree_flatten(pure.function(*given))
        result[:] = [torch.Tensor if isinstance(x, torch.Tensor) else x for x in returned], shape
        return [x for x in returned if isinstance(x, torch.Tensor)]

    def examples() -> list[torch.Tensor]:
        with fake_mode:
            tensors = (x for x in leaves if isinstance(x, torch.Tensor))
            return [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) for x in tensors]

    with tracing_for_strop(), enable_python_dispatcher(), torch.no_grad():
        try:
            module = private.trace_on_fake_tensors(flat, examples())
        except (
            RuntimeError,
            torch.jit.Error,
            DataDependentOutputException,
            DynamicOutputShapeException,
        ) as error:
            cause = [*re.findall(r"^\w*(?:Error|Exception): (.*)", str(error), re.MULTILINE), str(error)][0]
            raise UnsupportedError(
                f"it cannot be traced without its data ({cause.splitlines()[0]})"
            ) from error
    return Trace(module, examples(), fake_mode, flat, result)


class ScriptAsModule(torch.nn.Module):
    """What `torch.export` can take in a script's place, for inputs like these."""

    def __init__(self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self._pure = PureScript(script)
        attributes = self._pure.attributes(script)
        arguments = [*self._pure.arguments(args, kwargs), *attributes]
        self._trace = trace(self._pure, arguments, FakeTensorMode(allow_non_fake_inputs=True))
        self.traced = self._trace.module
        for number, tensor in enumerate(
            x for x in pytree.tree_leaves(attributes) if isinstance(x, torch.Tensor)
        ):
            self.register_buffer(f"attribute_{number}", tensor.detach())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = [
            x for x in pytree.tree_leaves(self._pure.arguments(args, kwargs)) if isinstance(x, torch.Tensor)
        ]
        return self._trace.result(self.traced(*given, *self.buffers(recurse=False)))
