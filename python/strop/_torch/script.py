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
    """Without a method's `self`."""
    parameters = list(script.schema.arguments)
    return parameters[1:] if isinstance(script, ScriptMethod) else parameters


def _nodes_in(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes_in(inner)


def _changes_a_container(node: Any) -> bool:
    """Whether the node writes to a list or dictionary that the code did not make for itself."""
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
        is_identity_test = node.kind() in ("aten::__is__", "aten::__isnot__")
        if is_identity_test and all(x.type().kind() != "NoneType" for x in node.inputs()):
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
        """One value for each parameter, with the defaults filled in."""
        rest = self._parameters[len(args) :]
        allowed, required = {p.name for p in rest}, {p.name for p in rest if not p.has_default_value()}
        if len(args) > len(self._parameters) or not required <= kwargs.keys() <= allowed:
            raise InputError(
                f"the inputs do not match the parameters ({', '.join(p.name for p in self._parameters)})"
            )
        return [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]

    def attributes(self, script: Any) -> list[Any]:
        """Their present values."""
        if not self._attributes:
            return []
        owners = [script.owner]
        for owner, name in self._modules:
            owners.append(owners[owner].getattr(name))
        return [owners[owner].getattr(name) for owner, name in self._attributes]


def tensors_among(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Template:
    """A nested value without its tensors."""

    def __init__(self, tree: Any) -> None:
        leaves, self._structure = pytree.tree_flatten(tree)
        self._leaves = [torch.Tensor if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]

    def filled(self, tensors: Sequence[torch.Tensor]) -> Any:
        remaining = iter(tensors)
        return self._structure.unflatten([next(remaining) if x is torch.Tensor else x for x in self._leaves])


@dataclasses.dataclass
class Trace:
    module: torch.fx.GraphModule
    """From the tensors among the leaves of the arguments, to those among the leaves of the result."""
    examples: list[torch.Tensor]
    """Fake ones, which share no memory."""
    fake_mode: FakeTensorMode
    function: Callable[..., list[torch.Tensor]]
    """The same in TorchScript's interpreter. Unlike `module`, it holds with gradients too."""
    result: Callable[[Sequence[torch.Tensor]], Any]
    """From the tensors that either gives, to the script's own nested result."""


def _cause_of(error: Exception) -> str:
    """TorchScript puts a traceback of its own in front of the line that says what happened."""
    found = re.search(r"^\w*(?:Error|Exception): (.+)", str(error), re.MULTILINE)
    return found[1] if found else str(error).strip().partition("\n")[0]


def trace(pure: PureScript, arguments: Sequence[Any], fake_mode: FakeTensorMode) -> Trace:
    """For these sizes and strides of the tensors, and these values of all else."""
    given, tensors = _Template(list(arguments)), tensors_among(list(arguments))
    result = _Template(None)

    def flat(*inputs: torch.Tensor) -> list[torch.Tensor]:
        nonlocal result
        with optimized_execution(False):
            returned = pure.function(*given.filled(inputs))
        result = _Template(returned)
        return tensors_among(returned)

    def examples() -> list[torch.Tensor]:
        with fake_mode:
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
            raise UnsupportedError(f"it cannot be traced without its data ({_cause_of(error)})") from error
    return Trace(module, examples(), fake_mode, flat, lambda outputs: result.filled(outputs))


class ScriptAsModule(torch.nn.Module):
    """What `torch.export` can take in a script's place, for inputs like these."""

    def __init__(self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self._pure = PureScript(script)
        attributes = self._pure.attributes(script)
        arguments = [*self._pure.arguments(args, kwargs), *attributes]
        self._trace = trace(self._pure, arguments, FakeTensorMode(allow_non_fake_inputs=True))
        self.traced = self._trace.module
        for number, tensor in enumerate(tensors_among(attributes)):
            self.register_buffer(f"attribute_{number}", tensor.detach())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = tensors_among(self._pure.arguments(args, kwargs))
        return self._trace.result(self.traced(*given, *self.buffers(recurse=False)))
