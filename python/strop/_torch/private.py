"""All that strop uses of PyTorch's private and experimental interfaces. A new PyTorch breaks this file first.

The benchmark's own processes import it too, so it changes nothing in PyTorch until it is asked to.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import torch
import torch.fx.experimental._config as tracing_config
from torch._C import DispatchKey, ScriptFunction, ScriptMethod
from torch._C._dynamo.guards import (  # type: ignore[attr-defined]
    TensorGuards,
    _empty_strided_cpu,
    _empty_strided_cuda,
)
from torch._C._profiler import _RecordFunctionFast
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo import convert_frame
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import innermost_backend
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.source import ConstantSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.builder import VariableBuilder
from torch._functorch import partitioners
from torch._functorch._aot_autograd import runtime_wrappers
from torch._functorch._aot_autograd.schemas import OutputType, PlainTensorMeta
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import is_non_overlapping_and_dense_or_false, suggest_memory_format
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.autograd import forward_ad, profiler
from torch.fx._lazy_graph_module import _LazyGraphModule as LazyGraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    GuardOnDataDependentSymNode,
    ShapeEnv,
    free_symbols,
    guard_or_false,
    guard_scalar,
    has_free_unbacked_symbols,
)
from torch.jit._freeze import optimize_for_inference
from torch.jit._fuser import optimized_execution
from torch.jit._script import RecursiveScriptModule
from torch.jit._serialization import load as load_torchscript
from torch.jit._trace import trace as trace_torchscript
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass,
)
from torch.utils._sympy.functions import FloorDiv, Max, Min
from torch.utils._sympy.printers import PythonPrinter

__all__ = [
    "DataDependentOutputException",
    "DispatchKey",
    "DynamicOutputShapeException",
    "FakeTensor",
    "FakeTensorMode",
    "FloorDiv",
    "GuardOnDataDependentSymNode",
    "HigherOrderOperator",
    "LazyGraphModule",
    "Max",
    "Min",
    "OpOverload",
    "OpOverloadPacket",
    "PythonPrinter",
    "RecursiveScriptModule",
    "ScriptFunction",
    "ScriptMethod",
    "ShapeEnv",
    "TorchDispatchMode",
    "TorchDynamoException",
    "aot_autograd",
    "decomposition_table",
    "enable_python_dispatcher",
    "free_symbols",
    "guard_or_false",
    "guard_scalar",
    "has_free_unbacked_symbols",
    "is_non_overlapping_and_dense_or_false",
    "is_traceable_wrapper_subclass",
    "load_torchscript",
    "make_boxed_func",
    "make_fx",
    "min_cut_rematerialization_partition",
    "optimize_for_inference",
    "optimized_execution",
    "pytree",
    "suggest_memory_format",
    "trace_torchscript",
    "upsample_compute_output_size",
]

# Tensors and their memory.


def _address_in_pytorch_2_11(x: torch.Tensor) -> int:
    return int(torch._C._data_address(x) + x.storage_offset() * x.itemsize)  # type: ignore[attr-defined]


address_of: Callable[[torch.Tensor], int] = getattr(torch.Tensor, "const_data_ptr", _address_in_pytorch_2_11)
"""`data_ptr` would clear the mark by which weights are watched."""
is_copy_on_write = torch._C._is_cow_tensor


without_torch_functions = torch._C.DisableTorchFunction


lazy_clone = torch._lazy_clone
address_of_storage = torch._C._storage_address  # type: ignore[attr-defined]


def allocator_for(device: torch.device | None) -> Callable[..., torch.Tensor]:
    """It takes a shape, strides and a type. The quick one for CUDA knows only the current device."""
    if device is None or device.type == "cpu":
        return _empty_strided_cpu  # type: ignore[no-any-return]
    if torch.cuda.device_count() == 1:
        return _empty_strided_cuda  # type: ignore[no-any-return]
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def make_copy_on_write(tensor: torch.Tensor) -> bool:
    """False for memory that PyTorch only borrows."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


@functools.cache
def _aten_library() -> torch.library.Library:
    return torch.library.Library("aten", "IMPL")


def before_lazy_clones(notice: Callable[[torch.Tensor], None]) -> None:
    original = native_kernel(torch.ops.aten._lazy_clone.default, DispatchKey.CompositeExplicitAutograd)

    def kernel(tensor: torch.Tensor) -> Any:
        notice(tensor)
        return original(tensor)

    for key in ("CPU", "CUDA"):
        _aten_library().impl("_lazy_clone", kernel, key)


def after_graph_replays(notice: Callable[[], None]) -> None:
    original = torch.cuda.CUDAGraph.replay

    @functools.wraps(original)
    def replay(graph: Any) -> None:
        original(graph)
        notice()

    torch.cuda.CUDAGraph.replay = replay  # type: ignore[method-assign, assignment]


