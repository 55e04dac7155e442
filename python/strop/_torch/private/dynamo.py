"""Hooks into Dynamo, and what it notes on a graph."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._dynamo.eval_frame import innermost_backend
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.builder import VariableBuilder
from torch._functorch._aot_autograd import runtime_wrappers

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
