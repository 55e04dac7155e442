"""What strop uses as PyTorch defines it."""

from torch._C import DispatchKey, ScriptFunction, ScriptMethod
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import is_non_overlapping_and_dense_or_false, suggest_memory_format
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.fx._lazy_graph_module import _LazyGraphModule as LazyGraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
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
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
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
