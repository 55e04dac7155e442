"""Fake tensors, symbolic sizes and AOTAutograd."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.fx.experimental._config as tracing_config
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._functorch import partitioners
from torch._functorch._aot_autograd.schemas import OutputType, PlainTensorMeta
from torch._ops import OpOverload
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    GuardOnDataDependentSymNode,
    ShapeEnv,
)
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    _disable_current_modes,
)

from strop._torch.private.operators import is_any_autocast_enabled, without_autocast
from strop._torch.private.tensors import without_torch_functions

function_from_graph = torch._C._create_function_from_graph


def fake_mode_of(graph: torch.fx.Graph, field: str = "val") -> Any:
    values = (leaf for node in graph.nodes for leaf in pytree.tree_leaves(node.meta.get(field)))
    return next((value.fake_mode for value in values if isinstance(value, FakeTensor)), None)


def fake_like(tensor: FakeTensor) -> torch.Tensor:
    """Another object for the same fake tensor."""
    with tensor.fake_mode:
        return tensor.detach().requires_grad_(tensor.requires_grad)


def guards_on(sizes: Iterable[Any]) -> list[Any]:
    """All that their environment has, in the order in which they were added."""
    return next(([guard.expr for guard in size.node.shape_env.guards] for size in sizes), [])


def range_of_size(size: Any) -> Any:
    return size.node.shape_env.bound_sympy(size.node.expr)


def settings_that_steer_tracing() -> Any:
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),  # by which a convolution picks its kernel, and so its strides
        torch.are_deterministic_algorithms_enabled(),
        torch._C._get_mkldnn_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
        torch._C._get_math_sdp_allow_fp16_bf16_reduction(),
        tracing_config.backed_size_oblivious,
    )


def trace_on_fake_tensors(function: Callable[..., Any], examples: Sequence[torch.Tensor]) -> Any:
    return make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)


def wrap_fake_dispatch(wrapper: Callable[..., Any]) -> None:
    """It gets a function that gives an operator's fake results, and then the operator and its arguments."""
    original = FakeTensorMode.dispatch

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return wrapper(functools.partial(original, mode, op, types, args, kwargs), op, args, kwargs or {})

    FakeTensorMode.dispatch = dispatch


def after_traced_writes(revise: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
    """Tracing replaces a write by a new value. `revise` gets the written tensor and that value, and may give
    another."""
    original = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = original(mode, op, types, args, kwargs)
        is_write = (
            isinstance(op, OpOverload) and op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        )
        for target in pytree.tree_leaves(result) if is_write else ():
            if not isinstance(target, FunctionalTensor):
                continue
            value = torch._from_functional_tensor(target.elem)
            if (revised := revise(target, value)) is not value:
                torch._functionalize_replace(target.elem, revised)
                torch._functionalize_commit_update(target.elem)
                torch._functionalize_sync(target.elem)
        return result

    FunctionalTensorMode.__torch_dispatch__ = dispatch  # type: ignore[method-assign, assignment]


@contextlib.contextmanager
def on_real_tensors() -> Iterator[None]:
    """Within a trace, operators run as they would outside it."""
    with _disable_current_modes(), no_python_dispatcher(), without_torch_functions(), without_autocast():
        yield


def always_save(more: Callable[[Sequence[torch.fx.Node]], Sequence[torch.fx.Node]]) -> None:
    """`more` gets the nodes of the forward pass. The min-cut partitioner will save the nodes that it gives,
    if the backward pass reads them. Its own tags do not hold under a memory budget."""
    original = partitioners.choose_saved_values_set

    def choose(graph: torch.fx.Graph, nodes: Any, *args: Any, **kwargs: Any) -> list[torch.fx.Node]:
        return list(dict.fromkeys([*original(graph, nodes, *args, **kwargs), *more(nodes.required_fw_nodes)]))

    partitioners.choose_saved_values_set = choose  # type: ignore[assignment]


def record_source_lines(function: Callable[..., Any]) -> None:
    """Tracing records them only in functions that are named forward, or registered."""
    if hasattr(function, "__code__") and hasattr(torch.fx.proxy, "_register_stack_trace_anchor"):
        torch.fx.proxy._register_stack_trace_anchor(function)


def letting_sizes_be_one() -> Any:
    """By default, tracing assumes without a word that no dynamic size is ever 1."""
    return tracing_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def new_sizes(examples: Mapping[str, int]) -> tuple[FakeTensorMode, dict[str, Any]]:
    """Sizes of 1 or more, and a mode for fake tensors that have them."""
    environment, sizes = ShapeEnv(specialize_zero_one=False, duck_shape=False), {}
    for name, example in examples.items():
        symbol = environment.create_symbol(example, ConstantSource(name), DimDynamic.DYNAMIC)
        environment.constrain_symbol_range(symbol, 1, sys.maxsize)
        sizes[name] = environment.create_symintnode(symbol, hint=example)
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=environment, static_shapes=True), sizes