def references_to(tensor: torch.Tensor) -> int:
    """Those of C++. All of Python's count as one."""
    return int(tensor._use_count())


def references_besides_autograd(tensor: torch.Tensor) -> int:
    """A leaf's accumulator lasts as long as any graph that leads to it. It is made here, to be sure of it."""
    if references_to(tensor) == 1 or not (tensor.requires_grad and tensor.is_leaf) or tensor.is_inference():
        return references_to(tensor)
    with torch.inference_mode(False):
        _edge = torch.autograd.graph.get_gradient_edge(tensor)
    return references_to(tensor) - 1


def references_to_storage(tensor: torch.Tensor) -> int:
    """Those of tensors, and of slices of the storage. That of Python's own storage object is left out."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)) - 1


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def storage_address(tensor: torch.Tensor) -> int | None:
    """As `storage_identity`, but for tensors of any kind, and without making an object for the storage."""
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return None if is_wrapper or not torch._C._has_storage(tensor) else torch._C._storage_address(tensor)  # type: ignore[attr-defined]


def is_plain_cpu_tensor(tensor: torch.Tensor) -> bool:
    """Whether it has an address."""
    keys = torch._C._dispatch_keys(tensor)
    return keys.has(DispatchKey.CPU) and not any(map(keys.has, _WITHOUT_ADDRESS))


_WITHOUT_ADDRESS = (DispatchKey.Python, DispatchKey.Functionalize, DispatchKey.ZeroTensor)


def tensors_in_slots(scripts: Sequence[Any]) -> Iterator[torch.Tensor]:
    """A tensor for each attribute of these TorchScript modules that is one."""
    for module in {hash(script._c): script._c for script in scripts if "_c" in vars(script)}.values():
        attributes = torch._C._jit_debug_module_iterators(module)["named_attributes"]  # type: ignore[attr-defined]
        yield from (value for _, value in attributes if isinstance(value, torch.Tensor))


def move_to_own_memory(tensor: torch.Tensor) -> None:
    """The old memory is kept, since another thread may be reading it. PyTorch 2.11 cannot move a storage, so
    there a tensor gets another, unless that would part it from a view."""
    storage: Any = tensor.untyped_storage()
    if hasattr(storage, "_swap_data_ptr_"):
        storage.strop_mapping = storage.clone()
        storage._swap_data_ptr_(storage.strop_mapping)
    elif references_to_storage(tensor) == 1:
        moved: Any = storage.clone()
        moved.strop_mapping = storage
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = tensor.new_empty(0).set_(
                moved, tensor.storage_offset(), tensor.shape, tensor.stride()
            )


def storage_identity(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else None


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def check_for_tensors_like(examples: Sequence[torch.Tensor]) -> Any:
    """A fast function that says whether others are like these in all but their data."""
    return TensorGuards(*examples, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


# The batches of autograd's own `vmap`. Each that is nested has a higher level.

_BATCH_LEVELS = 64


def remove_batch_level(value: Any, level: int) -> torch.Tensor | None:
    """The whole batch along axis 0, or None if the value is not batched at this level."""
    if not _is_batched(value):
        return None
    # Only a tensor that lacks the level is expanded to the size that is given.
    batch, other = (torch._remove_batch_dim(value, level, size, 0) for size in (1, 2))
    return batch if len(batch) == len(other) else None


def add_batch_level(batch: torch.Tensor, level: int) -> torch.Tensor:
    return torch._add_batch_dim(batch, 0, level)


def innermost_batch_level(values: Sequence[Any]) -> int | None:
    batched = filter(_is_batched, values)
    levels = (n for x in batched for n in range(_BATCH_LEVELS) if remove_batch_level(x, n) is not None)
    return max(levels, default=None)


def _is_batched(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_legacy_batchedtensor(value)


# Operators.

ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default
BATCH_NORM = torch.ops.aten._native_batch_norm_legit_functional.default
FETCH_NUMBER = torch.ops.aten._local_scalar_dense.default
PAD_CIRCULAR = torch.ops.aten._pad_circular.default
SAFE_SOFTMAX = torch.ops.aten._safe_softmax.default
INVOKE_SUBGRAPH = torch.ops.higher_order.invoke_subgraph

all_operator_names = torch._C._dispatch_get_all_op_names
outside_dispatch_modes = _disable_current_modes


def schema_of(op: Any) -> Any:
    return op._schema


def is_composite(op: Any) -> bool:
    return bool(op._can_decompose())


def unwrapped_operator(operator: Any) -> Any:
    """The overload behind the result of `torch.library.custom_op`; anything else as it is."""
    return getattr(operator, "_opoverload", operator)


def register_quantized_operators() -> None:
    import torch.ao.quantization.fx._decomposed  # noqa: F401


def python_kernels(op: Any) -> dict[Any, Callable[..., Any]]:
    return dict(op.py_kernels)


def native_kernel(op: Any, key: Any) -> Callable[..., Any]:
    """`key` must be the very one that it was registered for. Any other would give a silent fallback."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        raise RuntimeError(f"this PyTorch has no kernel of {op} for {key}")
    return functools.partial(op._op_dk, key)


