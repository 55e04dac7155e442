"""`torch.compile(model, backend="strop")`, which PyTorch finds by entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func

from strop._options import parse_options
from strop._torch.partition import Partition, report_fallbacks, without_own_operators
from strop._torch.sizes import Symbols


def _weights_of(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """The inputs that are parameters or buffers of a fixed shape, and that the graph does not write to."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    chosen = [
        inputs[i] for i in set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    ]
    return [node for node in chosen if all(isinstance(size, int) for size in node.meta["val"].shape)]


def _is_traced_wrongly(node: torch.fx.Node) -> bool:
    """Eager ignores a fractional scale where a size stays the same or doubles, and tracing does not."""
    if node.target is not torch.nn.functional.interpolate:
        return False
    given = node.args[2] if len(node.args) > 2 else node.kwargs.get("scale_factor")
    source: Any = node.args[0] if node.args else node.kwargs["input"]
    before, after = (n.meta["example_value"].shape[2:] for n in (source, node))
    scales = given if isinstance(given, tuple | list) else [given] * len(before)
    return any(
        not (scale is None or (isinstance(scale, int | float) and scale % 1 == 0))
        and (not isinstance(new, int) or not isinstance(old, int) or new in (old, 2 * old))
        for scale, old, new in zip(scales, before, after, strict=True)
    )


def _reason_to_leave(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> str | None:
    if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in example_inputs):
        return "a graph that needs gradients (for inference, call it under torch.no_grad())"
    if any(map(_is_traced_wrongly, module.graph.nodes)):
        return "a graph that interpolates by a fractional scale_factor (pass size= instead)"
    return None


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    settings = parse_options(options or {})
    if mode is not None:
        raise ValueError(
            f"strop has no mode '{mode}': to search for faster kernels, pass options={{'tune': 60}}"
        )
    if settings.shapes or settings.dynamic:
        raise ValueError(
            "Dynamo decides which sizes vary: pass dynamic= to torch.compile itself, not in its options"
        )
    if reason := _reason_to_leave(module, example_inputs):
        report_fallbacks([reason], settings)
        return module.forward

    def compile_inference(aten_module: torch.fx.GraphModule, _: Sequence[Any]) -> Any:
        partition = Partition(
            aten_module, Symbols(aten_module.graph), _weights_of(aten_module), settings, live=True
        )
        return make_boxed_func(partition.module.forward)

    decompositions = without_own_operators(core_aten_decompositions())
    compiled: Callable[..., Any] = aot_autograd(fw_compiler=compile_inference, decompositions=decompositions)(
        module, example_inputs
    )
    return compiled