DATA_DEPENDENCE = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)


class _WithoutInnerGuards(torch.overrides.TorchFunctionMode):
    """PyTorch's functions branch on sizes to choose strides and copies, of which the importer knows nothing.
    It checks each result's shape itself, so only the branches of the caller's own code need guards."""

    def __init__(self, environment: Any) -> None:
        super().__init__()
        self._environment = environment

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self._environment.suppress_guards():
            return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def tracing_with(mode: FakeTensorMode) -> Iterator[None]:
    """As within `torch.export`, libraries then leave out their checks of values."""
    compiling = getattr(torch.compiler, "_compile_session_context", contextlib.nullcontext)
    with (
        compiling(),
        mode,
        enable_python_dispatcher(),
        without_autocast(),
        _WithoutInnerGuards(mode.shape_env),
    ):
        yield


@contextlib.contextmanager
def before_fake_kernel(op: OpOverload, first: Callable[..., Any]) -> Iterator[None]:
    """`first` works out the result's shape, unless it returns None."""
    usual = op_implementations_dict[op]

    def kernel(mode: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        result = first(*args, **kwargs)
        return usual(mode, func, *args, **kwargs) if result is None else result

    op_implementations_dict[op] = kernel
    try:
        yield
    finally:
        op_implementations_dict[op] = usual


def size_like(other: torch.SymInt, expression: Any, example: int) -> Any:
    """A size over the same symbols as `other`."""
    node: Any = other.node
    return node.shape_env.create_symintnode(expression, hint=example)


def saving_tensors_for_strop() -> Any:
    """A backward pass leaves the saved tensors unchanged, so `retain_graph` works. An activation that a
    matmul reads is computed again, which costs a percent of a step and saves a third of its memory."""
    return torch._functorch.config.patch(donated_buffer=False, ban_recompute_materialized_backward=False)


def donate_no_saved_tensors() -> None:
    """Unless told, AOTAutograd refuses `retain_graph` after a first backward pass without it."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    metadata.bw_donated_idxs = []


def emptying_its_list(module: torch.fx.GraphModule) -> Callable[[list[Any]], Any]:
    """A copy of the module that takes its inputs out of one list, so each is freed after its last use."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    return torch.fx.GraphModule(module, graph).forward


def marked_as_boxed(function: Any) -> Any:
    """AOTAutograd then passes it such a list."""
    function._boxed_call = True
    return function


@contextlib.contextmanager
def tracing_context(fake_mode: FakeTensorMode) -> Iterator[None]:
    with torch._guards.tracing(torch._guards.TracingContext(fake_mode)):
        yield


class Traced:
    """What AOTAutograd has found out about the graph that it is handing to a compiler."""

    def __init__(self) -> None:
        metadata: Any = torch._guards.TracingContext.get().fw_metadata
        self.written: set[int] = set(metadata.mutated_inp_runtime_indices)
        """The positions of the inputs that it writes to."""
        self.returns_writes_first = not metadata.tokens and not any(
            info.mutates_metadata for info in metadata.input_info
        )
        """Whether its first outputs are the new values of those, and nothing else of them changes."""
        self.weights: set[int] = set(metadata.static_input_indices)
        self.needs_wrapper = bool(
            self.written
            or any(output.output_type is not OutputType.non_alias for output in metadata.output_info)
            or any(not isinstance(output, PlainTensorMeta) for output in metadata.subclass_fw_graph_out_meta)
            or metadata.dynamic_outputs
            or metadata.tokens
            or metadata.grad_enabled_mutation is not None
            or is_any_autocast_enabled()
        )
        """Whether its own wrapper does more than pass inputs and outputs on."""


def keep_checks_of_factorisations(applies: Callable[[], bool]) -> None:
    """PyTorch 2.11 takes them for dead code, and a singular matrix would then raise nothing."""
    original, check = torch.fx.Node.is_impure, torch.ops.aten._linalg_check_errors.default

    def is_impure(node: torch.fx.Node, *args: Any, **kwargs: Any) -> bool:
        return (node.target is check and applies()) or original(node, *args, **kwargs)

    torch.fx.Node.is_impure = is_impure  # type: ignore[method-assign, assignment]