def set_python_kernel(op: Any, key: Any, kernel: Callable[..., Any]) -> None:
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()


# The calling thread's modes.


def current_stream(device: torch.device) -> int:
    return int(torch._C._cuda_getCurrentRawStream(device.index or 0))


is_any_autocast_enabled = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
profiler_event = _RecordFunctionFast


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def has_hooks_on_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_recorded_or_transformed() -> bool:
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )


# Tracing.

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


# Dynamo.

reset_dynamo = torch._dynamo.reset


def changes_nothing(node: torch.fx.Node) -> bool:
    """Whether it only logs, or turns off gradients that are off."""
    if node.target is torch._C._set_grad_enabled:
        return not node.args[0] and not torch.is_grad_enabled()
    return node.target is torch._C._log_api_usage_once


def is_static_input(node: torch.fx.Node) -> bool:
    """Whether it is a parameter, a buffer, or marked as having a fixed address."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


mark_dynamic_axes: Callable[[torch.Tensor, set[int]], None] = getattr(
    runtime_wrappers, "mark_dynamo_propagated_dynamic_indices", None
) or getattr(runtime_wrappers, "maybe_mark_dynamic_helper")  # noqa: B009 - its name before PyTorch 2.16


def backend_being_traced_for() -> str | None:
    try:
        backend = InstructionTranslator.current_tx().output.compiler_fn
    except AttributeError:  # Dynamo is not tracing
        return None
    splitter = getattr(backend, "__self__", None)  # within DDP, a backend is called through one of Dynamo's
    return getattr(getattr(splitter, "backend_compile_fn", backend), "__name__", None)


def allow_recurrent_layers_for(backend: str) -> None:
    """Dynamo hands them to no backend unless `allow_rnn` is set. Setting it for good would hold for this
    thread alone, and also for other backends, which cannot train them."""
    original = VariableBuilder.wrap_module

    def wrap_module(builder: Any, module: torch.nn.Module) -> Any:
        if not isinstance(module, torch.nn.RNNBase) or backend_being_traced_for() != backend:
            return original(builder, module)
        with torch._dynamo.config.patch(allow_rnn=True):
            return original(builder, module)

    VariableBuilder.wrap_module = wrap_module  # type: ignore[method-assign, assignment]


def when_dynamo_gives_up(backend: str, notice: Callable[[CodeType, str, dict[str, Any]], None]) -> None:
    """`notice` gets a function that has been compiled too often for this backend, the name of the limit, and
    the backend's options. Dynamo itself only logs that."""
    original = convert_frame.exceeds_recompile_limit  # type: ignore[attr-defined]

    def exceeds(*args: Any) -> Any:
        is_exceeded, limit = result = original(*args)
        caller = sys._getframe(1).f_locals if is_exceeded else {}
        compiler = innermost_backend(caller["compiler_fn"]) if is_exceeded else None
        if getattr(compiler, "compiler_name", None) == backend:
            notice(caller["code"], limit, getattr(compiler, "kwargs", {}).get("options", {}))
        return result

    convert_frame.exceeds_recompile_limit = exceeds  # type: ignore[attr-defined, assignment]


def is_compiled_by_dynamo(function: Any) -> bool:
    """Whether it is the result of `torch.compile`, or a module that was compiled in place."""
    called = getattr(function, "_compiled_call_impl", None) or getattr(function, "forward", function)
    return hasattr(called, "_torchdynamo_orig_callable")


def is_compiled_call(frame: FrameType) -> bool:
    return frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(torch._dynamo.eval_frame)


def owner_of_compiled_call(frame: FrameType) -> Any:
    """What stays the same for all calls of one result of `torch.compile`."""
    return frame.f_locals["self"]


def ends_in_graph_break(module: torch.fx.GraphModule) -> bool:
    return getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False)


# Peers of the benchmark.

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
torchscript_has_llvm = torch._C._llvm_enabled


def configure_inductor(**settings: Any) -> None:
    from torch._inductor import config

    for name, value in settings.items():
        setattr(config, name, value)


def inductor_has_vectors() -> bool:
    from torch._inductor import cpu_vec_isa

    return bool(cpu_vec_isa.pick_vec_isa())


def inductor_code(compiled: Callable[..., Any], inputs: Sequence[Any]) -> str:
    from torch._inductor.utils import run_and_get_code

    return "\n".join(run_and_get_code(compiled, *inputs)[1])
